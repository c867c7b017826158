"""Environment markers. The platform is known before a solve, but the version of Python is not."""

import functools
import re
from collections.abc import Collection, Iterable

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from envfix.base.errors import BadInput
from envfix.base.text import redact
from envfix.packages.stack import normalised
from envfix.packages.versions import allows_series

# A set of Pythons holds minor versions of Python 3.
Pythons = frozenset[int]
ALL_PYTHONS: Pythons = frozenset(range(6, 20))

_CHOICE = re.compile(
    r"""\bextra *(==|(?P<unequal>!=)) *["'](?P<extra>[^"']*)["']"""
    r"""|["'](?P<member>[\w.-]*)["'] *(?P<absent>not +)?in +(extras|dependency_groups)\b"""
)


def pythons_for(marker: str, platform: str, where: str, extras: Collection[str] = ()) -> Pythons:
    """Those for which the marker holds on this platform. An empty one holds for all."""
    if not marker:
        return ALL_PYTHONS
    try:
        parsed = Marker(marker)
        return frozenset(
            minor
            for minor in ALL_PYTHONS
            for extra in extras or [""]
            if parsed.evaluate(_values(f"3.{minor}.9", platform, extra))
        )
    except (ValueError, KeyError, RecursionError):
        raise BadInput(f"{where}: {redact(marker)[:80]!r} is not a valid marker") from None


def pythons_choosing(marker: str, chosen: Iterable[str], platform: str, where: str) -> Pythons:
    """The same for a lock's marker, which may ask about several extras and groups at once."""
    names = set(map(normalised, chosen))

    def decided(question: re.Match[str]) -> str:
        is_chosen = normalised(question["extra"] or question["member"] or "") in names
        is_negated = question["unequal"] or question["absent"]
        if is_chosen == bool(is_negated):
            return "python_version < '0'"
        return "python_version >= '0'"

    return _pythons_for_cached(_CHOICE.sub(decided, marker), platform, where)


# A lock repeats a few long markers many times.
_pythons_for_cached = functools.lru_cache(maxsize=1024)(pythons_for)


def pythons_in(versions: SpecifierSet) -> Pythons:
    """Those of which some patch release is allowed."""
    return frozenset(minor for minor in ALL_PYTHONS if allows_series(versions, f"3.{minor}"))


def holds(marker: str, python: str, platform: str) -> bool:
    return not marker or Marker(marker).evaluate(_values(python, platform, extra=""))


def narrowed(marker: str, pythons: Pythons) -> str:
    """A marker that holds where this one does, but only for these Pythons."""
    if pythons == ALL_PYTHONS:
        return marker
    ranges = []
    for first in sorted(minor for minor in pythons if minor - 1 not in pythons):
        last = first
        while last + 1 in pythons:
            last += 1
        ranges.append(f'python_version >= "3.{first}" and python_version <= "3.{last}"')
    versions = " or ".join(ranges)
    if not marker:
        return versions
    return f"({marker}) and ({versions})"


def machine_of(platform: str) -> str:
    if platform == "linux-64":
        return "x86_64"
    return platform.removeprefix("linux-")


def _values(python: str, platform: str, extra: str) -> dict[str, str]:
    return {
        "platform_machine": machine_of(platform),
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python,
        "extra": extra,
    }
