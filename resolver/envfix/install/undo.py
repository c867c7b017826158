"""Takes back the last change to an environment or to its lock.

A commit has kept the files that it replaced. To put them back is a transaction like any other, so a
second `undo` takes the first one back.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable
from envfix.base.text import join_names, redact
from envfix.environment import activation
from envfix.environment.package import InstalledPackage
from envfix.environment.prefix import INCOMPLETE
from envfix.environment.reader import Environment
from envfix.install import conda_packages, history, messages, preflight, preload
from envfix.install.journal import Places
from envfix.install.last_change import USERS, LastChange, digest_of, fingerprint, read_last_change
from envfix.install.passed_stages import PROOF
from envfix.install.plan import InstallRequest
from envfix.install.replacement import Replacement, is_record, signature, source_of
from envfix.install.state import NOTES, STAMP, read_state, was_installed
from envfix.install.transaction import Transaction, recover, replace_activation
from envfix.lock import announce, formats, on_disk
from envfix.lock.model import Lock
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Stack

_OUR_NOTES = frozenset(map(str, (NOTES, STAMP, INCOMPLETE, PROOF)))


@dataclass(frozen=True)
class UndoResult:
    """`prefix` and `lock` are None where that one had no change to take back."""

    prefix: Path | None
    lock: Path | None
    changes: Changes


def undo_last_change(change: Transaction, path: Path, *, is_prefix_named: bool) -> UndoResult:
    """Takes back whichever changed last: the environment, or the lock file `path` alone."""
    prefix = change.prefix
    if recover(prefix, change.progress):  # that was the last change
        return UndoResult(prefix, None, Changes())
    if is_prefix_named and not (prefix / "pyvenv.cfg").is_file():
        if not prefix.exists():
            raise BadInput(
                f"the environment {prefix} does not exist", hint="check the path after -p"
            )
        preflight.check_prefix(prefix)
    with change.all_or_nothing():
        if os.access(Places(prefix).state, os.W_OK):
            change.begin(path.parent)
        last, previous = read_last_change(prefix), on_disk.previous_path(path)
        is_lock_newer = previous.is_file()
        if last and is_lock_newer:
            # A repair of the environment that -p names has nothing to do with ./env.lock.
            is_unrelated = is_prefix_named and last.lock_after is None
            is_lock_newer = not is_unrelated and digest_of(previous) not in last.previous_locks
        if last and not is_lock_newer:
            result = _undo_environment(change, last, path)
        else:
            result = _undo_lock(change, path)
    change.commit()
    return result


def _undo_lock(change: Transaction, path: Path) -> UndoResult:
    """An environment that holds the lock goes on holding it."""
    previous = on_disk.previous_path(path)
    old_text = on_disk.text_at(previous)
    if old_text is None:
        raise BadInput(
            f"there is no earlier state of {path} or {change.prefix} to go back to",
            hint="-o and -p name another lock and environment",
        )
    lock, old = on_disk.lock_in(on_disk.text_at(path)), formats.parse(old_text, str(previous))
    if lock and was_installed(lock, change.prefix):
        on_disk.undo_edits(path, old_text, change.progress, change.begin(path.parent).write)
        return UndoResult(change.prefix, path, _install_again(change, old_text, path.parent, path))
    difference = changes(lock.stack, old.stack) if lock else Changes()
    announce.show_changes(change.progress, path, difference)
    on_disk.undo_edits(path, old_text, change.progress)
    on_disk.replace_lock(path, old_text)
    return UndoResult(None, path, difference)


def _undo_environment(change: Transaction, last: LastChange, path: Path) -> UndoResult:
    prefix, replacement = change.prefix, change.begin(path.parent)
    text, old_text = on_disk.text_at(path), _text_to_go_back_to(path, last)
    if old_text:
        change.note_step(text, old_text)
        on_disk.undo_edits(path, old_text, change.progress, replacement.write)
    else:
        change.note_step(last.lock_after, last.lock_before)
    kept, held = last.kept_files(prefix), on_disk.lock_in(last.held)
    if kept and not (last.lock_after and held and _compiles_in_place(held)):
        difference = _Restoration(change, replacement, last, kept).run()
    elif last.held and last.lock_after:
        difference = _install_again(change, last.held, path.parent, None)
        staging = replacement.new_folder()
        _stage_saved_files(prefix, last, staging)
        for name in _files_below(staging):  # to count as later than the packages
            os.utime(staging / name, follow_symlinks=False)
        replacement.swap([staging], is_expendable=Environment.read(prefix).is_unedited)
        _mark_as_the_users(replacement, last)
    else:
        raise BadInput(
            f"what {prefix} held before its last change is no longer kept",
            hint="`envfix cache clean --undo` removes such files",
        )
    if old_text:
        on_disk.replace_lock(path, old_text, replacement.write)
    return UndoResult(prefix, path if old_text else None, difference)


def _text_to_go_back_to(path: Path, last: LastChange) -> str | None:
    """None unless the file holds the lock that the last change installed."""
    text = on_disk.text_at(path)
    lock, installed = on_disk.lock_in(text), on_disk.lock_in(last.lock_after)
    if lock is None or installed is None or lock.digest != installed.digest:
        return None
    previous = on_disk.text_at(on_disk.previous_path(path))
    for candidate in (text, previous):  # which have the credentials that `last` lacks
        if candidate and redact(candidate) == last.lock_before:
            return None if candidate == text else candidate
    return last.lock_before


def _compiles_in_place(lock: Lock) -> bool:
    """An editable extension is built in its own folder, of which no file is kept."""
    return any(
        text.startswith("-e ") and f"local-{number}" in lock.meta.compiled
        for number, text in enumerate(lock.local, 1)
    )


def _install_again(change: Transaction, text: str, base: Path, lock_file: Path | None) -> Changes:
    """The way back where no files are kept."""
    now = Environment.read(change.prefix)
    request = InstallRequest(
        lock=formats.parse(text, "the previous lock"),
        text=text,
        base=base,
        lock_file=lock_file,
        old_text=on_disk.text_at(lock_file) if lock_file else None,
        excused=frozenset(each.name for each in now.packages),
        spared=frozenset(history.installed_by_others(now)),
    )
    return change.apply(request).changes


class _Restoration:
    """Swaps the files that the last change brought for those that it kept.

    A package that the user has installed since stays, with all its files.
    """

    def __init__(
        self, change: Transaction, replacement: Replacement, last: LastChange, kept: Path
    ) -> None:
        self._prefix, self._progress = change.prefix, change.progress
        self._replacement, self._last, self._kept = replacement, last, kept
        self._now = now = Environment.read(change.prefix).snapshot()
        self._users = [p for p in now.packages if last.packages.get(p.record) != fingerprint(p)]
        self._leaving = [
            p for p in now.packages if p.record in last.brought and p not in self._users
        ]
        earlier, users_names = Environment.read(kept).packages, _names(self._users)
        self._superseded = [each for each in earlier if _names([each]) & users_names]
        self._returning = [each for each in earlier if each not in self._superseded]

    def run(self) -> Changes:
        prefix, replacement, last = self._prefix, self._replacement, self._last
        difference = changes(_stack(self._leaving), _stack(self._returning))
        self._tell_and_ask(difference)

        staying = {name for each in self._users for name in each.files}
        # Other programs, and the user, add to these two.
        extended = set(filter(self._is_edited, map(str, (history.HISTORY, activation.SCRIPT))))
        left_out = staying | extended | {name for each in self._superseded for name in each.files}
        staging, script = replacement.new_folder(), read_state(prefix).activation
        for name in _files_below(self._kept):
            if name not in left_out and source_of(name) not in left_out:
                _link(self._kept / name, staging / name)
        _stage_saved_files(prefix, last, staging, left_out)
        for name, mode in last.modes.items():
            if (staging / name).is_dir() and not (staging / name).is_symlink():
                (staging / name).chmod(stat.S_IMODE(mode))

        outgoing = {*last.brought, str(PROOF)} - staying - extended
        replacement.swap([staging], outgoing, self._is_expendable)
        _mark_as_the_users(replacement, last)
        old_script = read_state(prefix).activation
        if str(activation.SCRIPT) in extended and script and old_script:
            replace_activation(replacement, script, old_script)
        if str(history.HISTORY) in extended:
            entry = history.with_entry(
                Environment.read(prefix), difference, read_state(prefix).lock
            )
            replacement.put({history.HISTORY: entry})
        self._run_post_link()
        messages.show_stranded(self._progress, self._now)
        users_packages = [each for each in self._leaving if each.record in replacement.saved]
        messages.show_saved(self._progress, replacement, users_packages)
        return difference

    def _tell_and_ask(self, difference: Changes) -> None:
        prefix, progress = self._prefix, self._progress
        if "python" in _names(self._users) and not self._is_for_this_python():
            raise BadInput(
                f"{prefix} has got another Python since its last change",
                hint=f"the files from before that change are in {self._kept}",
            )
        if "python" in _names(self._leaving):
            preflight.check_python_may_go(prefix)
        announce.show_changes(progress, prefix, difference)
        superseded = _names(self._superseded)
        if staying := [str(each) for each in self._users if _names([each]) & superseded]:
            progress.notice(f"Left as you installed them since: {join_names(staying)}.")
        lost = set(self._leaving) - {
            each for each in self._leaving if _names([each]) & _names(self._returning)
        }
        for package in self._users:
            if needed := [each.name for each in self._now.dependencies_of(package) if each in lost]:
                progress.ask(f"this removes {join_names(needed)}, which your {package} needs")
        if self._leaving:
            messages.ask_about_jobs(progress, prefix)

    def _is_for_this_python(self) -> bool:
        """Whether it had this minor version, both before and after the last change."""
        start = f"conda-meta/python-{self._now.series}."
        earlier = (each.record for each in self._superseded if each.name == "python")
        is_as_after = any(record.startswith(start) for record in self._last.packages)
        return is_as_after and all(record.startswith(start) for record in earlier)

    def _is_edited(self, name: str) -> bool:
        path, brought = self._prefix / name, self._last.brought.get(name)
        return os.path.lexists(path) and signature(path) != brought

    def _is_expendable(self, name: str) -> bool:
        if self._last.brought.get(name) == USERS:
            return False
        if name in _OUR_NOTES or is_record(name) or not self._is_edited(name):
            return True
        return self._now.is_unedited(name) or Path(name) in preload.present_in(self._prefix)

    def _run_post_link(self) -> None:
        """What these scripts write belongs to no package, so it was not kept."""
        for package in (each.package for each in self._returning if each.is_conda):
            try:
                conda_packages.run_post_link([package], self._prefix)
            except Unavailable as error:
                self._progress.warning(error.message)


def _stage_saved_files(
    prefix: Path, last: LastChange, staging: Path, left_out: frozenset[str] | set[str] = frozenset()
) -> None:
    """The user's files and folders that had to make way. They also stay where they were saved."""
    for name, place in last.saved.items():
        source = prefix / place
        if name in left_out or os.path.lexists(staging / name) or not os.path.lexists(source):
            continue
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, staging / name, symlinks=True, copy_function=_link)
        else:
            _link(source, staging / name)


def _mark_as_the_users(replacement: Replacement, last: LastChange) -> None:
    """So that a second `undo` saves them again."""
    folders = tuple(f"{name}/" for name in last.saved if (replacement.prefix / name).is_dir())
    for name in replacement.log.brought:
        if name in last.saved or name.startswith(folders):
            replacement.log.brought[name] = USERS


def _names(packages: list[InstalledPackage]) -> set[str]:
    """Their own names, and those under which pip knows them."""
    names = {each.name for package in packages for each in package.distributions}
    return names | {package.name for package in packages}


def _stack(packages: list[InstalledPackage]) -> Stack:
    return Stack(tuple(each.package for each in packages))


def _files_below(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        links = (name for name in folders if os.path.islink(f"{parent}/{name}"))
        inside = os.path.relpath(parent, folder)
        yield from (os.path.normpath(f"{inside}/{name}") for name in (*files, *links))


def _link(source: Path | str, destination: Path | str) -> None:
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # another user's file, or a file system without hard links
        shutil.copy2(source, destination, follow_symlinks=False)
