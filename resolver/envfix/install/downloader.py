"""Gets the archives that an installation needs into the cache."""

from collections.abc import Sequence
from pathlib import Path

from envfix.base.errors import Unavailable
from envfix.base.progress import Progress
from envfix.base.text import join_names, plural
from envfix.environment.reader import Environment
from envfix.install import cache, preflight
from envfix.install.cache import Locked
from envfix.install.plan import Plan
from envfix.lock.model import Lock


class Downloader:
    def __init__(self, lock: Lock, prefix: Path, progress: Progress, *, offline: bool) -> None:
        self._lock, self._prefix, self._progress, self._offline = lock, prefix, progress, offline
        self._checked: set[Locked] = set()

    def get(self, plan: Plan, environment: Environment) -> None:
        incoming: list[Locked] = [*plan.conda, *(each for each in plan.pypi if not each.is_git)]
        missing = cache.lacking([locked for locked in incoming if locked not in self._checked])
        remote = [locked.package.name for locked in missing if not locked.url.startswith("file:")]
        if self._offline and remote:
            raise Unavailable(
                f"not in the cache: {join_names(remote)}",
                hint="install once without --offline, where there is a network",
            )
        at_hand = sum(cache.size_in_cache(locked) for locked in set(incoming) - set(missing))
        to_download = self._bytes_of(missing, environment)
        preflight.check_space(self._prefix, to_download, at_hand + to_download)
        if missing:
            title = f"Downloading {plural(len(missing), 'package')}"
            with self._progress.step(title, to_download or None, in_bytes=True) as advance:
                cache.fetch(missing, advance)
        preflight.check_inodes(self._prefix, incoming)
        self._checked.update(incoming)

    def _bytes_of(self, missing: Sequence[Locked], environment: Environment) -> int:
        """A lock gives only totals. This is the total less the others, or 0 if that is unknown."""
        lock = self._lock
        installed = {
            digest: each.download_bytes for each in environment.conda for digest in each.digests
        }
        files = [locked for locked in lock.pypi if not locked.is_git]
        groups: list[tuple[Sequence[Locked], int | None]] = [
            (lock.packages, lock.meta.download_bytes),
            (files, lock.meta.pypi_download_bytes),
        ]
        in_all = 0
        for group, total in groups:
            others = [locked for locked in group if locked not in missing]
            sizes = [installed.get(each.digest) or cache.size_in_cache(each) for each in others]
            if total and len(others) < len(group) and all(sizes):
                in_all += max(0, total - sum(sizes))
        return in_all
