"""Reads a project's files into one Project."""

from collections.abc import Sequence
from pathlib import Path

from envfix.errors import BadInput
from envfix.stack.project import conda_file, pip_file, pyproject_file
from envfix.stack.project.model import Project

MOST_REQUIREMENTS = 2000


def read_project(paths: Sequence[Path], extras: Sequence[str], platform: str) -> Project:
    """A file's ending decides its type, as it does for conda and pip."""
    project = Project()
    if extras and not any(path.suffix.lower() == ".toml" for path in paths):
        raise BadInput("--extra chooses from a pyproject.toml, and none was given with -f")
    for path in paths:
        before = _count_requirements(project)
        if path.suffix.lower() in (".yml", ".yaml"):
            conda_file.read(path, project, platform)
        elif path.suffix.lower() == ".toml":
            pyproject_file.read(path, project, extras, platform)
        else:
            pip_file.read(path, project)
        count = _count_requirements(project)
        if count == before:
            raise BadInput(f"{path} names no package")
        if count > MOST_REQUIREMENTS:
            raise BadInput(f"{path} brings the requirements above {MOST_REQUIREMENTS}, the limit")
    pyproject_file.add_sources_of_locals(project, platform)
    return project


def _count_requirements(project: Project) -> int:
    return len(project.conda) + len(project.pypi) + len(project.local)
