"""The record of a change to an environment, and how to take the change back.

Each step is written down before it is made. Taking steps back does no harm where they were never
made, or have been taken back already, so it may itself be interrupted. While the journal exists,
the environment counts as unfinished. To remove it is to commit the change.

Run as a program, this file is the guardian: it waits for envfix to end, and takes back what envfix
left unfinished. It therefore imports nothing but the standard library.
"""

import contextlib
import json
import os
import shutil
import signal
import stat
import sys
import threading
import time
from pathlib import Path
from typing import Any

STATE = Path("conda-meta/envfix")
SAVED = Path("envfix-saved")  # the user's files that had to make way
HEARTBEAT = 2  # seconds


class Places:
    """Of envfix's files in one environment. A conda-meta would make a venv look like conda's."""

    def __init__(self, prefix: Path) -> None:
        is_venv = (prefix / "pyvenv.cfg").exists() and not (prefix / "conda-meta").exists()
        self.state = prefix / (".envfix" if is_venv else STATE)
        self.work = self.state / "work"  # holds nothing that is needed once the journal is gone
        self.journal = self.state / "journal"
        self.busy = self.state / "busy"  # locked by whoever is changing the environment
        self.holder = self.state / "holder"  # names that process, where files cannot be locked
        self.undo = self.state / "undo"  # has the files that the last change replaced
        self.last_change = self.undo / "change.json"


def note(prefix: Path, kind: str, **details: object) -> None:
    with Places(prefix).journal.open("a") as journal:
        journal.write(json.dumps({"kind": kind, **details}) + "\n")
        journal.flush()
        os.fsync(journal.fileno())


def identity(path: Path | str) -> list[int] | None:
    """Tells a file from any other that is later put at its path, and from itself once edited."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [found.st_ino, found.st_mtime_ns]


def new_saved_folder(prefix: Path) -> Path:
    """A name for it, relative to the prefix. It is made when it gets its first file."""
    name, number = time.strftime("%Y-%m-%d-%H%M%S"), 1
    while (prefix / SAVED / f"{name}-{number}").exists():
        number += 1
    return SAVED / f"{name}-{number}"


def roll_back(prefix: Path) -> None:
    """Takes back all that the journal lists, if there is one."""
    if not Places(prefix).journal.exists():
        return
    # What follows the last line end was cut short, so that step was never made.
    lines = Places(prefix).journal.read_text().split("\n")[:-1]
    steps = [json.loads(line) for line in lines]
    _free_space(prefix, steps)
    for step in reversed(steps):
        if step["kind"] in _TAKE_BACK:
            _TAKE_BACK[step["kind"]](prefix, step)
    Places(prefix).journal.unlink()


def _free_space(prefix: Path, steps: list[dict[str, Any]]) -> None:
    """Removes the work folders that hold no old file. The change may have failed on a full disk."""
    needed = {os.path.dirname(place) for step in steps for place in step.get("places", {}).values()}
    for folder in Places(prefix).work.glob("*"):
        if str(folder.relative_to(prefix)) not in needed:
            shutil.rmtree(folder, ignore_errors=True)


def _take_out(prefix: Path, step: dict[str, Any]) -> None:
    for name, known in step["files"].items():
        if identity(f"{prefix}/{name}") == known:
            os.unlink(f"{prefix}/{name}")
    for name in sorted(step["folders"], reverse=True):
        shutil.rmtree(prefix / name / "__pycache__", ignore_errors=True)
        with contextlib.suppress(OSError):  # it holds something of the user's
            (prefix / name).rmdir()


def _put_back(prefix: Path, step: dict[str, Any]) -> None:
    saved = prefix / new_saved_folder(prefix)
    for name, place in step["places"].items():
        if identity(prefix / place) is None:  # which raises for a folder that may not be read
            continue
        if os.path.lexists(prefix / name) and "__pycache__" not in name:
            (saved / name).parent.mkdir(parents=True, exist_ok=True)
            (prefix / name).rename(saved / name)
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / place).rename(prefix / name)
        if Path(place).is_relative_to(SAVED):
            with contextlib.suppress(OSError):
                os.removedirs((prefix / place).parent)


def _make_folders_again(prefix: Path, step: dict[str, Any]) -> None:
    for name, mode in sorted(step["modes"].items()):
        if not os.path.lexists(prefix / name):
            (prefix / name).mkdir(parents=True)
            (prefix / name).chmod(stat.S_IMODE(mode))


def _write_back(prefix: Path, step: dict[str, Any]) -> None:
    path = Path(step["path"])
    if not path.is_file() or path.read_bytes().hex() != step["after"]:
        return
    if step["before"] is None:
        path.unlink()
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(bytes.fromhex(step["before"]))
    shutil.copymode(path, draft)
    os.utime(draft, ns=(step["time"], step["time"]))
    draft.replace(path)


_TAKE_BACK = {
    "brought in": _take_out,
    "moved away": _put_back,
    "removed folders": _make_folders_again,
    "wrote": _write_back,
}


def leave(prefix: Path, token: str = "", *, remove_prefix: bool) -> None:
    """Takes back what is unfinished, and removes the folders that were only made for it."""
    if not holds(prefix, token):
        return  # the journal is another command's
    roll_back(prefix)
    shutil.rmtree(Places(prefix).work, ignore_errors=True)
    _remove_older_kept_files(Places(prefix))
    Places(prefix).busy.unlink(missing_ok=True)
    Places(prefix).holder.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        Places(prefix).state.rmdir()
        # Beside files that the user saved meanwhile, conda-meta keeps the folder an environment.
        if os.listdir(prefix) == ["conda-meta"]:
            (prefix / "conda-meta").rmdir()
            if remove_prefix:
                prefix.rmdir()


def holds(prefix: Path, token: str) -> bool:
    """Whether it is still this command's turn. Only one that could lock no file has a token."""
    try:
        return not token or token in Places(prefix).holder.read_text()
    except FileNotFoundError:
        return False


def _remove_older_kept_files(places: Places) -> None:
    """All but those of the last change that was committed."""
    try:
        wanted = json.loads(places.last_change.read_bytes())["folder"]
    except FileNotFoundError:
        wanted = None
    except (ValueError, KeyError):
        return
    for folder in places.undo.glob("files-*"):
        if folder.name != wanted:
            shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        places.undo.rmdir()


def _beat(holder: Path) -> None:
    """Shows commands on other machines that this one is alive."""
    while True:
        time.sleep(HEARTBEAT)
        with contextlib.suppress(OSError):
            os.utime(holder)


def _guard(prefix: Path, token: str, *, is_new: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if token:
        threading.Thread(target=_beat, args=[Places(prefix).holder], daemon=True).start()
    sys.stdin.read()  # returns when envfix is gone
    leave(prefix, token, remove_prefix=is_new)


if __name__ == "__main__":
    try:
        _guard(Path(sys.argv[1]), sys.argv[2], is_new=sys.argv[3] == "new")
    except OSError:
        sys.exit(1)  # the journal stays. envfix, or the next command, tries again and says why
