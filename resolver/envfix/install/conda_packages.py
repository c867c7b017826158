"""Builds conda packages from their archives in one folder, to work at another."""

import asyncio
import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler import exceptions, package_streaming
from rattler.package_cache import PackageCache, ValidationMode

from envfix.base.errors import BadInput, Unavailable
from envfix.base.text import redact
from envfix.environment import activation
from envfix.install.cache import archive_of
from envfix.lock.model import LockedPackage
from envfix.network import client as network
from envfix.network.rattler_report import RattlerReport
from envfix.packages.stack import Package

_MOST_UNPACKERS = 8


@dataclass(frozen=True)
class Unpacked:
    locked: LockedPackage
    folder: Path
    record: rattler.RepoDataRecord


def unpack(packages: Sequence[LockedPackage], folder: Path) -> list[Unpacked]:
    async def unpack_all() -> list[Unpacked]:
        client = rattler.Client()
        slots = asyncio.Semaphore(min(len(os.sched_getaffinity(0)) + 1, _MOST_UNPACKERS))

        async def unpack_one(locked: LockedPackage) -> Unpacked:
            async with slots:
                return await _unpack(client, locked, folder)

        largest_first = sorted(packages, key=lambda each: -archive_of(each).stat().st_size)
        done = {each.locked: each for each in await asyncio.gather(*map(unpack_one, largest_first))}
        return [done[locked] for locked in packages]

    return network.run(unpack_all())


async def _unpack(client: rattler.Client, locked: LockedPackage, parent: Path) -> Unpacked:
    package, archive = locked.package, archive_of(locked)
    folder = parent / f"{package.name}-{package.version}-{package.build}"
    try:
        sha256, md5 = await package_streaming.download_and_extract(client, archive.as_uri(), folder)
    except OSError as error:
        hint = "if the disk is full, free some space or choose a larger file system with -p"
        details = [RattlerReport(error).root_cause()]
        raise Unavailable(f"cannot unpack {archive.name}", details=details, hint=hint) from None
    if locked.digest not in (sha256.hex(), md5.hex()):
        raise Unavailable(f"{archive} changed while it was read", hint="run the command again")
    # rattler fetches a package again unless it finds its note: a revision number, then the hash.
    folder.with_name(f"{folder.name}.lock").write_bytes((1).to_bytes(8, "big") + sha256)
    record = rattler.PackageRecord.from_index_json(
        folder / "info/index.json", archive.stat().st_size, sha256.hex(), md5.hex()
    )
    if record.name.normalized != package.name.lower():
        raise BadInput(f"{locked.file_name} holds another package, {record.name.normalized}")
    url = redact(locked.url)
    channel = url.rsplit("/", 2)[0] + "/"
    return Unpacked(locked, folder, rattler.RepoDataRecord(record, locked.file_name, url, channel))


def link(packages: Sequence[Unpacked], staging: Path, prefix: Path, python: Path | None) -> None:
    """`python` is the record of a Python that stays in the prefix, and decides on their paths."""
    if not re.fullmatch(r"[\w@%+=:,./-]+", str(prefix)):
        for unpacked in packages:
            _quote_interpreters(unpacked.folder)
    present = [_stand_in(python, staging)] if python else []
    linking = rattler.install(
        [*present, *(unpacked.record for unpacked in packages)],
        staging,
        installed_packages=present,
        alternative_target_prefix=prefix,
        package_cache=PackageCache.new_layered(
            [packages[0].folder.parent], validation_mode=ValidationMode.skip()
        ),
        show_progress=False,
    )
    try:
        network.run(linking)
    except (exceptions.InstallerError, exceptions.LinkError, exceptions.IoError) as error:
        raise Unavailable(
            f"cannot create {prefix}", details=[RattlerReport(error).root_cause()]
        ) from None
    (staging / "conda-meta/history").unlink(missing_ok=True)  # the prefix keeps its own
    if python:
        (staging / "conda-meta" / python.name).unlink()


def _stand_in(record: Path, staging: Path) -> rattler.PrefixRecord:
    """Makes rattler take a package for installed in `staging`, though none of its files is."""
    content = json.loads(record.read_bytes())
    content.update(files=[], paths_data={"paths_version": 1, "paths": []})
    copy = staging / "conda-meta" / record.name
    copy.parent.mkdir()
    copy.write_text(json.dumps(content))
    return rattler.PrefixRecord.from_path(copy)


def _quote_interpreters(folder: Path) -> None:
    """pip starts a script such as torchrun with a shell line that has Python's path unquoted."""
    listing = folder / "info/paths.json"
    for entry in json.loads(listing.read_bytes())["paths"] if listing.exists() else ():
        if entry.get("file_mode") == "binary" or "prefix_placeholder" not in entry:
            continue
        script, placeholder = folder / entry["_path"], re.escape(entry["prefix_placeholder"])
        pattern = rf"\A(#!/bin/sh\n'''exec' )({placeholder}\S*)".encode()
        text, found = re.subn(pattern, rb'\1"\2"', script.read_bytes())
        if found:
            mode = script.stat().st_mode
            script.unlink()  # it may be read-only
            script.write_bytes(text)
            script.chmod(mode)


def run_post_link(packages: Sequence[Package], prefix: Path) -> list[str]:
    """Runs the packages' own scripts, and returns what they want the user to read.

    rattler could run them, but only while linking, when the files are not yet at `prefix`.
    """
    messages = prefix / ".messages.txt"
    try:
        for package in packages:
            script = prefix / f"bin/.{package.name}-post-link.sh"
            if not script.exists():
                continue
            environ = activation.activated(prefix, os.environ) | {
                "PREFIX": str(prefix),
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
        lines = messages.read_text(errors="replace").splitlines() if messages.exists() else []
    finally:
        messages.unlink(missing_ok=True)
    return [line for line in dict.fromkeys(lines) if line.strip()]
