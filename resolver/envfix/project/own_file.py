"""The file that `up` takes for the project's, where nobody has named one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.text import join_names
from envfix.packages.stack import normalised
from envfix.project import files, folder
from envfix.project.dependencies import DependencyLists
from envfix.project.folder import candidates_in
from envfix.project.model import ReadOptions
from envfix.project.settings import PYPROJECT, SettingsFile
from envfix.project.toml_file import TomlFile

__all__ = ["OwnFiles", "candidates_in", "find", "in_folder", "pinned_python"]

_LOCKS_OF_A_PYPROJECT = ("uv.lock", "poetry.lock", "pylock.toml")


@dataclass(frozen=True)
class _UvTable:
    package: bool | None = None
    default_groups: Any = ("dev",)  # a list, or "all"


@dataclass(frozen=True)
class OwnFiles:
    paths: tuple[Path, ...]
    notice: str
    extras: tuple[str, ...] = ()
    is_a_package: bool = False  # the project itself is to be installed
    python: str | None = None
    versions_from: Path | None = None  # another tool's lock


def find(settings: SettingsFile, options: ReadOptions, pointed: Sequence[Path]) -> OwnFiles | None:
    """`pointed` are those that its README names. Other projects below it are not looked into."""
    place = settings.path.parent
    pyproject = place / PYPROJECT
    toml = TomlFile.read(pyproject) if pyproject.is_file() else TomlFile(pyproject, "")
    own = (pyproject, f"{pyproject} is taken as the project's file")
    found = None
    if settings.path != pyproject or not toml.table("project"):
        try:
            if told := _pointed(pointed, options):
                return told
            found = folder.find_own_file(
                place, lambda path: files.names_packages(path, (), options)
            )
        except BadInput as error:
            error.hint = f"{error.hint or 'mend that'}, or give --no-project"
            raise
    if found is None and toml.table("project"):
        found = own
    if found is None:
        return None
    if found[0].name in _LOCKS_OF_A_PYPROJECT and DependencyLists.among([pyproject]):
        # So that `add` and `update` can move its versions.
        return replace(_as_its_tools_install(place, *own), versions_from=found[0])
    return _as_its_tools_install(place, *found)


def in_folder(
    place: Path,
    extras: Sequence[str],
    options: ReadOptions,
    pointed: Sequence[Path],
    *,
    has_code: bool,
) -> OwnFiles | None:
    """For `-f FOLDER`, which follows another tool's lock, and may look one folder down."""
    if not extras and (told := _pointed(pointed, options)):
        return told
    found = folder.find_file(
        place,
        lambda path: files.names_packages(path, extras, options),
        wants_extras=bool(extras),
        has_code=has_code,
    )
    return found and _as_its_tools_install(place, *found)


def _pointed(paths: Sequence[Path], options: ReadOptions) -> OwnFiles | None:
    usable = tuple(path for path in paths if files.names_packages(path, (), options))
    taken = "are taken as the project's files" if usable[1:] else "is taken as the project's file"
    return OwnFiles(usable, f"{join_names(map(str, usable))} {taken}") if usable else None


def _as_its_tools_install(place: Path, path: Path, notice: str) -> OwnFiles:
    """`pip install -e .` for setup.py, and `uv sync` for pyproject.toml."""
    pyproject = place / PYPROJECT
    if path not in (pyproject, place / "uv.lock") or not pyproject.is_file():
        is_a_package = path in (place / "setup.py", place / "setup.cfg")
        return OwnFiles((path,), notice, is_a_package=is_a_package)
    toml = TomlFile.read(pyproject)
    uv = toml.record(_UvTable, toml.table("tool", "uv"), "[tool.uv]")
    groups = map(normalised, toml.table("dependency-groups"))
    wanted = uv.default_groups
    is_a_package = bool(toml.table("build-system")) if uv.package is None else uv.package
    return OwnFiles(
        (path,),
        notice,
        extras=tuple(x for x in groups if wanted == "all" or x in map(normalised, wanted)),
        is_a_package=is_a_package and bool(toml.table("project")),
        python=pinned_python(place),
    )


def pinned_python(place: Path) -> str | None:
    """Only the series in .python-version, since conda-forge may lack the patch release."""
    path = place / ".python-version"
    text = read_input(path, "version file") if path.is_file() else ""
    found = re.search(r"^\s*(?:cpython-|python)?(3\.\d+)", text, re.MULTILINE)
    return found[1] if found else None
