"""Which versions a pin could move to, and which of them are nearest."""

import re
from collections.abc import Collection

from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement
from envfix.packages.versions import Version, is_version, major_minor, version
from envfix.project import markers


def is_ready(
    context: SolveContext, pin: Requirement, python: str, hashes: Collection[str] = ()
) -> bool:
    """Whether this series of Python can install it without a compiler. In doubt, it can."""
    if pin.conda:
        releases = context.conda_releases.for_python(pin.name, python)
        return any(pin.allows(release.version) for release in releases)
    if pin.is_address or not markers.holds(pin.marker, python, context.target.platform):
        return True
    known = context.pypi.releases
    matching = known.matching(pin.name, pin.specifiers)
    if hashes and any(release.has_wheels for release in matching):
        return any(known.wheels(release, python, hashes) for release in matching)
    if not known.of(pin.name):
        return True
    return any(known.ready_files(pin.name, release, python) for release in matching)


def usable_versions(context: SolveContext, pin: Requirement, python: str) -> list[str]:
    """Of the pin's package, whatever the pin says. The lowest comes first."""
    if pin.conda:
        numbers = [each.version for each in context.conda_releases.for_python(pin.name, python)]
        return [each for each in numbers if is_version(each) and not re.search("rc|dev", each)]
    known = context.pypi.releases
    return [
        str(release.version)
        for release in known.of(pin.name)
        if release.is_regular and not release.version.local and not release.version.epoch
        if known.ready_files(pin.name, release, python)
    ]


def nearest_version(context: SolveContext, pin: Requirement, python: str) -> str | None:
    """Within the pin's series if possible. Otherwise a later one, which is likelier to serve."""
    below, above = _around(context, pin, python)
    neighbours = [*above[:1], *below[:1]]
    in_series = [each for each in neighbours if is_in_series(pin, each)]
    return next(iter(in_series or neighbours), None)


def versions_towards(context: SolveContext, pin: Requirement, python: str, far: str) -> list[str]:
    """Those between the pin and `far`, the nearest to the pin first."""
    if not is_version(far):
        return []
    below, above = _around(context, pin, python)
    if version(far) >= _number_in(pin):
        return [each for each in above if version(each) < version(far)]
    return [each for each in below if version(each) > version(far)]


def is_in_series(pin: Requirement, number: str) -> bool:
    return major_minor(number) == (*_number_in(pin), 0)[:2]


def _around(context: SolveContext, pin: Requirement, python: str) -> tuple[list[str], list[str]]:
    """The usable versions below and above the pin, each with the nearest first."""
    outside = [each for each in usable_versions(context, pin, python) if not pin.allows(each)]
    below = [each for each in outside if version(each) < _number_in(pin)]
    return below[::-1], [each for each in outside if each not in below]


def _number_in(pin: Requirement) -> Version:
    found = re.search(r"[0-9][\w.]*", pin.versions or str(pin.specifiers))
    return version(found[0]) if found else (0,)
