"""The day that a project was written, for which its unpinned packages and its torch are solved.

backends/conda_as_of.py and backends/uv_as_of.py hold each solver to that day.
"""

import contextlib
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from envfix.check.candidates import Candidate
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.index_pages import FRESH_SECONDS
from envfix.lock.backends.matchspec import allows
from envfix.lock.backends.uv_request import NeedsTorch, UvRequest
from envfix.lock.request import TODAY, Request
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.pythons import Pythons
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.versions import version

# People pin what is current, so a file without a commit is taken to be a little later than that.
_AFTER_THE_PINS = timedelta(days=90)
_AS_GOOD_AS_TODAY = timedelta(days=30)
_GIT_TIMEOUT = 20  # seconds


@dataclass(frozen=True)
class _Period:
    day: date | None = None  # None for today
    notice: str | None = None
    is_unknown: bool = False  # the pins would have told, but their index does not


@dataclass(frozen=True)
class _Clue:
    day: date
    reason: str


def dated(context: SolveContext, requirements: Requirements) -> SolveContext:
    """The context with the day to solve for, which the user is told of."""
    period = _find_period(context, requirements)
    if period.notice:
        context.progress.notice(period.notice)
    if period.day is None:
        return replace(context, lacks_upload_times=period.is_unknown)
    context.index.accept_recent(FRESH_SECONDS)  # what came out minutes ago does not matter then
    if not _has_upload_times(context, requirements):
        return replace(context, as_of=period.day, lacks_upload_times=True)
    context.pypi.as_of = period.day
    return replace(context, as_of=period.day)


def _find_period(context: SolveContext, requirements: Requirements) -> _Period:
    """--as-of decides, then an earlier lock, and then the project's files."""
    request = context.request
    if request.as_of == TODAY:
        return _Period()
    if request.as_of:
        return _period(_Clue(date.fromisoformat(request.as_of), "as --as-of asks"))
    kept_day = context.kept.as_of if context.kept else None
    if context.latest or not request.project or (context.kept and not kept_day):
        return _Period()
    clues = list(_clues(context, requirements))
    if kept_day:
        clues.insert(0, _Clue(kept_day, "like the earlier lock"))
    latest = max(clues, key=lambda clue: clue.day, default=None)
    if latest is None and any(
        each.names_a_release for each in requirements.packages if not each.conda
    ):
        return _Period(is_unknown=not _has_upload_times(context, requirements))
    if latest is None or latest.day > date.today() - _AS_GOOD_AS_TODAY:
        notice = (
            f"The project has changed lately, so new packages are solved as of today."
            f" --as-of {kept_day} keeps the earlier lock's date."
        )
        return _Period(notice=notice) if kept_day else _Period()
    return _period(latest)


def _period(clue: _Clue) -> _Period:
    notice = (
        f"Packages without a pin are solved as of {clue.day}, {clue.reason}."
        " --as-of DATE or --as-of today changes that."
    )
    return _Period(clue.day, notice)


def _has_upload_times(context: SolveContext, requirements: Requirements) -> bool:
    """Also False for an index that only uv has the credentials for."""
    releases = context.pypi.releases
    names = [each.name for each in requirements.packages if each.name and not each.conda]
    releases.read_ahead(names)
    return any(release.uploaded for name in (*names, "torch") for release in releases.of(name))


def _clues(context: SolveContext, requirements: Requirements) -> Iterator[_Clue]:
    """Days on which the project cannot yet have been older. There are none if it may be new."""
    habitual = context.db.ecosystem.pinned_by_habit  # these say nothing of a project's age
    commit = _last_commit(context.request)
    packages = [*requirements.packages, *requirements.constraints_as_pins()]
    packages = [each for each in packages if each.is_from_a_file and not each.is_address]
    pins = [each for each in packages if each.names_a_release]
    if commit is None and all(pin.name in habitual for pin in pins):
        return
    context.pypi.releases.read_ahead(filter(None, map(context.pypi_name, packages)))
    days = {
        each: day
        for each in packages
        if (day := _first_day(context, each, by_builds=commit is None))
    }
    if commit:
        yield commit
        if not context.kept:  # by a later solve, the lines may have moved
            yield from _days_of_imports(context.request)
    elif not any(pin in days and pin.name not in habitual for pin in pins):
        return
    if days:
        newest = max(days, key=days.__getitem__)
        if commit:
            yield _Clue(days[newest], f"when {newest.text} came out")
        else:
            yield _Clue(
                days[newest] + _AFTER_THE_PINS, f"three months after {newest.text} came out"
            )


def _first_day(context: SolveContext, package: Requirement, *, by_builds: bool) -> date | None:
    """When the requirement could first be met. conda's builds can be years later than a release,
    so they count only `by_builds`, and only for pins."""
    if package.name == "python":
        released = context.db.releases.python_released
        days = [day for series, day in released.items() if package.allows_python(series)]
        return date.fromisoformat(min(days)) if days else None
    if name := context.pypi_name(package):
        releases = context.pypi.releases.of(name)
        uploads = [each.uploaded for each in releases if package.allows(each.version.public)]
        if uploads or not package.conda:
            return min(filter(None, uploads), default=None)
    if not by_builds or not package.names_a_release:
        return None
    builds = context.conda_releases.of(package.name)
    built = [each.built for each in builds if allows(package.versions or "*", each.version)]
    return min(filter(None, built), default=None)


def _last_commit(request: Request) -> _Clue | None:
    """Of the project's files, or else of its code."""
    clues = []
    places = [(x.parent, f":(literal){x.name}", x.name) for x in map(Path.resolve, request.files)]
    if request.source and not places:
        places = [(request.source, "*.py", "its code")]
    for folder, pattern, name in places:
        if day := _day_in_git(folder, "--", pattern):
            clues.append(_Clue(day, f"the day of the last commit of {name}"))
    return max(clues, key=lambda clue: clue.day, default=None)


def _days_of_imports(request: Request) -> Iterator[_Clue]:
    """A file that lacks what the code imports may be much older than that code."""
    for _, origin in request.inferred if request.files else ():
        line = re.match(r"(.+\.py):(\d+) imports ", origin)
        folder = request.code_folder
        day = line and folder and _day_in_git(folder, "-s", f"-L{line[2]},{line[2]}:{line[1]}")
        if day:
            yield _Clue(day, f"since when {origin}")


def _day_in_git(folder: Path, *arguments: str) -> date | None:
    """Of the last such commit. None if there is no git, no repository, or no such commit."""
    command = ["git", "-C", str(folder), "log", "-1", "--no-show-signature", "--format=%ct"]
    try:
        done = subprocess.run([*command, *arguments], capture_output=True, timeout=_GIT_TIMEOUT)
        return date(1970, 1, 1) + timedelta(seconds=int(done.stdout))
    except (OSError, ValueError, OverflowError, subprocess.TimeoutExpired):
        return None


def following_torch(context: SolveContext, candidate: Candidate) -> dict[str, date]:
    """The later days of the packages that must follow a torch from after the project's date."""
    release = context.db.releases.of(candidate.build.version)
    if not context.as_of or not release or not release.released:
        return {}
    day = date.fromisoformat(release.released)
    return dict.fromkeys(context.db.ecosystem.follow_torch, day) if day > context.as_of else {}


def torch_of_its_time(context: SolveContext, requirements: Requirements) -> str | None:
    """The torch that a project's authors had, where its file names none. None for today's.

    That is the one that its other packages ask for, or else the newest by its date.
    """
    if context.as_of is None:
        has_tied = bool(_tied_to_torch(context, requirements))
        return _asked_for_by_others(context, requirements) if has_tied else None
    by_then = [
        release.series
        for release in context.db.releases.releases
        if release.released and release.released <= context.as_of.isoformat()
    ]
    return _asked_for_by_others(context, requirements) or max(by_then, key=version, default="1.0")


def _asked_for_by_others(context: SolveContext, requirements: Requirements) -> str | None:
    """Given a torch, uv would take ever older versions of vllm or xformers to suit it."""
    family, packages = context.db.torch_family, requirements.packages
    if requirements.names_a_torch:
        return None
    others = requirements.with_packages(each for each in packages if each.name not in family)
    python = Pythons(context, others).of_its_time()
    if not others.pip_lines() or python is None:
        return None
    tied = context.db.translations.need_official_torch
    if deciding := _tied_to_torch(context, others):
        others = replace(others, packages=deciding, local=())
    compiled = frozenset({*context.db.translations.compiled, *tied})
    request = UvRequest(
        python, tuple(others.pip_lines()), others.pip_constraints, wheels_only=compiled
    )
    with contextlib.suppress(Unsolvable, NeedsTorch):  # the real solves will meet it again
        return context.pypi.resolve(request).versions.get("torch")
    return None


def _tied_to_torch(context: SolveContext, requirements: Requirements) -> tuple[Requirement, ...]:
    tied = context.db.translations.need_official_torch
    return tuple(
        each for each in requirements.packages if among(each.name, tied) and not each.conda
    )
