"""From a whole request to a new lock: the catalog's if it has one, or else the solver's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.errors import Unavailable
from envfix.base.progress import Progress
from envfix.base.text import plural, size
from envfix.check.target import SO_FOR_THE_CPU
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.assemble import FOR_PIP, PTX_LIMIT, NewLock
from envfix.lock.catalog import store
from envfix.lock.catalog.answer import from_catalog
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import NoBuild
from envfix.lock.meta import LockMeta
from envfix.lock.model import CONDA_FORGE, Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import named_packages
from envfix.lock.request import Request
from envfix.network import sites
from envfix.packages.stack import Package


@dataclass(frozen=True)
class SolveOptions:
    """How to come by a lock. Unlike a request, the lock does not record these."""

    offline: bool = False
    latest: bool = False  # solve for the newest stack that fits, not the catalog's
    explain: bool = False  # find out why each newer build lost


def obtain(
    db: Database,
    request: Request,
    hosts: Sequence[Host],
    base: Path,
    options: SolveOptions,
    progress: Progress,
    failed: Sequence[Package] = (),
    kept: PreviousLock | None = None,
    *,
    use_catalog: bool = True,
    only_new_notes: bool = False,
    will_install: bool = False,
) -> NewLock:
    """A lock for the folder `base`, from the catalog or the solver, without what `failed`.

    It keeps the packages of `kept` wherever they still fit, unless the options ask for the latest.
    With `only_new_notes`, nothing is said of the target or the catalog. With that or
    `will_install`, FOR_PIP and PTX_LIMIT stay in the header alone.
    """
    catalog = store.current() if use_catalog and not (options.latest or request.as_of) else []
    earlier = kept.lock if kept else None
    if options.latest or (kept and not kept.is_as_of(request.as_of)):
        kept = None
    entries = [] if failed or (kept and kept.moving) else catalog

    # The catalog answers at once, if it has the stack.
    new = _from_catalog(db, entries, request, hosts, kept, even_outdated=kept is not None)

    # Otherwise the solver does. Without a network an outdated entry is better than no lock,
    # but not than the lock that is there.
    if new is None or (kept and not _disturbs_nothing(new.lock, kept)):
        from envfix.lock.solve.resolve import make_lock  # the catalog does without py-rattler

        fallback = _from_catalog(db, entries, request, hosts, kept, even_outdated=kept is None)
        try:
            if fallback and not options.offline:
                _check_channel_answers()
            with progress.step("Solving"):
                new = make_lock(
                    db,
                    request,
                    hosts,
                    offline=options.offline,
                    failed=failed,
                    base=base,
                    progress=progress,
                    catalog=catalog,
                    explain=options.explain,
                    kept=kept,
                    earlier=earlier.stack if earlier else None,
                    latest=options.latest,
                )
        except NoBuild as failure:
            if options.explain:
                _tell_passed_over(failure.rejections, progress)
            raise
        except Unavailable as error:
            if fallback is None:
                raise
            new = fallback
            instead = "replaces the lock's" if kept else "is taken, though a newer one may fit"
            progress.warning(f"{error.message}, so the catalog's stack {instead}")

    if options.explain:
        _explain(db, new, progress)
    notices = new.lock.meta.notes if only_new_notes and kept else new.notices
    _tell_news(notices, earlier, progress, will_install=will_install or only_new_notes)
    _tell_findings(new, earlier, progress)
    progress.notice(f"Locked {new.lock.meta.stack}: {_contents(new.lock)}")
    return new


def _from_catalog(
    db: Database,
    entries: Sequence[Entry],
    request: Request,
    hosts: Sequence[Host],
    kept: PreviousLock | None,
    *,
    even_outdated: bool,
) -> NewLock | None:
    if not entries:
        return None
    found = from_catalog(db, entries, request, hosts, even_outdated=even_outdated)
    return replace(found, lock=kept.carried_into(found.lock)) if found and kept else found


def _check_channel_answers() -> None:
    from envfix.network import client  # slow to import

    if client.is_silent(f"{sites.channel_url(CONDA_FORGE)}noarch/repodata.json.zst"):
        raise Unavailable(f"{CONDA_FORGE} does not answer")


def _tell_findings(locked: NewLock, earlier: Lock | None, progress: Progress) -> None:
    """A flaw of security is told once for each target. For a dated project, in one line."""
    is_for_same = earlier and _is_for_same_target(earlier.meta, locked.lock.meta)
    told = earlier.meta.advisories_met if earlier and is_for_same else ()
    news = [each for each in locked.findings if each.cause != "security" or each.id not in told]
    if risks := [each for each in news if each.severity == "info"]:
        progress.notice(
            f"The project's {risks[0].evidence[0]} has flaws of security"
            f" [{', '.join(each.id for each in risks)}]. {risks[0].remedy}"
        )
    elif earlier and any(
        each.cause == "security" and each.id in earlier.meta.advisories_met for each in news
    ):
        progress.notice(
            "The earlier lock's versions are kept; --latest solves afresh for this target."
        )
    for finding in news:
        if finding not in risks:
            progress.finding(finding)


def _is_for_same_target(old: LockMeta, new: LockMeta) -> bool:
    return old.made_for == new.made_for or old.target == new.target


def _disturbs_nothing(new: Lock, kept: PreviousLock) -> bool:
    """Whether `new` moves no kept package, and lacks those that are no longer asked for."""
    dropped = named_packages(kept.lock) - named_packages(new)
    return not kept.moved_in(new.stack) and not new.stack.named(*dropped)


def _tell_news(
    notices: Sequence[str], earlier: Lock | None, progress: Progress, *, will_install: bool
) -> None:
    """Leaves out the notes that the earlier lock had."""
    known = set(earlier.meta.notes if earlier else ())
    if earlier and (earlier.pypi or earlier.local):  # its note may have other words
        known.add(FOR_PIP)
    for notice in notices:
        is_of_no_use = will_install and notice.endswith((FOR_PIP, PTX_LIMIT))
        was_so = earlier and earlier.meta.cpu_reason and notice.endswith(SO_FOR_THE_CPU)
        if notice not in known and not (is_of_no_use or was_so):
            progress.notice(notice)


def _tell_passed_over(builds: Sequence[object], progress: Progress) -> None:
    for build in builds:
        progress.notice(f"passed over: {build}")


def _explain(db: Database, locked: NewLock, progress: Progress) -> None:
    _tell_passed_over(locked.passed_over(), progress)
    for name in locked.lock.meta.advisories_avoided:
        if name in db.advisories:
            progress.notice(f"avoided: {db.advisories[name].summary} [{name}]")


def _contents(lock: Lock) -> str:
    download = size((lock.meta.download_bytes or 0) + (lock.meta.pypi_download_bytes or 0))
    if not lock.pypi:
        return f"{plural(len(lock.packages), 'package')}, {download}"
    conda, pypi = (
        plural(len(lock.packages), "conda package"),
        plural(len(lock.pypi), "PyPI package"),
    )
    if unknown := sum(file.size is None for file in lock.pypi):
        download += f" without {plural(unknown, 'PyPI package')} whose size is not known"
    return f"{conda} and {pypi}, {download}"
