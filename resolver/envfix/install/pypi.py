"""Has uv install wheels, source archives, git requirements and local projects into a folder."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envfix.base.build_keeper import build_keeper
from envfix.base.errors import BadInput, BuildFailed, Unavailable
from envfix.install.cache import archive_of
from envfix.knowledge.ecosystem import Ecosystem
from envfix.lock.model import Lock, PypiPackage
from envfix.network import sites, uv
from envfix.project.build_tools import lend_pip

_NO_TORCH = "torch==0.0.0"


def local_folders(lock: Lock, base: Path) -> dict[str, Path]:
    """Where each of the lock's local projects is. `base` is the lock's folder."""
    return {
        text: (base / re.sub(r"\[[\w, -]*\]$", "", text.removeprefix("-e "))).resolve()
        for text in lock.local
    }


def check_local_projects(lock: Lock, base: Path) -> None:
    for folder in local_folders(lock, base).values():
        if not folder.exists():
            raise BadInput(f"the lock installs the local project {folder}, which does not exist")


def local_addresses(lock: Lock | None, base: Path) -> dict[str, str]:
    folders = local_folders(lock, base) if lock else {}
    return {text: folder.as_uri() for text, folder in folders.items()}


def stage_wheels(wheels: Sequence[PypiPackage], staging: Path, python: Path, scratch: Path) -> None:
    """uv unpacks them in `scratch`, not in its own cache, whose files it would trust unchecked."""
    options = ["--no-index", "--no-config", "--cache-dir", str(scratch), "--link-mode", "hardlink"]
    options += [f"--find-links={archive_of(wheel).parent.as_uri()}" for wheel in wheels]
    lines = [f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}" for wheel in wheels]
    try:
        _install("\n".join(lines), options, staging, python, offline=True)
    except uv.UvError as refusal:
        raise Unavailable("cannot install the lock's wheels", details=refusal.details()) from None


def source_line(package: PypiPackage) -> str:
    if package.is_git:
        return f"{package.name} @ {package.url}"
    return f"{package.name} @ {archive_of(package).as_uri()} --hash=sha256:{package.sha256}"


def stage_source(
    ecosystem: Ecosystem,
    name: str,
    line: str,
    staging: Path,
    python: Path,
    *,
    numpy: str | None,
    offline: bool,
) -> None:
    """Builds one line of a requirements file, in the way that it turns out to need."""
    refusals: list[uv.UvError] = []
    with_pip: dict[str, str] = {}

    def build(options: Sequence[str]) -> uv.UvError | None:
        options = ["--link-mode", "copy", *options]
        try:
            _install(line, options, staging, python, offline=offline, variables=with_pip | mark)
        except uv.UvError as refusal:
            return refusal
        return None

    with tempfile.TemporaryDirectory() as folder, build_keeper() as mark:
        for options in _ways_to_build(ecosystem, refusals, Path(folder), numpy):
            refusal = build(options)
            if refusal and refusal.lacks_module("pip") and not with_pip:
                with_pip.update(lend_pip(Path(folder), str(python), offline=offline))
                refusal = build(options)
            if refusal is None:
                return
            refusals.append(refusal)
    telling = next(
        (each for each in refusals if not _wants_environment(ecosystem, each)), refusals[-1]
    )
    hint = (
        "a package without a wheel needs a compiler, and often CUDA's;"
        " another version may have a wheel"
    )
    failure = BuildFailed(f"building {name} failed", details=telling.details(), hint=hint)
    failure.package = name
    raise failure


def wheel_command(folder: Path, out: Path, python: Path) -> list[str]:
    """With the environment's own torch and build tools."""
    options = ["--wheel", "--force-pep517", "--out-dir", str(out), str(folder)]
    return uv.in_environment(["build"], options, python)


def editable_command(address: str, staging: Path, python: Path) -> list[str]:
    options = ["--prefix", str(staging), "--no-deps", "--verbose", "--editable", address]
    return uv.in_environment(["pip", "install"], options, python)


def stage_built(wheel: Path, origin: Mapping[str, object], staging: Path, python: Path) -> None:
    """`origin` takes the place of the wheel's own address, which is in the cache."""
    options = ["--no-index", "--no-config", "--no-cache"]
    try:
        _install(wheel.as_uri(), options, staging, python, offline=True)
    except uv.UvError as refusal:
        hint = f"remove {wheel.parent}, and it is built again"
        raise Unavailable(
            f"cannot install {wheel.name}", details=refusal.details(), hint=hint
        ) from None
    for note in staging.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        note.write_text(json.dumps(origin))
        record, name = note.with_name("RECORD"), f"{note.parent.name}/{note.name}"
        lines = [line for line in record.read_text().splitlines() if not line.startswith(name)]
        record.write_text("\n".join([*lines, f"{name},,"]) + "\n")


def _ways_to_build(
    ecosystem: Ecosystem, refusals: Sequence[uv.UvError], folder: Path, numpy: str | None
) -> Iterator[list[str]]:
    """Each in turn. `refusals` grows by the failure of the last one."""
    # Left alone, a build would download the newest torch and NumPy, and compile against those.
    limits = [_NO_TORCH, f"numpy=={numpy}"] if numpy else [_NO_TORCH]
    wheels = ["--only-binary", "numpy"] if numpy else []
    yield [*wheels, *uv.build_limits(folder, limits)]
    for tools in ecosystem.older_build_tools:
        if _wants_environment(ecosystem, refusals[-1]):
            break
        yield [*wheels, *uv.build_limits(folder, [*limits, *tools])]
    yield ["--no-build-isolation"]
    if any(refusal.is_held_by(*limits) for refusal in refusals):
        yield []  # it insists on its own, or needs tools that the environment lacks


def _wants_environment(ecosystem: Ecosystem, refusal: uv.UvError) -> bool:
    return refusal.lacks_module(*ecosystem.imported_by_builds) or refusal.is_held_by(_NO_TORCH)


def _install(
    lines: str,
    options: Sequence[str],
    staging: Path,
    python: Path,
    *,
    offline: bool,
    variables: Mapping[str, str] | None = None,
) -> None:
    arguments = ["install", "--python", str(python), "--prefix", str(staging), "--no-deps"]
    arguments += [*options, "-r", "-"]
    uv.run(arguments, sites.Indexes(), offline=offline, stdin=lines, more_variables=variables)
    (staging / ".lock").unlink(missing_ok=True)  # uv's own
