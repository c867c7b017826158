"""Builds an environment from the cache in one folder, to work at another."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.package_cache import PackageCache, ValidationMode

from envfix import network
from envfix.errors import BadInput, Unavailable
from envfix.install.cache import CachedPackage
from envfix.text import redact


def link(entries: Sequence[CachedPackage], staging: Path, prefix: Path) -> None:
    cache = PackageCache.new_layered(
        [entry.layer for entry in entries], validation_mode=ValidationMode.skip()
    )
    linking = rattler.install(
        [_record(entry) for entry in entries],
        staging,
        alternative_target_prefix=prefix,
        package_cache=cache,
        show_progress=False,
    )
    try:
        network.run(linking)
    except (exceptions.InstallerError, exceptions.LinkError, exceptions.IoError) as error:
        raise Unavailable(f"cannot create {prefix}", details=[network.root_cause(error)]) from None


def _record(entry: CachedPackage) -> rattler.RepoDataRecord:
    archive, locked = entry.archive(), entry.locked
    record = rattler.PackageRecord.from_index_json(
        entry.folder / "info/index.json", archive["size"], archive["sha256"], archive["md5"]
    )
    if record.name.normalized != locked.package.name.lower():
        raise BadInput(f"{locked.file_name} holds another package, {record.name.normalized}")
    url = redact(locked.url)
    return rattler.RepoDataRecord(record, locked.file_name, url, url.rsplit("/", 2)[0] + "/")


def run_post_link(entries: Sequence[CachedPackage], prefix: Path) -> list[str]:
    """Runs the packages' own scripts, and returns what they want the user to read.

    rattler could run them, but only while linking, when the files are not yet at `prefix`.
    """
    for package in (entry.locked.package for entry in entries):
        if (script := prefix / f"bin/.{package.name}-post-link.sh").exists():
            environ = os.environ | {
                "PREFIX": str(prefix),
                "CONDA_PREFIX": str(prefix),
                "PATH": f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}",
                "PKG_NAME": package.name,
                "PKG_VERSION": package.version,
                "PKG_BUILDNUM": str(package.build_number or 0),
            }
            done = subprocess.run(
                ["bash", script], env=environ, stdin=subprocess.DEVNULL, capture_output=True
            )
            if done.returncode:
                details = done.stderr.decode(errors="replace").splitlines()[-5:]
                raise Unavailable(f"the post-link script of {package} failed", details=details)
    messages = prefix / ".messages.txt"
    lines = messages.read_text(errors="replace").splitlines() if messages.exists() else []
    messages.unlink(missing_ok=True)
    return [line for line in dict.fromkeys(lines) if line.strip()]
