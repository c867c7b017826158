"""The rows that pip, uv, conda and mamba print, one for each package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import PYPI, Package, channel_name, normalised
from envfix.pasted.lines import PastedLine

# `CUDA 12.1` and `cuDNN: 8.9` are about the system, whose libraries torch does not load.
SYSTEM_PARTS = ("python", "cuda", "cudnn", "nccl", "driver", "nvidia-smi")

_NAME = r"(?P<name>[a-z0-9_][a-z0-9_.-]*)"
_VERSION = r"(?P<version>[0-9][a-z0-9_.+!]*)"
_CHANNEL = r"(?:(?P<channel>[\w./:-]+)::)?"
_SECTION = re.compile(r"\[(pip|conda)3?\] *")
_PIN = re.compile(rf"{_NAME}(?:\[[\w,-]*\])? ?===? ?{_VERSION}(?:\s*[;#\\(].*)?$")
_EXPORTED = re.compile(rf"{_CHANNEL}{_NAME}==?{_VERSION}(?:=(?P<build>[\w.+]+))?(?:\s*#.*)?$")
_WHEEL = re.compile(rf"{_NAME} @ \S*/[\w.]+-{_VERSION}-[\w.-]+\.whl")
_SATISFIED = re.compile(rf"requirement already satisfied: {_NAME}.* \({_VERSION}\)$")
_LEFT_BEHIND = re.compile(rf"{_NAME} {_VERSION} (?:requires|has requirement) .*, but you")
_IN_TREE = re.compile(rf"{_NAME} \[required: .*, installed: {_VERSION}\]")
_PINNED_FORMS = (_PIN, _SATISFIED, _IN_TREE)
_PIP_ROW = re.compile(rf"{_NAME}\s+\(?{_VERSION}\)?(?:\s+(?:/|[a-z]:\\).*)?$")
# The further columns of `pip list --outdated`, and the build tag that some wheels of torch have.
_PIP_COLUMNS = re.compile(r"\s+[0-9]\S*\s+(?:wheel|sdist)$|^(torch\s+\S+)\s+[0-9]{1,2}$")
_CONDA_ROW = re.compile(
    rf"{_NAME}\s+{_VERSION}\s+(?P<build>[\w.+]+|<pip>)(?:\s+(?P<channel>\S+))?$"
)
_BUILD = re.compile("[0-9]|<pip>|^(main|mkl|cpu|cuda)$")
_SHOWN = re.compile(rf"name: +{_NAME}\nversion: +{_VERSION}$")
_INSTALLED = re.compile(rf"{_NAME}-{_VERSION}")
_WHEEL_FILE = re.compile(
    rf"(?<![\w.+-])(?P<name>[a-z][\w.]*)-{_VERSION}-[\w.-]+\.whl(?!\.metadata)"
)
_NOT_INSTALLED = re.compile(r"error|guessing|not found|not a supported|uninstall")
_JSON_ROW = re.compile(r'\{\s*"name": ?"([\w.-]+)",\s*"version": ?"([\w.+!]+)"[^{}]*\}')
_UV_SUMMARY = re.compile(r"^[^\w\n]*(?:un)?installed [0-9]+ packages? in ", re.M)
_CHANGE = re.compile(r"^[ >]*([-+]) ?([\w.-]+)==.*", re.M)


@dataclass(frozen=True)
class PackageRow:
    package: Package
    echo: bool = False  # seen by pip, which also lists what conda installed
    sure: bool = True  # False for two words that prose could hold too
    section: str | None = None  # "pip" or "conda", in the output of collect_env


def as_pins(text: str) -> str:
    """Turns pip's JSON into pins, and drops those that uv or a diff shows as removed.

    `text` is in lower case, and still has its margins.
    """
    added = {name for sign, name in _CHANGE.findall(text) if sign == "+"}
    is_from_uv = bool(_UV_SUMMARY.search(text))

    def kept(change: re.Match[str]) -> str:
        sign, name = change.groups()
        if sign == "+":
            return change[0].replace("+", " ", 1)
        # Without either sign, the dash is a bullet.
        return "" if is_from_uv or name in added else change[0]

    return _JSON_ROW.sub(r"\n\1==\2\n", _CHANGE.sub(kept, text))


def tagged_wheels_in(lines: Sequence[PastedLine]) -> list[Package]:
    """Files whose names say what they were built for. Of one package's, the last was tried last."""
    wheels = {}
    for line in lines:
        if ".whl" not in line.text or _NOT_INSTALLED.search(line.text):
            continue
        for found in _WHEEL_FILE.finditer(unquote(line.text)):
            wheel = _pip_package(found)
            wheels[wheel.name] = wheel
    return [wheel for wheel in wheels.values() if "+" in wheel.version]


def left_behind_in(lines: Sequence[PastedLine]) -> list[Package]:
    """The packages whose requirements, as pip complains, an install has broken."""
    packages = (_pip_package(found) for line in lines if (found := _LEFT_BEHIND.match(line.text)))
    return list({package.name: package for package in packages}.values())


def rows_in(lines: Sequence[PastedLine]) -> Iterator[PackageRow]:
    """`lines` are in lower case."""
    previous = ""
    for line, parent in _with_parents(lines):
        text, section = line.text, None
        if tag := _SECTION.match(text):
            text, section = text[tag.end() :], tag[1]
        if shown := _SHOWN.match(f"{previous}\n{text}"):
            yield PackageRow(_pip_package(shown), echo=True)
        elif text.startswith("successfully installed "):
            for word in text.split():
                if installed := _INSTALLED.fullmatch(word):
                    yield PackageRow(_pip_package(installed))
        elif row := _row(text, parent, section):
            # collect_env prints versions in full, so this one was cut with the end of the text.
            is_cut = section and line is lines[-1] and row.package.version.count(".") < 2
            if not is_cut:
                yield row
        previous = text


def _with_parents(lines: Sequence[PastedLine]) -> Iterator[tuple[PastedLine, str | None]]:
    """Each line, with the key of an environment file that it stands under."""
    keys: list[PastedLine] = []
    for line in lines:
        while keys and line.margin <= keys[-1].margin:
            keys.pop()
        yield line, keys[-1].text if keys else None
        if line.text in ("dependencies:", "pip:"):
            keys.append(line)


def _row(text: str, parent: str | None, section: str | None) -> PackageRow | None:
    from_conda = parent == "dependencies:"
    matches = (form.match(text) for form in _PINNED_FORMS)
    pinned = next(filter(None, matches), None) or _WHEEL.match(unquote(text))
    if pinned and not from_conda:
        if _is_a_package_of_pip(pinned):
            return PackageRow(_pip_package(pinned), echo=parent != "pip:", section=section)
    elif found := _EXPORTED.match(text):
        return PackageRow(
            _conda_package(found), sure=from_conda or bool(found["build"]), section=section
        )
    elif found := _PIP_ROW.match(_PIP_COLUMNS.sub(r"\1", text)):
        if _is_a_package_of_pip(found):
            return PackageRow(_pip_package(found), echo=True, sure=False, section=section)
    elif (found := _CONDA_ROW.match(text)) and _BUILD.search(found["build"]):
        return PackageRow(_conda_package(found), sure="_" in found["build"], section=section)
    return None


def _is_a_package_of_pip(found: re.Match[str]) -> bool:
    """pip knows no `pytorch`: somebody typed that."""
    return found["name"] not in (*SYSTEM_PARTS, CONDA_TORCH)


def _pip_package(found: re.Match[str]) -> Package:
    return Package(normalised(found["name"]), found["version"], origin=PYPI)


def _conda_package(found: re.Match[str]) -> Package:
    name, build, channel = found["name"], found["build"], found["channel"]
    if build in ("pypi_0", "<pip>"):
        return _pip_package(found)
    origin = channel_name(f"{channel.removesuffix('/linux-64')}/subdir/file") if channel else None
    return Package(name, found["version"], build, origin)
