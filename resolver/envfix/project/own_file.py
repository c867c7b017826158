"""The file that `up` takes for the project's, where nobody has named one."""

import re
from dataclasses import dataclass
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.packages.stack import normalised
from envfix.project import files, folder
from envfix.project.dependencies import DependencyLists
from envfix.project.folder import candidates_in
from envfix.project.model import ReadOptions
from envfix.project.settings import PYPROJECT, SettingsFile
from envfix.project.toml_file import TomlFile

__all__ = ["OwnFile", "candidates_in", "find", "pinned_python"]

_DEFAULT_GROUP = "dev"  # as in uv
_LOCKS_OF_A_PYPROJECT = ("uv.lock", "poetry.lock", "pylock.toml")


@dataclass(frozen=True)
class OwnFile:
    name: str  # relative to the folder
    notice: str
    extras: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    python: str | None = None
    versions_from: Path | None = None  # another tool's lock


def find(settings: SettingsFile, options: ReadOptions) -> OwnFile | None:
    """Unlike `-f FOLDER`, it looks into no other project below the folder."""
    place = settings.path.parent
    pyproject = place / PYPROJECT
    toml = TomlFile.read(pyproject) if pyproject.is_file() else TomlFile(pyproject, "")
    own = (pyproject, f"{pyproject} is taken as the project's file")
    found = None
    if settings.path != pyproject or not toml.table("project"):
        try:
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
    path, notice = found
    versions_from = None
    if path.name in _LOCKS_OF_A_PYPROJECT and DependencyLists.among([pyproject]):
        versions_from, (path, notice) = path, own  # so that `add` and `update` can move them
    if path != pyproject:
        editable = (".",) if path in (place / "setup.py", place / "setup.cfg") else ()
        return OwnFile(str(path.relative_to(place)), notice, editable=editable)
    has_group = _DEFAULT_GROUP in map(normalised, toml.table("dependency-groups"))
    is_a_package = toml.table("tool", "uv").get("package", bool(toml.table("build-system")))
    return OwnFile(
        PYPROJECT,
        notice,
        extras=(_DEFAULT_GROUP,) if has_group else (),
        editable=(".",) if is_a_package and toml.table("project") else (),
        python=pinned_python(place),
        versions_from=versions_from,
    )


def pinned_python(place: Path) -> str | None:
    """Only the series in .python-version, since conda-forge may lack the patch release."""
    path = place / ".python-version"
    text = read_input(path, "version file") if path.is_file() else ""
    found = re.search(r"^\s*(?:cpython-|python)?(3\.\d+)", text, re.MULTILINE)
    return found[1] if found else None
