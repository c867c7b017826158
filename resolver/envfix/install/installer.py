"""Installs a lock: fetches and checks everything, builds beside the prefix, and swaps."""

import errno
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from envfix.advice.database import Database
from envfix.errors import Unavailable
from envfix.host.model import Host
from envfix.install import bytecode, cache, contents, link, preflight, pypi
from envfix.install.replacement import Replacement
from envfix.lock.model import Lock
from envfix.progress import Progress
from envfix.stack import activation
from envfix.text import join_names, plural


def install(
    db: Database,
    lock: Lock,
    prefix: Path,
    host: Host,
    progress: Progress,
    *,
    offline: bool = False,
    base: Path = Path(),
) -> bool:
    """`base` is the lock's folder. Returns whether anything had to be done."""
    prefix = prefix.resolve()
    try:
        misfits = preflight.check_machine(db, lock, host)
        preflight.check_prefix(prefix)
        local = pypi.local_projects(lock, base)
        for finding in misfits:
            progress.warning(
                f"this lock does not suit this machine: {finding.evidence[0]} [{finding.id}]"
            )
        replacement = Replacement(prefix)
        with replacement.exclusive(progress):
            if contents.was_installed(lock, prefix) and contents.is_intact(lock, prefix):
                return False
            entries = [cache.CachedPackage(locked) for locked in lock.packages]
            files = [cache.CachedFile(locked) for locked in lock.pypi if not locked.is_git]
            _fetch(lock, entries, files, prefix, progress, offline=offline)
            preflight.check_fetched(db, entries, host, prefix)
            add_pypi = partial(
                pypi.install_pypi, lock, files, local, prefix, progress, offline=offline
            )
            _build(lock, entries, replacement, progress, add_pypi)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = (
            "free some space, or move -p or ENVFIX_CACHE_DIR to a larger file system"
            if full
            else None
        )
        details = [str(error.filename)] if error.filename else []
        raise Unavailable(
            f"cannot install into {prefix}: {error.strerror or error}", details=details, hint=hint
        ) from None
    return True


def _fetch(
    lock: Lock,
    entries: Sequence[cache.CachedPackage],
    files: Sequence[cache.CachedFile],
    prefix: Path,
    progress: Progress,
    *,
    offline: bool,
) -> None:
    wanted: list[cache.CachedPackage | cache.CachedFile] = [*entries, *files]
    missing = [entry for entry in wanted if not entry.is_whole()]
    if offline and (
        remote := [entry.locked for entry in missing if not entry.locked.url.startswith("file:")]
    ):
        names = join_names(locked.package.name for locked in remote)
        raise Unavailable(
            f"not in the cache: {names}",
            hint="install once without --offline, where there is a network",
        )
    in_all = lock.meta.download_bytes or 0
    to_download = max(
        0, in_all - sum(entry.archive()["size"] for entry in entries if entry not in missing)
    )
    preflight.check_space(prefix, to_download if missing else 0, in_all)
    if missing:
        total = None if files else to_download or None  # a lock does not give the size of wheels
        with progress.step(
            f"Downloading {plural(len(missing), 'package')}", total, in_bytes=True
        ) as advance:
            cache.fetch(missing, advance)


def _build(
    lock: Lock,
    entries: Sequence[cache.CachedPackage],
    replacement: Replacement,
    progress: Progress,
    add_pypi: Callable[[], None],
) -> None:
    prefix, staging = replacement.prefix, replacement.staging
    with progress.step(f"Linking {plural(len(entries), 'package')}"):
        link.link(entries, staging, prefix)
    with progress.step("Compiling bytecode"):
        bytecode.compile_bytecode(staging)
    notices = contents.carry_over(prefix, staging) if prefix.exists() else []
    with replacement.swapped():
        notices += link.run_post_link(entries, prefix)
        add_pypi()
        (prefix / activation.SCRIPT).write_text(activation.script(prefix))
        stamp = [lock.digest, *(locked.package.name for locked in lock.pypi)]
        (prefix / contents.STAMP).write_text("\n".join(stamp) + "\n")
    for notice in notices:
        progress.notice(notice)
