"""Brings the locks and environments that earlier releases wrote up to date.

Locks: the first release recorded some things only in words. Nothing of theirs raises here: what
cannot be read is left out, and whoever needs that key reports the lock as damaged.

Environments: the first release wrote a stamp alone, which is still written. The second added
state.json, proof.json and the journal, which are still read as they are, and had three ways to
undo. Only a command that changes the environment migrates it, and each step may be interrupted.
"""

import contextlib
import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from envfix.base.files import file_hash, write_atomically

_MARK = "conda-meta/envfix-unfinished"
_STAMP = "conda-meta/envfix-lock"
_KEPT = "files-migrated"
_OF_UNDO = ("previous_lock_text", "previous_copy", "saved_folder", "changed_at")  # in state.json


def upgraded_header(header: Mapping[str, str], platform: str) -> dict[str, str]:
    """`header`, with the keys that it lacks and that its words can tell."""
    if not header:  # another tool's lock
        return {}
    derived = {"cpu-reason": _cpu_reason(header), "profiles": _profiles(header)}
    if "made-for" not in header:
        derived["made-for"] = _made_for(header, platform)
    if any(key.startswith("note-") and header[key].startswith("Relaxed: ") for key in header):
        derived["relax"] = "true"
    return {key: text for key, text in derived.items() if text} | dict(header)


def _cpu_reason(header: Mapping[str, str]) -> str | None:
    if "needs-driver" in header:
        return None
    if header.get("target", "").startswith("CPU, as the project asks"):
        return "project"
    return "asked" if '"gpus": 0' in header.get("request", "") else "no-gpu"


def _profiles(header: Mapping[str, str]) -> str | None:
    """From the request's "profiles", each as in "A100 with driver 535, glibc 2.28, linux-64"."""
    try:
        described = json.loads(header.get("request", "{}")).get("profiles", [])
        matches = [re.fullmatch(r"(.+), glibc (\S+), (\S+)", words) for words in described]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return None
    hosts = [
        _host(found[1], found[2], found[3], _gpus_per_node(header)) for found in matches if found
    ]
    return json.dumps(hosts) if hosts and len(hosts) == len(matches) else None


def _made_for(header: Mapping[str, str], platform: str) -> str | None:
    """From `target`, as in "2 per node of A100 with driver 535; glibc 2.28; linux-64"."""
    found = re.match(r"(.+); glibc ([0-9]+\.[0-9]+)", header.get("target", ""))
    if not found:
        return None
    devices, glibc = found.groups()
    if count := _gpus_per_node(header):
        kinds = devices.partition(" per node of ")[2].split("; ")
        hosts = [_host(words, glibc, platform, count) for words in kinds]
    else:  # for the CPU, or for --gpus N with no GPU in sight
        hosts = [_host("no GPU", glibc, platform, count=0)]
    return json.dumps(hosts)


def _gpus_per_node(header: Mapping[str, str]) -> int:
    found = re.match("([0-9]{1,4}) per node of ", header.get("target", ""))
    return int(found[1]) if found else 0


def _host(devices: str, glibc: str, platform: str, count: int) -> dict[str, Any]:
    """A host with `count` GPUs, and at least one of each model.

    A model's compute capability was not written down. It stays null, and the reader looks it up.
    """
    names, _, driver = devices.partition(" with driver ")
    gpus: list[list[Any]] = []
    if names not in ("no GPU", "any GPU"):
        for name in names.split(", "):
            nameless = re.fullmatch(r"compute capability ([0-9]+\.[0-9])", name)
            gpus.append([None, nameless[1], 1] if nameless else [name, None, 1])
        gpus[0][2] += max(count - len(gpus), 0)
    host = {"platform": platform, "glibc": glibc, "driver": driver, "gpus": gpus}
    return {key: value for key, value in host.items() if value and value != "None"}


def recover_first_release(prefix: Path, new_saved_folder: Callable[[Path], Path]) -> None:
    """That release swapped whole folders. Killed in the middle, it left the old one aside."""
    old = prefix.parent / f".{prefix.name}.envfix/old"
    if not old.is_dir() or (prefix.exists() and not (prefix / _MARK).exists()):
        return
    if prefix.exists():
        aside = old / new_saved_folder(old)
        aside.parent.mkdir(exist_ok=True)
        prefix.rename(aside)  # the user may have saved files in it since
    old.rename(prefix)


def convert_journal(prefix: Path, state: Path) -> None:
    """Before a roll-back: removes the second release's own mark, and the copy that it began."""
    for step in map(json.loads, (state / "journal").read_text().split("\n")[:-1]):
        if step["kind"] == "copied the environment":
            shutil.rmtree(prefix.with_name(step["name"]), ignore_errors=True)
    (prefix / _MARK).unlink(missing_ok=True)
    (state / "unfinished").unlink(missing_ok=True)


def convert_undo_data(prefix: Path, state: Path, previous_locks: Mapping[str, Path]) -> None:
    """Turns the latest of the second release's three ways back into undo/change.json.

    That release told what changed last by dates, so this does. `previous_locks` are the files in
    which nearby locks keep their earlier text, each by its digest.
    """
    notes, repair = _read(state / "state.json"), _read(state / "before-fix/note.json")
    if "changed_at" not in notes and not repair:
        return
    is_repair_last = repair.get("changed_at", 0) > notes.get("changed_at", 0)
    change: dict[str, Any] | None
    if is_repair_last:
        change = _of_repair(prefix, state, repair)
    else:
        shutil.rmtree(state / "before-fix", ignore_errors=True)
        change = _of_lock(prefix, state, notes)
    if change:
        when = (repair if is_repair_last else notes)["changed_at"]
        older = [key for key, path in previous_locks.items() if path.stat().st_mtime_ns <= when]
        (state / "undo").mkdir(exist_ok=True)
        write_atomically(state / "undo/change.json", json.dumps(change | {"previous_locks": older}))
    if notes:
        rest = {key: value for key, value in notes.items() if key not in _OF_UNDO}
        write_atomically(state / "state.json", json.dumps(rest, indent=1) + "\n")
    (state / "before-fix/note.json").unlink(missing_ok=True)
    shutil.rmtree(state / "before-fix", ignore_errors=True)


def _of_repair(prefix: Path, state: Path, note: dict[str, Any]) -> dict[str, Any]:
    """`fix` kept the files that it replaced, and listed those that it brought."""
    old = state / "before-fix/files"
    names = (path.relative_to(old) for path in old.rglob("*"))
    _keep(old, map(str, names), state)
    brought = {name: _signature(prefix / name, note["changed_at"]) for name in note["brought"]}
    packages = {
        record: _fingerprint(prefix / record)
        for record in _packages(prefix)
        if _signature(prefix / record, note["changed_at"])
    }
    return {"folder": _KEPT, "brought": brought, "packages": packages}


def _of_lock(prefix: Path, state: Path, notes: dict[str, Any]) -> dict[str, Any] | None:
    """An installation kept the previous lock, or a copy of an environment that had none."""
    saved = {}
    if folder := notes.get("saved_folder"):
        paths = (path for path in (prefix / folder).rglob("*") if _is_file(path))
        names = (path.relative_to(prefix / folder) for path in paths)
        saved = {str(name): f"{folder}/{name}" for name in names}
    previous, lock = notes.get("previous_lock_text"), notes.get("lock_text")
    change = {
        "saved": saved,
        "held": previous,
        "lock_before": previous,
        "lock_after": lock or previous,
    }
    if notes.get("previous_copy"):
        copy = prefix.with_name(notes["previous_copy"])
        return change | _of_copy(prefix, state, copy, notes) if _packages(copy) else change
    return change if previous else None


def _of_copy(prefix: Path, state: Path, copy: Path, notes: dict[str, Any]) -> dict[str, Any]:
    """The lock's packages go, and those that only the copy has come back."""
    now, then, lock = _packages(prefix), _packages(copy), notes["lock_text"] or ""
    of_pip = (prefix / _STAMP).read_text().split()[1:]

    def is_locked(record: str) -> bool:
        if record.startswith("conda-meta/"):
            return f"/{Path(record).stem}." in lock
        return re.sub(r"[_.]+", "-", Path(record).parent.name.partition("-")[0]).lower() in of_pip

    same = {
        r for r in now.keys() & then.keys() if _fingerprint(prefix / r) == _fingerprint(copy / r)
    }
    came = [record for record in now.keys() - same if is_locked(record)]
    ours = [_STAMP, "conda-meta/envfix/state.json", "activate"]
    ours += (
        str(path.relative_to(prefix))
        for path in prefix.glob("lib/*/site-packages/*envfix?preload.*")
    )
    returning = [name for record in then.keys() - same for name in then[record]]
    _keep(copy, [*returning, *(name for name in ours if name != ours[1])], state)
    names = [*ours, *(name for record in came for name in now[record])]
    staying = {name for record in same for name in now[record]}
    return {
        "folder": _KEPT,
        "brought": {
            name: _signature(prefix / name, notes["changed_at"] + 10**9) if name in ours else ""
            for name in names
            if name not in staying
        },
        "packages": {record: _fingerprint(prefix / record) for record in (*same, *came)},
    }


def _packages(prefix: Path) -> dict[str, list[str]]:
    """The files of each package, by its record."""
    found = {}
    for path in prefix.glob("conda-meta/*-*-*.json"):
        record = f"conda-meta/{path.name}"
        found[record] = [record, *_read(path).get("files", ())]
    of_conda = {name for names in found.values() for name in names}
    for library in prefix.glob("lib/python[0-9].*"):
        site = library.relative_to(prefix) / "site-packages"
        for path in (
            () if library.is_symlink() else library.glob("site-packages/*.dist-info/RECORD")
        ):
            record = str(path.relative_to(prefix))
            if record not in of_conda:
                rows = csv.reader(path.read_text(errors="replace").splitlines())
                found[record] = [record, *(os.path.normpath(site / row[0]) for row in rows if row)]
    return {
        record: [name for name in names if not name.startswith("/") and "../" not in name]
        for record, names in found.items()
    }


def _keep(source: Path, names: Iterable[str], state: Path) -> None:
    """Links them into the folder of kept files. `source` stays whole."""
    kept = state / "undo" / _KEPT
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    for name in set(names):
        if _is_file(source / name):
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source / name, kept / name, follow_symlinks=False)
            except OSError:
                shutil.copy2(source / name, kept / name, follow_symlinks=False)


def _signature(path: Path, changed_at: int) -> str:
    """Empty for a file that is later than the change, so that it is judged by its hash."""
    with contextlib.suppress(OSError):
        found = path.lstat()
        if found.st_mtime_ns <= changed_at:
            return f"{found.st_size} {found.st_mtime_ns}"
    return ""


def _fingerprint(record: Path) -> str:
    return "" if record.suffix == ".json" else file_hash(record)


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}
