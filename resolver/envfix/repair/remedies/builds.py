"""The other releases to try of a source package that cannot be built."""

from envfix.knowledge.database import Database
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.packages.demand import Demand
from envfix.packages.versions import pep440


def other_releases(
    db: Database, lock: Lock, name: str, pins: Pins | None, releases: PypiReleases
) -> list[Demand]:
    """The next one, and then the first with a wheel or else the newest, within `pins`."""
    locked = next((each for each in lock.pypi if each.name == name and not each.is_git), None)
    # Without nvcc, no release of these builds.
    if locked is None or name in db.translations.need_cuda_compiler:
        return []
    failed = pep440(locked.version)
    if failed is None:
        return []
    later = [
        each
        for each in releases.of(name)
        if each.version > failed and each.is_regular and not each.version.epoch
        if pins is None or pins.allow(name, str(each.version))
    ]
    python = lock.stack.named("python")[0].version
    with_wheel = [each for each in later if releases.wheels(each, python)]
    chosen = dict.fromkeys([*later[:1], *(with_wheel[:1] or later[-1:])])
    reason = f"{name} {failed} failed to build"
    return [
        Demand("limit", name, f">={each.version.public}", None, reason, name) for each in chosen
    ]
