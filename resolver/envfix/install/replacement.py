"""Replaces files of an environment in place, by steps that the journal can take back.

Files that belong to no package are not touched, unless a package needs their path. Then they are
moved to the folder of saved files, and never deleted.
"""

import contextlib
import filecmp
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import write_atomically
from envfix.install import journal

_RECORD = re.compile(r"conda-meta/[^/]*\.json|.*/site-packages/[^/]*\.dist-info/RECORD")


class Replacement:
    """One change. It needs the lock of `exclusive`, which takes it back unless it is committed."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.saved_folder = journal.new_saved_folder(prefix)
        self.saved: list[str] = []  # what was moved there
        self.touched: set[str] = set()  # every file that came or went
        self.gone: dict[str, str] = {}  # where the files that were there before are now
        self._brought: set[str] = set()
        self._records: dict[str, int] = {}  # with the time at which their packages were complete

    @staticmethod
    def is_record(name: str) -> bool:
        return _RECORD.fullmatch(name) is not None

    @property
    def is_under_way(self) -> bool:
        return journal.Places(self.prefix).journal.exists()

    @property
    def brought(self) -> frozenset[str]:
        return frozenset(self._brought)

    def new_folder(self) -> Path:
        """An empty folder on the prefix's file system, which goes when the change is over."""
        return Path(tempfile.mkdtemp(dir=journal.Places(self.prefix).work))

    def swap(
        self,
        staged: Iterable[Path],
        outgoing: Collection[str] = (),
        is_expendable: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """Takes the `outgoing` files away, and brings in all that the `staged` folders hold."""
        folders = set(map(os.path.dirname, outgoing))
        linked = {folder for folder in folders if self._leads_elsewhere(folder, is_expendable)}
        ours = {name for name in outgoing if os.path.dirname(name) not in linked}
        leaving = [name for name in {*ours, *self._bytecode_of(ours)} if self._is_file(name)]
        self._move_away({name: self._can_go(name, is_expendable) for name in leaving})
        for staging in staged:
            self._bring_in(staging, is_expendable)
        self._remove_empty_folders(os.path.dirname(name) for name in leaving)

    def write(self, path: Path, text: str) -> None:
        """Writes a file outside the prefix, as a part of the change."""
        path = path.resolve()
        journal.note(
            self.prefix,
            "wrote",
            path=str(path),
            before=path.read_bytes().hex() if path.is_file() else None,
            time=path.stat().st_mtime_ns if path.is_file() else None,
            after=text.encode().hex(),
        )
        write_atomically(path, text)

    def packages_are_complete(self) -> None:
        """A file that changes after this counts as edited, unlike by a post-link script."""
        now = self.new_folder().stat().st_mtime_ns  # by the file system's own clock
        self._records = dict.fromkeys(filter(self.is_record, self._brought), now)

    def finish(self) -> None:
        """The environment is whole again. The change can still be taken back."""
        journal.Places(self.prefix).unfinished.unlink(missing_ok=True)

    def commit(self) -> None:
        journal.Places(self.prefix).journal.unlink(missing_ok=True)
        for name, time in self._records.items():
            with contextlib.suppress(FileNotFoundError):  # another package has displaced it
                os.utime(self.prefix / name, ns=(time, time))

    def _can_go(self, name: str, is_expendable: Callable[[str], bool]) -> bool:
        return "__pycache__/" in name or name in self._brought or is_expendable(name)

    def _leads_elsewhere(self, folder: str, is_expendable: Callable[[str], bool]) -> bool:
        """Whether its path goes through a link of the user's, as to a checkout of a package."""
        names = map(str, Path(folder, "file").parents)
        links = (name for name in names if os.path.islink(self.prefix / name))
        return not all(self._can_go(name, is_expendable) for name in links)

    def _is_file(self, name: str) -> bool:
        path = f"{self.prefix}/{name}"
        return os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path))

    def _bytecode_of(self, names: Iterable[str]) -> Iterator[str]:
        sources = {name for name in names if name.endswith(".py")}
        for folder in set(map(os.path.dirname, sources)):
            with contextlib.suppress(OSError):
                for compiled in os.listdir(self.prefix / folder / "__pycache__"):
                    stem = compiled.rpartition(".cpython-")[0]
                    if os.path.join(folder, f"{stem}.py") in sources:
                        yield os.path.join(folder, "__pycache__", compiled)

    def _move_away(self, can_go: dict[str, bool]) -> None:
        if not can_go:
            return
        waste, numbers = self.new_folder().relative_to(self.prefix), itertools.count()
        # As open as the environment, since a colleague may have to take the change back.
        shutil.copymode(journal.Places(self.prefix).work, self.prefix / waste)
        places = {}
        for name, is_waste in can_go.items():
            if is_waste:
                places[name] = f"{waste}/{next(numbers)}"
            else:
                places[name] = f"{self.saved_folder}/{name}"
                self.saved.append(name)
        self._note("moved away", places=places)
        for name, place in places.items():
            if not can_go[name]:
                (self.prefix / place).parent.mkdir(parents=True, exist_ok=True)
            os.rename(f"{self.prefix}/{name}", f"{self.prefix}/{place}")
        self.touched.update(places)
        self.gone |= {name: place for name, place in places.items() if name not in self._brought}

    def _bring_in(self, staging: Path, is_expendable: Callable[[str], bool]) -> None:
        moves = list(self._moves(staging, ""))
        for folder in set(map(os.path.dirname, moves)):
            if self._leads_elsewhere(folder, is_expendable):
                raise BadInput(
                    f"a package has files for {self.prefix / folder}, where a link of yours leads",
                    hint="envfix changes nothing behind such a link: remove it, and run this again",
                )
        for name in moves:
            if os.path.isdir(self.prefix / name) and not os.path.islink(self.prefix / name):
                folders = (folder for folder, _, _ in os.walk(self.prefix / name))
                self._remove_empty_folders(os.path.relpath(each, self.prefix) for each in folders)
        self._move_away(
            {
                name: _are_alike(self.prefix / name, staging / name)
                or (self._is_file(name) and self._can_go(name, is_expendable))
                for name in moves
                if os.path.lexists(self.prefix / name)
            }
        )
        files, folders_made = _contents(staging, moves)
        identities = {name: journal.identity(f"{staging}/{name}") for name in files}
        self._note("brought in", files=identities, folders=folders_made)
        for name in moves:
            (self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(staging / name, self.prefix / name)
        self._brought.update(files)
        self.touched.update(files)

    def _moves(self, staging: Path, folder: str) -> Iterator[str]:
        """What to rename. A folder that the prefix lacks goes in as a whole."""
        for entry in os.scandir(staging / folder):
            name = os.path.join(folder, entry.name)
            if entry.is_dir(follow_symlinks=False) and os.path.isdir(self.prefix / name):
                yield from self._moves(staging, name)
            else:
                yield name

    def _remove_empty_folders(self, folders: Iterable[str]) -> None:
        """With their parents. Python would import an empty folder as a package."""
        names = {str(each) for folder in set(folders) for each in Path(folder, "x").parents}
        modes = {
            name: os.lstat(self.prefix / name).st_mode
            for name in names - {"."}
            if os.path.isdir(self.prefix / name)
        }
        if modes:
            self._note("removed folders", modes=modes)
        for name in sorted(modes, reverse=True):
            with contextlib.suppress(OSError):  # it is not empty
                (self.prefix / name).rmdir()

    def _note(self, kind: str, **details: object) -> None:
        journal.note(self.prefix, kind, **details)
        journal.Places(self.prefix).unfinished.touch()


def _contents(staging: Path, moves: Iterable[str]) -> tuple[list[str], list[str]]:
    """The files and the folders that these renames bring."""
    files, folders, waiting = [], [], list(moves)
    while waiting:
        name = waiting.pop()
        path = f"{staging}/{name}"
        if os.path.isdir(path) and not os.path.islink(path):
            folders.append(name)
            waiting += (f"{name}/{inside}" for inside in os.listdir(path))
        else:
            files.append(name)
    return files, folders


def _are_alike(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() == second.is_symlink() and first.readlink() == second.readlink()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
