"""Replaces files of an environment in place, by steps that the journal can take back.

Files that belong to no package are not touched, unless a package needs their path. Then they are
moved to the folder of saved files, and never deleted. A package's own files are kept for `undo`.
"""

import contextlib
import copy
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable
from envfix.base.files import write_atomically
from envfix.install import journal

_RECORD = re.compile(r"conda-meta/[^/]*\.json|.*/site-packages/[^/]*\.dist-info/RECORD")
_BYTECODE = re.compile(r"__pycache__/([^/]*)\.cpython-[^/]*$")
_NEVER_KEPT = ("envfix/undo/change.json", "envfix/proof.json")  # they hold for one state alone


@dataclass
class FileLog:
    """What a transaction has done to the files of the prefix, as far as it still stands."""

    brought: dict[str, str] = field(default_factory=dict)  # each with its `signature`
    gone: set[str] = field(default_factory=set)  # what was there at the start
    saved: dict[str, str] = field(default_factory=dict)  # the user's among them, and their places
    modes: dict[str, int] = field(default_factory=dict)  # of the folders that were removed


class Replacement:
    """The file operations of one transaction, which holds the prefix's lock meanwhile."""

    def __init__(self, prefix: Path) -> None:
        self.prefix, self.places = prefix, journal.Places(prefix)
        self.kept_folder = self.places.undo / f"files-{os.urandom(4).hex()}"
        self.log, self._committed_log = FileLog(), FileLog()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.saved_folder = journal.new_saved_folder(self.prefix)
        self.saved: list[str] = []  # what was moved there since the last commit
        self.touched: set[str] = set()  # every file that came or went since then
        self._records: dict[str, int] = {}  # with the time at which their packages were complete
        self._journal: tuple[int, int] | None = None  # its inode and size after our last step

    @property
    def is_under_way(self) -> bool:
        return self._journal is not None

    def new_folder(self) -> Path:
        """An empty folder on the prefix's file system, which goes when the change is over."""
        folder = Path(tempfile.mkdtemp(dir=self.places.work))
        # As open as the environment, since a colleague may have to take the change back.
        shutil.copymode(self.places.work, folder)
        return folder

    def put(self, files: Mapping[Path, bytes | None]) -> None:
        """Writes these files, or removes those that map to None. A file keeps its mode."""
        staging, names = self.new_folder(), set(map(str, files))
        for name, content in files.items():
            if content is not None:
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
                if (self.prefix / name).is_file():
                    shutil.copymode(self.prefix / name, staging / name)
        removed = [str(name) for name, content in files.items() if content is None]
        self.swap([staging], removed, names.__contains__)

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
        # A record may name a file through a package's link, which may be leaving too.
        real = {folder: self._real_name(folder) for folder in set(map(os.path.dirname, leaving))}
        can_go: dict[str, bool] = {}
        for name in leaving:
            real_name = os.path.join(real[os.path.dirname(name)], os.path.basename(name))
            can_go[real_name] = can_go.get(real_name) or self._can_go(name, is_expendable)
        self._move_away(can_go)
        for staging in staged:
            self._bring_in(staging, is_expendable)
        self._remove_empty_folders(real.values())

    def write(self, path: Path, text: str) -> None:
        """Writes a file outside the prefix, as a part of the change."""
        path = path.resolve()
        self._note(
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
        new = self.touched.intersection(self.log.brought)
        self._records = dict.fromkeys(filter(is_record, new), now) | self._records

    def commit(self) -> None:
        self._check_journal_is_ours()
        self.places.journal.unlink(missing_ok=True)
        records, self._committed_log = self._records, copy.deepcopy(self.log)
        self._start_afresh()
        for name, time in records.items():
            with contextlib.suppress(FileNotFoundError):  # another package has displaced it
                os.utime(self.prefix / name, ns=(time, time))

    def take_back(self) -> None:
        """Goes back to the last commit."""
        self._check_journal_is_ours()
        journal.roll_back(self.prefix)
        self.log = copy.deepcopy(self._committed_log)
        self._start_afresh()

    def _can_go(self, name: str, is_expendable: Callable[[str], bool]) -> bool:
        brought = self.log.brought.get(name)
        is_as_brought = brought is not None and brought == signature(self.prefix / name)
        return is_as_brought or "__pycache__/" in name or is_expendable(name)

    def _leads_elsewhere(self, folder: str, is_expendable: Callable[[str], bool]) -> bool:
        """Whether its path goes through a link of the user's, as to a checkout of a package."""
        names = map(str, Path(folder, "file").parents)
        links = (name for name in names if os.path.islink(self.prefix / name))
        return not all(self._can_go(name, is_expendable) for name in links)

    def _real_name(self, folder: str) -> str:
        real = os.path.relpath(
            os.path.realpath(self.prefix / folder), os.path.realpath(self.prefix)
        )
        return folder if real == "." or real.startswith("..") else real

    def _is_file(self, name: str) -> bool:
        path = f"{self.prefix}/{name}"
        return os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path))

    def _bytecode_of(self, names: Iterable[str]) -> Iterator[str]:
        sources = {name for name in names if name.endswith(".py")}
        for folder in set(map(os.path.dirname, sources)):
            with contextlib.suppress(OSError):
                for compiled in os.listdir(self.prefix / folder / "__pycache__"):
                    name = os.path.join(folder, "__pycache__", compiled)
                    if source_of(name) in sources:
                        yield name

    def _move_away(self, can_go: dict[str, bool]) -> None:
        if not can_go:
            return
        log, waste = self.log, self.new_folder().relative_to(self.prefix)
        kept = self.kept_folder.relative_to(self.prefix)
        originals, places = set(filter(self._was_there_at_the_start, can_go)), {}
        for number, name in enumerate(can_go):
            if not can_go[name]:
                places[name] = f"{self.saved_folder}/{name}"
            elif name in originals:
                places[name] = f"{kept}/{name}"
            else:
                places[name] = f"{waste}/{number}"
        self._note("moved away", places=places)
        for folder in set(map(os.path.dirname, places.values())):
            (self.prefix / folder).mkdir(parents=True, exist_ok=True)
        for name, place in places.items():
            os.rename(f"{self.prefix}/{name}", f"{self.prefix}/{place}")
            log.brought.pop(name, None)
        saved = [name for name in places if not can_go[name]]
        self.saved += saved
        self.touched.update(places)
        log.saved.update((name, places[name]) for name in saved if name in originals)
        log.gone |= originals

    def _was_there_at_the_start(self, name: str) -> bool:
        log = self.log
        is_new = name in log.brought or name in log.gone or source_of(name) in log.brought
        return not is_new and not name.endswith(_NEVER_KEPT)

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
        signatures = {name: signature(f"{staging}/{name}") for name in files}
        self._note("brought in", files=identities, folders=folders_made)
        for name in moves:
            (self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(staging / name, self.prefix / name)
        self.log.brought.update(signatures)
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
        if not modes:
            return
        self._note("removed folders", modes=modes)
        reserve = self.new_folder()
        for number, name in enumerate(sorted(modes, reverse=True)):
            with contextlib.suppress(OSError):  # it is not empty
                (self.prefix / name).rmdir()
                self.log.modes.setdefault(name, modes[name])
                (reserve / str(number)).mkdir()  # holds an inode for a roll-back on a full disk

    def _note(self, kind: str, **details: object) -> None:
        self._check_journal_is_ours()
        try:
            journal.note(self.prefix, kind, **details)
        finally:
            self._journal = self._journal_on_disk()

    def _check_journal_is_ours(self) -> None:
        if self._journal != self._journal_on_disk():
            raise Unavailable(
                f"another command has interfered with this change to {self.prefix}",
                hint="run the command again, once the other has finished",
            )

    def _journal_on_disk(self) -> tuple[int, int] | None:
        try:
            found = self.places.journal.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_size


def signature(path: Path | str) -> str:
    """Changes with any edit, but not when the environment is moved or copied with its dates."""
    found = os.lstat(path)
    return f"{found.st_size} {found.st_mtime_ns}"


def is_record(name: str) -> bool:
    return _RECORD.fullmatch(name) is not None


def source_of(name: str) -> str:
    """The Python file that this one is the bytecode of. Any other file is its own source."""
    return _BYTECODE.sub(r"\1.py", name) if name.endswith(".pyc") else name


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
