"""Text on its way to a person, a log or a lock."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

from envfix.base import addresses

# An address ends at a space, at the next address, or with the quoted item of a list.
_ADDRESS = re.compile(r"""://(?!/)((?:(?!://|,?https?://|["'][,:}\]])\S)+)""")
_SCHEME = re.compile(r"[a-z+]*$")
_LONGEST_SCHEME = 12
# Control characters, line separators, changes of writing direction, and undecodable bytes.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    r"\ud800-\udfff\ufeff\ufffe\uffff]"
)


def redact(text: str) -> str:
    """`text` without the passwords, tokens and signatures of the addresses in it."""
    if "://" not in text:
        return text
    return _ADDRESS.sub(_redacted, text)


def _redacted(address: re.Match[str]) -> str:
    start = address.start()
    before = address.string[max(0, start - _LONGEST_SCHEME) : start]
    scheme = _SCHEME.findall(before.lower())[0]
    return "://" + addresses.without_credentials(scheme, address[1])


def one_line(text: str) -> str:
    """`text` without credentials, and with nothing that could end a line or steer a terminal."""
    return redact(_UNSAFE.sub(" ", text))


def shell_quoted(path: str) -> str:
    """One word that bash reads as `path`, and that `one_line` leaves as it is."""
    if one_line(path) == path:
        return shlex.quote(path)
    return "$'" + "".join(map(_escaped, path)) + "'"


def _escaped(char: str) -> str:
    if char == "\n":
        return r"\n"
    # Without its colon, no part of the path can be taken for an address and redacted.
    if char in "\\'!:" or _UNSAFE.match(char):
        return "".join(f"\\x{byte:02x}" for byte in os.fsencode(char))
    return char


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


def shortened(lines: Sequence[str], most: int = 8) -> list[str]:
    shown = [one_line(line) for line in lines[:most]]
    if len(lines) > most:
        shown.append(f"and {len(lines) - most} more")
    return shown


def join_names(items: Iterable[str], most: int = 6) -> str:
    """As in "a, b and 3 more", without repeats."""
    distinct = list(dict.fromkeys(items))
    shown = ", ".join(distinct[:most])
    if len(distinct) > most:
        return f"{shown} and {len(distinct) - most} more"
    return shown
