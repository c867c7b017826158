"""Reads a project's files into one Project."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput, UnknownExtra
from envfix.base.text import join_names
from envfix.project import (
    conda_file,
    inferred,
    pip_file,
    pipfile,
    pixi_file,
    poetry_lock,
    pylock_file,
    pyproject_file,
    uv_lock,
)
from envfix.project.model import Extras, Local, Project, ReadOptions
from envfix.project.toml_file import TomlFile

MOST_REQUIREMENTS = 2000
_NOT_READ = {
    "pixi.lock": "its pixi.toml or pyproject.toml",
    "pdm.lock": "its pyproject.toml",
    "pipfile.lock": "its Pipfile, or what `pipenv requirements` writes",
}


def names_packages(path: Path, extras: Sequence[str], options: ReadOptions) -> bool:
    # Both would do, but the history of the one with the list dates the project.
    if path.name == "pyproject.toml" and pyproject_file.leaves_it_to_setup(TomlFile.read(path)):
        return False
    project = Project()
    try:
        _read_file(path, project, Extras(extras), options)
    except conda_file.NotAnEnvironment:
        return False
    conda = [pin for pin in project.conda if not re.match(r"(python|pip)(?![\w-])", pin.text)]
    return bool(conda or project.pypi or project.local)


def read_project(
    paths: Sequence[Path],
    extras: Sequence[str],
    options: ReadOptions,
    local: Sequence[Local] = (),
    inferred_lines: Sequence[tuple[str, str]] = (),
    source: Path = Path(),
) -> Project:
    """`local` are folders and wheels to install beside what the files name.

    The paths in `inferred_lines` are relative to `source`.
    """
    project, chosen = Project(), Extras(extras)
    if extras and not paths:
        raise BadInput("--extra chooses from a project's file, and none was given with -f")
    empty = []
    for path in paths:
        before = _count_requirements(project)
        _read_file(path, project, chosen, options)
        count = _count_requirements(project)
        if count == before and not (options.may_be_empty and path.name == "pyproject.toml"):
            empty.append(path)
        if count > MOST_REQUIREMENTS:
            raise BadInput(f"{path} brings the requirements above {MOST_REQUIREMENTS}, the limit")
    offered = join_names(sorted(chosen.offered), 20)
    if chosen.unknown:
        hint = f"it has {offered}"
        if not offered:
            hint = "it has none; --extra chooses from files such as pyproject.toml and setup.py"
        names = " or ".join(map(str, paths))
        raise UnknownExtra(f"{names} has no extra {chosen.unknown[0]}", hint=hint)
    if empty and offered:
        hint = f"choose among its extras and groups with --extra: {offered}"
        raise BadInput(f"{empty[0]} names no package", hint=hint)
    if empty:
        raise BadInput(f"{empty[0]} names no package")
    folders = {path.parent.resolve() for path in paths if path.name == "pyproject.toml"}
    for each in (*local, *inferred.entries(inferred_lines, source, project)):
        project.local.append(replace(each, is_own=each.path in folders and not each.extras))
    pyproject_file.add_sources_of_locals(project, options.platform)
    return project


def _read_file(path: Path, project: Project, extras: Extras, options: ReadOptions) -> None:
    """A file's name decides its type, as it does for conda and pip."""
    name = path.name.lower()
    if name.endswith((".yml", ".yaml")):
        conda_file.read(path, project, options.platform)
    elif name == "uv.lock":
        uv_lock.read(TomlFile.read(path), project, extras, options)
    elif name == "poetry.lock":
        poetry_lock.read(TomlFile.read(path), project, extras, options)
    elif re.fullmatch(r"pylock\.(.*\.)?toml", name):
        pylock_file.read(TomlFile.read(path), project, extras, options)
    elif name == "pixi.toml":
        pixi_file.read(TomlFile.read(path), project, extras, options.platform)
    elif name == "pipfile":
        pipfile.read(TomlFile.read(path), project, extras)
    elif name in _NOT_READ:
        raise BadInput(f"envfix does not read {path}", hint=f"give {_NOT_READ[name]} with -f")
    elif name.endswith(".toml"):
        pyproject_file.read(path, project, extras, options)
    elif name.endswith(".py") or name == "setup.cfg":
        pyproject_file.read_setup(path, project, extras, options)
    else:
        pip_file.read(path, project)


def _count_requirements(project: Project) -> int:
    return len(project.conda) + len(project.pypi) + len(project.local)
