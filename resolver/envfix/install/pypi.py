"""Installs a lock's PyPI packages, git requirements and local projects with uv."""

import re
from collections.abc import Sequence
from pathlib import Path

from envfix import sites, uv
from envfix.errors import BadInput, Unavailable
from envfix.install.cache import CachedFile
from envfix.lock.model import Lock
from envfix.progress import Progress
from envfix.text import plural


def local_projects(lock: Lock, base: Path) -> list[str]:
    """As lines of a requirements file. `base` is the lock's folder."""
    lines = []
    for text in lock.local:
        editable, place = (
            text.startswith("-e "),
            re.sub(r"\[[\w, -]*\]$", "", text.removeprefix("-e ")),
        )
        if not (base / place).exists():
            raise BadInput(
                f"the lock installs the local project {base / place}, which does not exist"
            )
        address = (base / place).resolve().as_uri()
        lines.append(f"-e {address}" if editable else address)
    return lines


def install_pypi(
    lock: Lock,
    entries: Sequence[CachedFile],
    local: Sequence[str],
    prefix: Path,
    progress: Progress,
    *,
    offline: bool,
) -> None:
    """Wheels first, so that what has to be built finds torch in place."""

    def install(title: str, lines: Sequence[str]) -> None:
        arguments = [
            "install",
            "--python",
            str(prefix / "bin/python"),
            "--no-deps",
            "--compile-bytecode",
            "-r",
            "-",
        ]
        with progress.step(title):
            try:
                try:
                    uv.run(arguments, sites.Indexes(), offline=offline, stdin="\n".join(lines))
                except uv.Refusal as refusal:
                    if not uv.wants_torch(refusal):
                        raise
                    uv.run(
                        [*arguments, "--no-build-isolation"],
                        sites.Indexes(),
                        offline=offline,
                        stdin="\n".join(lines),
                    )
            except uv.Refusal as refusal:
                details = [str(refusal)[:200], f"... {str(refusal).partition(' hint: ')[0][-400:]}"]
                hint = (
                    "a package without a wheel needs a compiler, and often CUDA's;"
                    " another version may have a wheel"
                )
                raise Unavailable(f"{title.lower()} failed", details=details, hint=hint) from None

    files = {entry.locked.name: entry.file for entry in entries}
    if wheels := [
        f"{name} @ {file.as_uri()}" for name, file in files.items() if file.suffix == ".whl"
    ]:
        install(f"Installing {plural(len(wheels), 'wheel')}", wheels)
    for package in lock.pypi:
        if package.name not in files or files[package.name].suffix != ".whl":
            url = files[package.name].as_uri() if package.name in files else package.url
            install(f"Building {package.name}", [f"{package.name} @ {url}"])
    for text, line in zip(lock.local, local, strict=True):
        install(f"Installing {text}", [line])
