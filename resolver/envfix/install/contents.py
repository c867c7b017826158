"""What an existing environment holds: its packages, and which files are theirs."""

import base64
import contextlib
import csv
import json
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from envfix.install.hashing import hash_of
from envfix.packages.stack import PYPI, Package, normalised


class Expected(NamedTuple):
    """What a package's record says of one of its files."""

    hash: str | None = None  # SHA-256: conda's in hexadecimal, pip's as "sha256=" and base 64
    is_empty: bool = True  # or may be
    is_link: bool = False


@dataclass(frozen=True, eq=False)
class Installed:
    """One package, of conda's or of pip's. All paths are relative to the prefix."""

    package: Package
    record: str  # the file that lists the others
    files: dict[str, Expected] = field(repr=False)
    digests: frozenset[str] = frozenset()  # of a conda package's archive
    download_bytes: int = 0
    lost_paths: frozenset[str] = frozenset()  # where another package's file stands in its place
    address: str | None = None  # from which pip installed it, if not from an index
    installer: str = ""  # the tool that installed a package of pip's


class Contents:
    def __init__(self, prefix: Path, of_pip: Collection[str] = ()) -> None:
        """`of_pip` names the .dist-info folders that pip has written over conda's own."""
        self.prefix = prefix
        self.conda = [_conda_package(path) for path in sorted(prefix.glob("conda-meta/*-*-*.json"))]
        of_conda = {name for each in self.conda for name in each.files if "-info/" in name}
        folders_of_conda = set(map(os.path.dirname, of_conda))
        self.pip = [
            _pip_package(prefix, folder)
            for folder in _metadata_folders(prefix, "dist-info")
            if str(folder.relative_to(prefix)) not in folders_of_conda or folder.name in of_pip
        ]

    def conda_named(self, name: str) -> Installed | None:
        return next((each for each in self.conda if each.package.name == name), None)

    @cached_property
    def _owners(self) -> dict[str, list[Installed]]:
        owners = defaultdict(list)
        for installed in (*self.conda, *self.pip):
            for name in (*installed.files, *installed.lost_paths):
                owners[name].append(installed)
        return dict(owners)

    def sharing_files_with(self, installed: Installed) -> set[Installed]:
        names = (name for name in installed.files if not name.endswith(".pyc"))
        return {owner for name in names for owner in self._owners[name]} - {installed}

    def is_unedited(self, name: str) -> bool:
        """Whether the file is a package's, and holds nothing that the package cannot give again."""
        path, owners = f"{self.prefix}/{name}", self._owners.get(name, ())
        claims = [owner.files[name] for owner in owners if name in owner.files]
        if os.path.islink(path):
            return any(claim.is_link for claim in claims)
        if not claims or not os.path.isfile(path):
            return False
        if not os.path.getsize(path) or any(claim == Expected() for claim in claims):
            return True
        digest = hash_of(path)
        as_pip_writes = "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
        return any(claim.hash in (digest.hex(), as_pip_writes) for claim in claims)

    def examine(self, installed: Installed, *, closely: bool) -> tuple[list[str], list[str]]:
        """Its files that are missing or emptied, and those that have been edited.

        Only files that are newer than its record are read. With `closely`, that includes those that
        were copied or moved in with an older date.
        """
        lost, edited = [], []
        try:
            since = os.stat(self.prefix / installed.record).st_mtime_ns
        except OSError:
            return [installed.record], []
        for name, expected in installed.files.items():
            if name.endswith(".pyc"):
                continue
            try:
                found = os.lstat(f"{self.prefix}/{name}")
            except (FileNotFoundError, NotADirectoryError):
                lost.append(name)
                continue
            changed = found.st_ctime_ns if closely else found.st_mtime_ns
            if not stat.S_ISREG(found.st_mode):
                if expected.hash:
                    edited.append(name)
            elif not found.st_size and not expected.is_empty:
                lost.append(name)
            elif changed > since and not self.is_unedited(name):
                edited.append(name)
        return lost, edited


def distributions_in(folder: Path) -> set[str]:
    """The names of the Python packages below a prefix, whoever installed them."""
    found = [*_metadata_folders(folder, "dist-info"), *_metadata_folders(folder, "egg-info")]
    return {normalised(each.name.partition("-")[0]) for each in found}


def _metadata_folders(prefix: Path, kind: str) -> Iterator[Path]:
    for library in sorted(prefix.glob("lib/python[0-9].*")):
        if not library.is_symlink():
            yield from sorted(library.glob(f"site-packages/*-*.{kind}"))


def _conda_package(path: Path) -> Installed:
    name, version, build = path.stem.rsplit("-", 2)
    package, record_name = Package(name, version, build), f"conda-meta/{path.name}"
    try:
        record = json.loads(path.read_bytes())
    except ValueError:  # it will be installed again, for want of a digest
        return Installed(package, record_name, {record_name: Expected()})
    entries = record.get("paths_data", {}).get("paths", ())
    files = dict.fromkeys([record_name, *record.get("files", ())], Expected())
    # For a noarch package, conda's entries start at site-packages, and its list of files does not.
    names = {"site-packages/" + name.partition("/site-packages/")[2]: name for name in files}
    names.update((name, name) for name in files)
    files.update(
        (names[each["_path"]], _expected(each)) for each in entries if each["_path"] in names
    )
    return Installed(
        package,
        record_name,
        {name: expected for name, expected in files.items() if _stays_inside(name)},
        digests=frozenset(filter(None, (record.get("sha256"), record.get("md5")))),
        download_bytes=record.get("size") or 0,
        lost_paths=frozenset(each["original_path"] for each in entries if "original_path" in each),
    )


def _expected(entry: dict[str, Any]) -> Expected:
    if entry.get("path_type") == "softlink":
        return Expected(is_link=True)
    digest = entry.get("sha256_in_prefix")
    if digest is None and "prefix_placeholder" not in entry:
        digest = entry.get("sha256")
    if digest is None:
        return Expected()
    return Expected(digest, is_empty=not entry.get("size_in_bytes"))


def _pip_package(prefix: Path, folder: Path) -> Installed:
    name, _, version = folder.name.removesuffix(".dist-info").rpartition("-")
    inside = folder.relative_to(prefix)
    files = {f"{inside}/{each}": Expected() for each in os.listdir(folder)}
    with contextlib.suppress(FileNotFoundError):
        for row in csv.reader((folder / "RECORD").read_text(errors="replace").splitlines()):
            path, digest, size = [*row, "", "", ""][:3]
            path = os.path.normpath(os.path.join(inside.parent, path))
            if row and _stays_inside(path):
                is_known = digest.startswith("sha256=")
                files[path] = Expected(digest, size in ("", "0")) if is_known else Expected()
    address = None
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        address = json.loads((folder / "direct_url.json").read_bytes())["url"]
    package = Package(normalised(name), version, origin=PYPI)
    installer = ""
    with contextlib.suppress(FileNotFoundError):
        installer = (folder / "INSTALLER").read_text(errors="replace").strip()
    return Installed(package, f"{inside}/RECORD", files, address=address, installer=installer)


def _stays_inside(name: str) -> bool:
    return not name.startswith("/") and "../" not in name
