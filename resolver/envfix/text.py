"""Text on its way to a person, a log or a lock."""

import re
from collections.abc import Iterable

_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s]*@|(?<=/)t/[\w-]+/(?=\S)")
_SIGNED_QUERY = re.compile(r"(://[^\s?#]*)\?[^\s#)'\"]*")


def redact(text: str) -> str:
    """Remove passwords, conda tokens and query strings from the addresses in `text`."""
    return re.sub(
        r"://[^/\s]\S*", lambda url: _SIGNED_QUERY.sub(r"\1", _CREDENTIALS.sub("", url[0])), text
    )


def one_line(text: str) -> str:
    """`text` without credentials, and with nothing that could end a line or steer a terminal."""
    return redact("".join(char if char.isprintable() else " " for char in text))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            decimals = 1 if count < 10 and unit != "B" else 0
            return f"{count:.{decimals}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def duration(seconds: float) -> str:
    for limit, length, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ss", "tch")) else "s"
    return f"{count} {noun}{ending}"


def join_names(items: Iterable[str], most: int = 6) -> str:
    """As in "a, b and 3 more", without repeats."""
    distinct = list(dict.fromkeys(items))
    shown = ", ".join(distinct[:most])
    if len(distinct) > most:
        return f"{shown} and {len(distinct) - most} more"
    return shown
