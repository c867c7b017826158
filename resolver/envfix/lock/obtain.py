"""From the options of `lock` and `up` to a request, and from that to a new lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.errors import Unavailable
from envfix.base.progress import Progress
from envfix.base.text import plural, size
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.assemble import NewLock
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
) -> NewLock:
    """A lock for the folder `base`, from the catalog or the solver, without what `failed`.

    It keeps the packages of `kept` wherever they still fit, unless the options ask for the latest.
    """
    catalog = store.current() if use_catalog and not (options.latest or request.as_of) else []
    earlier = kept.lock if kept else None
    if options.latest or (kept and not kept.is_as_of(request.as_of)):
        kept = None

    def listed(*, even_outdated: bool) -> NewLock | None:
        if not catalog or failed or (kept and kept.moving):
            return None
        found = from_catalog(db, catalog, request, hosts, even_outdated=even_outdated)
        return replace(found, lock=kept.carried_into(found.lock)) if found and kept else found

    locked = listed(even_outdated=kept is not None)
    if locked is None or (kept and not _disturbs_nothing(locked.lock, kept)):
        # An outdated entry is better than no lock, but not than the lock that is there.
        fallback = listed(even_outdated=kept is None)
        try:
            if fallback and not options.offline:
                _check_channel_answers()
            locked = _solve(
                db, request, hosts, base, options, progress, failed, kept, earlier, catalog
            )
        except Unavailable as error:
            if fallback is None:
                raise
            locked = fallback
            instead = "replaces the lock's" if kept else "is taken, though a newer one may fit"
            progress.warning(f"{error.message}, so the catalog's stack {instead}")
    if options.explain:
        _explain(db, locked, progress)
    notices = locked.notices
    if kept and only_new_notes:
        notices = tuple(each for each in locked.lock.meta.notes if each not in kept.lock.meta.notes)
    for notice in notices:
        progress.notice(notice)
    _tell_findings(locked, earlier, progress)
    progress.notice(f"Locked {locked.lock.meta.stack}: {_contents(locked.lock)}")
    return locked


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


def _solve(
    db: Database,
    request: Request,
    hosts: Sequence[Host],
    base: Path,
    options: SolveOptions,
    progress: Progress,
    failed: Sequence[Package],
    kept: PreviousLock | None,
    earlier: Lock | None,
    catalog: Sequence[Entry],
) -> NewLock:
    from envfix.lock.solve.resolve import make_lock  # the catalog does without py-rattler

    try:
        with progress.step("Solving"):
            return make_lock(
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
            for rejection in failure.rejections:
                progress.notice(f"passed over: {rejection}")
        raise


def _explain(db: Database, locked: NewLock, progress: Progress) -> None:
    for line in locked.passed_over():
        progress.notice(f"passed over: {line}")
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
