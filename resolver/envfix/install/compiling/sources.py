"""What is to be compiled, and getting its source into a folder."""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from envfix.base.errors import Unavailable
from envfix.install.cache import archive_of
from envfix.lock.model import PypiPackage
from envfix.network import sites
from envfix.project.source_build import NATIVE_SOURCES, source_files

_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"\0]+)"', re.MULTILINE)
_READ_WHOLE = 1 << 20


@dataclass(frozen=True)
class SourcePackage:
    """A package of the lock, or else a local project."""

    name: str  # as the user is told it
    address: str
    locked: PypiPackage | None = None
    is_editable: bool = False

    @property
    def digest(self) -> str:
        return (
            self.locked.digest
            if self.locked
            else _digest(self._local_folder, _files_of(self._local_folder))
        )

    @property
    def origin(self) -> dict[str, object]:
        """Its direct_url.json (PEP 610), by which later commands know it."""
        if self.locked is None:
            return {"url": self.address, "dir_info": {}}
        if not self.locked.is_git:
            return {"url": archive_of(self.locked).as_uri(), "archive_info": {}}
        repository, commit, _ = self._repository
        return {"url": repository, "vcs_info": {"vcs": "git", "commit_id": commit}}

    def folder(self, work: Path, *, offline: bool) -> Path:
        """What an earlier try has unpacked in `work` is used again, with its object files."""
        if self.locked is None:
            return self._local_folder
        whole, part = work / "source", work / "part"
        if not whole.exists():
            shutil.rmtree(part, ignore_errors=True)
            if self.locked.is_git:
                self._check_out(part, offline=offline)
            else:
                _unpack(archive_of(self.locked), part)
            part.rename(whole)
        if self.locked.is_git:
            return whole / self._repository[2]
        return next((each for each in whole.iterdir() if each.is_dir()), whole)

    @property
    def _local_folder(self) -> Path:
        return Path(unquote(urlsplit(self.address).path))

    @property
    def _repository(self) -> tuple[str, str, str]:
        """Its address, the commit, and the project's folder in it."""
        address, _, fragment = self.address.removeprefix("git+").partition("#")
        repository, _, commit = address.rpartition("@")
        return repository, commit, parse_qs(fragment).get("subdirectory", [""])[0]

    def _check_out(self, folder: Path, *, offline: bool) -> None:
        repository, commit, _ = self._repository
        if offline and not repository.startswith("file:"):
            raise Unavailable(f"{self.name} comes from a repository", hint="run without --offline")
        folder.mkdir()
        variables = {**os.environ, **sites.network_variables(), "GIT_TERMINAL_PROMPT": "0"}
        for arguments in (
            ["init", "--quiet"],
            ["remote", "add", "--", "origin", repository],
            ["fetch", "--quiet", "--tags", "origin", commit],
            ["checkout", "--quiet", commit],
            ["submodule", "update", "--quiet", "--init", "--recursive"],
        ):
            done = subprocess.run(
                ["git", *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                details = done.stderr.splitlines()[-2:]
                raise Unavailable(f"cannot check out {self.name}", details=details)


def _unpack(archive: Path, folder: Path) -> None:
    """Its hash has been checked, and its setup.py is about to be run."""
    try:
        shutil.unpack_archive(archive, folder)
    except (shutil.ReadError, tarfile.TarError) as error:
        raise Unavailable(f"cannot unpack {archive.name}: {error}") from None


def native_digest(source: SourcePackage) -> str:
    """Of what goes into a local project's binaries. An editable one's lie among its files."""
    folder = source.folder(Path(), offline=True)
    endings = (
        *NATIVE_SOURCES,
        "setup.py",
        "CMakeLists.txt",
        *([".so"] if source.is_editable else []),
    )
    return _digest(folder, [path for path in _files_of(folder) if path.name.endswith(endings)])


def _files_of(folder: Path) -> list[Path]:
    """With the headers elsewhere that it includes by a relative path."""
    files = list(source_files(folder))
    seen = set(files)
    for path in files:  # grows as headers include further ones
        if not path.name.endswith(NATIVE_SOURCES) or not os.access(path, os.R_OK):
            continue
        for name in _INCLUDE.findall(path.read_text(errors="replace")):
            header = Path(os.path.normpath(path.parent.resolve() / name))
            if header not in seen and os.path.isfile(header):
                seen.add(header)
                files.append(header)
    return files


def _digest(folder: Path, files: Iterable[Path]) -> str:
    """A large file, which is data and not source, counts by its size and time."""
    digest = hashlib.sha256()
    for path in files:
        status = path.stat()
        digest.update(os.fsencode(os.path.relpath(path, folder)) + b"\0")
        if status.st_size <= _READ_WHOLE and os.access(path, os.R_OK):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        else:
            digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()
