"""What an existing environment holds: the lock's files, and whatever its user added."""

import csv
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from envfix.advice.drift import drift
from envfix.lock.model import Lock
from envfix.stack import activation
from envfix.stack.model import normalised
from envfix.stack.prefix import UNFINISHED, installed_by_pip, read_prefix
from envfix.text import join_names

STAMP = Path(
    "conda-meta/envfix-lock"
)  # the digest of the lock that was installed, then the names of its PyPI packages

_USERS_METADATA = ("conda-meta/state", "conda-meta/pinned")


def was_installed(lock: Lock, prefix: Path) -> bool:
    return _stamp(prefix)[:1] == [lock.digest] and not (prefix / UNFINISHED).exists()


def _stamp(prefix: Path) -> list[str]:
    return (prefix / STAMP).read_text().split() if (prefix / STAMP).is_file() else []


def is_intact(lock: Lock, prefix: Path) -> bool:
    """Whether it has the lock's packages with all their files, and no other conda package."""
    expected = {
        f"{package.name}-{package.version}-{package.build}"
        for package in lock.stack.packages
        if package.build
    }
    if {path.stem for path in prefix.glob("conda-meta/*.json")} != expected:
        return False
    if lock.pypi and any(
        finding.severity == "error" for finding in drift(lock.stack, read_prefix(prefix))
    ):
        return False
    try:
        return all(
            os.path.lexists(f"{prefix}/{name}")
            for name in _conda_files(prefix)
            if not name.endswith(".pyc")
        )
    except ValueError:
        return False


def carry_over(old: Path, new: Path) -> list[str]:
    """Links into `new` what the user added to `old`. Returns notices of what could not go."""
    skipped = set(_conda_files(old, strict=False))
    displaced, stranded = [], []
    for info in old.glob("lib/python*/site-packages/*.dist-info"):
        if info.parents[1].is_symlink() or not installed_by_pip(info):
            continue
        files = _pip_files(info, old)
        if normalised(info.stem.rpartition("-")[0]) in _stamp(old):
            skipped.update(files)
        elif any(os.path.lexists(new / name) for name in files if "__pycache__" not in name):
            displaced.append(info.stem)
            skipped.update(files)
        elif not (new / info.parents[1].relative_to(old) / "os.py").exists():
            stranded.append(info.stem)
    for name in _walk(old):
        ours = name == str(activation.SCRIPT) or (
            name.startswith("conda-meta/") and name not in _USERS_METADATA
        )
        if not ours and name not in skipped and not os.path.lexists(new / name):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(old / name, new / name, follow_symlinks=False)
            except OSError:
                shutil.copy2(old / name, new / name, follow_symlinks=False)
    notices = []
    if displaced:
        notices.append(
            f"The lock's packages replace these, which pip had installed: {join_names(displaced)}"
        )
    if stranded:
        notices.append(f"Python's version changed, so install these again: {join_names(stranded)}")
    return notices


def _conda_files(prefix: Path, *, strict: bool = True) -> Iterator[str]:
    for path in prefix.glob("conda-meta/*.json"):
        try:
            yield from json.loads(path.read_bytes()).get("files", ())
        except ValueError:
            if strict:
                raise


def _pip_files(info: Path, prefix: Path) -> list[str]:
    record = info / "RECORD"
    rows = csv.reader(record.read_text(errors="replace").splitlines()) if record.exists() else ()
    return [os.path.relpath(info.parent / row[0], prefix) for row in rows if row]


def _walk(root: Path) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        inside = os.path.relpath(folder, root)
        yield from (name if inside == "." else f"{inside}/{name}" for name in (*files, *links))
