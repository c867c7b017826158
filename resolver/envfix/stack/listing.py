"""Packages in pasted text: conda list, conda env export, pip freeze, pip list, collect_env."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

from envfix.long_lines import without_long_lines
from envfix.stack.accelerator import CPU, ROCM, XPU, Cuda, accelerator_of, as_text
from envfix.stack.model import PYPI, Package, Stack, channel_name, normalised

_NAME = r"(?P<name>[a-z0-9_][a-z0-9_.-]*)"
_VERSION = r"(?P<version>[0-9][a-z0-9_.+!]*)"
_CHANNEL = r"(?:(?P<channel>[\w./:-]+)::)?"
_PIN = re.compile(rf"{_NAME}(?:\[[\w,-]*\])? ?===? ?{_VERSION}(?:\s*[;#\\].*)?$")
_EXPORTED = re.compile(rf"{_CHANNEL}{_NAME}==?{_VERSION}(?:=(?P<build>[\w.+]+))?(?:\s*#.*)?$")
_WHEEL = re.compile(rf"{_NAME} @ \S*/[\w.]+-{_VERSION}-[\w.-]+\.whl")
_ROW = re.compile(
    rf"{_NAME}\s+{_VERSION}(?:\s+(?P<build>[\w.+]+|<pip>)(?:\s+(?P<channel>\S+))?|\s+/.*)?$"
)
_TABLE_HEAD = re.compile(r"(#\s*)?(name|package)\s+version\b|# packages in environment")
_PYTHON = re.compile(r"\bpython(?: version:)? (3\.[0-9]+\.[0-9]+)\b(?:$| \(| \|)", re.MULTILINE)
_BUILT_BY_CONDA = re.compile(r" @ file://\S*(conda|feedstock_root|/croot/|/tmp/build/)")
_TORCH_NAMES = ("torch", "pytorch")
_OTHER_GPUS = {
    ROCM: re.compile(
        r"rocm used to build pytorch: *[0-9]|pytorch version: *\S+\+rocm|triton[-_]rocm\b"
    ),
    XPU: re.compile(
        r"xpu used to build pytorch: *[0-9]|pytorch version: *\S+\+xpu|triton[-_]xpu\b"
    ),
}


@dataclass(frozen=True)
class _Entry:
    package: Package
    echo: bool = False  # seen by pip, which also lists what conda installed
    sure: bool = True  # False for two words that prose could hold too


def parse_listing(text: str) -> Stack | None:
    """None if the text lists no packages at all."""
    text = without_long_lines(text).lower().replace("\r", "")
    entries = list(_entries(text))
    has_table = any(_TABLE_HEAD.match(line.strip()) for line in text.splitlines())
    if not has_table and not any(entry.package.name in _TORCH_NAMES for entry in entries):
        entries = [entry for entry in entries if entry.sure]
    conda = [entry.package for entry in entries if entry.package.origin != PYPI]
    conda_releases = {(normalised(package.name), package.version) for package in conda}
    pip = [
        entry.package
        for entry in entries
        if entry.package.origin == PYPI and not _repeats(entry, conda_releases)
    ]
    if _BUILT_BY_CONDA.search(text) and not any(
        package.name.startswith("nvidia-") for package in pip
    ):
        # In a conda environment, a plain torch==X says nothing of where it came from.
        pip = [
            replace(package, origin=None) if _is_plain_torch(package) else package
            for package in pip
        ]
    packages = list(
        {
            (package.name, package.version, package.origin): package for package in conda + pip
        }.values()
    )
    if not any(package.name == "python" for package in packages) and (
        python := _PYTHON.search(text)
    ):
        packages.append(Package("python", python[1]))
    packages = _with_other_gpus(text, _with_report_of_torch(text, packages))
    return Stack(tuple(packages)) if packages else None


def hides_torch(text: str) -> bool:
    """pip freeze shows a package of conda's by the folder it was built in, without a version."""
    text = without_long_lines(text).lower()
    lines = re.findall(r"^(?:[^\S\n]|>)*torch @ .*", text, re.MULTILINE)
    return any(_BUILT_BY_CONDA.search(line) and ".whl" not in line for line in lines)


def _entries(text: str) -> Iterator[_Entry]:
    in_dependencies = in_pip = False
    pip_indent = 0
    for raw in text.splitlines():
        line = re.sub(r"^[\s>]*(\[(pip3?|conda)\]|-(?= ))?\s*", "", raw).rstrip()
        indent = len(raw) - len(raw.lstrip())
        is_item = raw.lstrip().startswith("- ")
        if line in ("dependencies:", "pip:"):
            in_dependencies, in_pip, pip_indent = True, line == "pip:", indent
        elif in_pip and is_item and indent <= pip_indent and "==" not in line:
            in_pip = False
        from_conda = in_dependencies and is_item and not in_pip
        if not from_conda and (found := _PIN.match(line) or _WHEEL.match(unquote(line))):
            yield _Entry(
                Package(normalised(found["name"]), found["version"], origin=PYPI), echo=not in_pip
            )
        elif found := _EXPORTED.match(line):
            yield _Entry(_conda_package(found), sure=from_conda or bool(found["build"]))
        elif found := _ROW.match(line):
            if found["build"] and re.search("[0-9]|<pip>|^(main|mkl|cpu|cuda)$", found["build"]):
                yield _Entry(_conda_package(found), sure="_" in found["build"])
            elif not found["build"] and found["name"] not in ("python", "cuda"):
                yield _Entry(
                    Package(normalised(found["name"]), found["version"], origin=PYPI),
                    echo=True,
                    sure=False,
                )


def _conda_package(found: re.Match[str]) -> Package:
    name, build, channel = found["name"], found["build"], found["channel"]
    if build in ("pypi_0", "<pip>"):
        return Package(normalised(name), found["version"], origin=PYPI)
    origin = channel_name(f"{channel.removesuffix('/linux-64')}/subdir/file") if channel else None
    return Package(name, found["version"], build, origin)


def _repeats(entry: _Entry, conda_releases: set[tuple[str, str]]) -> bool:
    name = {"torch": "pytorch"}.get(entry.package.name, entry.package.name)
    release = re.sub(r"(\.post[0-9]+|a0.*)$", "", entry.package.version)
    return entry.echo and (name, release) in conda_releases


def _is_plain_torch(package: Package) -> bool:
    return package.name.startswith("torch") and "+" not in package.version


def _with_report_of_torch(text: str, packages: list[Package]) -> list[Package]:
    """collect_env asks the torch that is really imported, which outranks what names suggest."""
    reported = re.search(rf"pytorch version: *{_VERSION}", text)
    if not reported:
        return packages
    number, cuda = reported["version"], _reported_cuda(text)
    release = re.match(r"[0-9.]*[0-9]", number)
    same = {
        package
        for package in packages
        if package.name in _TORCH_NAMES and release and package.version.startswith(release[0])
    }
    if not same:
        origin = PYPI if "+c" in number else None
        return [Package("torch", number, origin=origin, cuda=cuda), *packages]
    return [replace(package, cuda=cuda) if package in same else package for package in packages]


def _reported_cuda(text: str) -> str | None:
    built = re.search(r"cuda used to build pytorch: *(.*)", text)
    if not built:
        return None
    if number := re.match(r"[0-9]+\.[0-9]+", built[1]):
        return number[0]
    return as_text(CPU) if built[1].startswith(("none", "could not collect")) else None


def _with_other_gpus(text: str, packages: list[Package]) -> list[Package]:
    """Marks a torch for another maker's GPUs, where something else than its version shows it."""
    for accelerator, sign in _OTHER_GPUS.items():
        if sign.search(text):
            return [
                replace(package, other_gpus=accelerator.name)
                if _may_be_any_torch(package)
                else package
                for package in packages
            ]
    return packages


def _may_be_any_torch(package: Package) -> bool:
    return package.name in _TORCH_NAMES and not isinstance(accelerator_of(package), Cuda)
