"""Finds the file in a project's folder that a person would install from."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.text import join_names

_ENVIRONMENT = r"(conda[-_.]?)?env(ironments?)?|conda"
_REQUIREMENTS = r"(pip[-_]?)?(requirements?|reqs?)"
# The best first. A lock says more than the file that it was made from, and conda's file more than
# pip's, because it names the Python too.
_RANKS = (
    r"environment\.ya?ml",
    rf"({_ENVIRONMENT})\.ya?ml",
    r"pixi\.toml",
    r"uv\.lock",
    r"pylock\.toml",
    r"poetry\.lock",
    r"requirements\.txt",
    rf"{_REQUIREMENTS}\.(txt|in|pip)",
    r"pipfile",
    r"pyproject\.toml",
    r"setup\.py",
    r"setup\.cfg",
    r"requirements/(requirements|base|main|core|common|default|runtime|prod)\.(txt|in)",
    rf"([^/]*[-_.])?({_ENVIRONMENT})([-_.][^/]*)?\.ya?ml|pylock\.[^/.]+\.toml"
    rf"|([^/]*[-_.])?{_REQUIREMENTS}([-_.][^/]*)?\.txt|requirements/[^/]*\.txt"
    r"|(conda|envs?|environments?)/[^/]*\.ya?ml",
)
# Files and folders for the project's tools, or for other systems.
_ASIDE = re.compile(
    r"(^|[-_./])(dev|develop|docs?|tests?|testing|lint|ci|build|optional|examples?|demo"
    r"|third_?party|mac|macos|osx|win|windows|rocm)([-_./]|$)"
)
_MOST_FOLDERS = 200


def find_file(
    folder: Path,
    names_packages: Callable[[Path], bool],
    *,
    wants_extras: bool,
    has_code: bool = False,
) -> tuple[Path, str] | None:
    """The file, and a notice of the choice. Files are tried in turn, since setup.py has to run.

    A folder that `has_code` to start needs none, and the projects below it are not its own.
    """
    ranked = _ranked(folder)
    if wants_extras:  # the lists of conda and pip have none
        ranked.sort(
            key=lambda rank: rank[0].suffix.lower() not in (".toml", ".lock", ".py", ".cfg")
        )
    empty: list[Path] = []
    below = [] if has_code else _ranked_below(folder)
    found = _first_usable(folder, ranked, below, names_packages, empty)
    if found or has_code:
        return found
    seen = [path for rank in [*ranked, *_ranked_below(folder)] for path in rank]
    if aside := [path for path in dict.fromkeys(seen) if path not in empty]:
        raise _undecided(folder, aside)
    raise BadInput(
        f"{folder} has no file that lists a project's packages",
        details=[f"no package is named in {_names(empty, folder)}"] if empty else [],
        hint="give the file with -f, or name the packages on the command line",
    )


def find_own_file(folder: Path, names_packages: Callable[[Path], bool]) -> tuple[Path, str] | None:
    """The same without the projects in its folders. None if it has no such file."""
    return _first_usable(folder, _ranked(folder), [], names_packages, [])


def candidates_in(folder: Path) -> list[Path]:
    """The files that may be the project's, by their names alone."""
    return [path for rank in _ranked(folder) for path in rank]


def is_aside(name: str) -> bool:
    return _ASIDE.search(name.lower()) is not None


def _first_usable(
    folder: Path,
    ranked: list[list[Path]],
    below: list[list[Path]],
    names_packages: Callable[[Path], bool],
    empty: list[Path],
) -> tuple[Path, str] | None:
    """Adds to `empty` the files that name no package."""
    seen = candidates_in(folder)
    for rank in [*ranked, *below]:
        seen += [path for path in rank if path not in seen]
        main = [path for path in rank if not is_aside(_name(path, folder))]
        usable = [path for path in main if names_packages(path)]
        empty += [path for path in main if path not in usable]
        if len(usable) > 1:
            raise _undecided(folder, usable)
        if usable:
            notice = f"{usable[0]} is taken as the project's file"
            if empty:
                notice += f"; no package is named in {_names(empty, folder)}"
            if others := [path for path in seen if path not in (*usable, *empty)]:
                notice += f"; -f can also take {_names(others, folder)}"
            return usable[0], notice
    return None


def _ranked(folder: Path) -> list[list[Path]]:
    """The folder's project files, in groups of equal standing."""
    files = _entries(folder)
    for inner in list(files):
        if _is_searched_with_parent(inner):
            files += _entries(inner)
    ranks: list[list[Path]] = [[] for _ in _RANKS]
    for path in filter(os.path.isfile, files):
        for rank, pattern in zip(ranks, _RANKS, strict=True):
            if re.fullmatch(pattern, _name(path, folder).lower()):
                rank.append(path)
                break
    return [rank for rank in ranks if rank]


def _ranked_below(folder: Path) -> list[list[Path]]:
    """The best files of each folder in it, all of equal standing."""
    inner = [path for path in _entries(folder) if os.path.isdir(path)]
    found = [ranked for path in inner[:_MOST_FOLDERS] if (ranked := _ranked(path))]
    if len(found) == 1:
        return found[0]
    return [[path for ranked in found for path in ranked[0]]]


def _is_searched_with_parent(folder: Path) -> bool:
    return re.fullmatch("requirements|conda|envs?|environments?", folder.name.lower()) is not None


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def _undecided(folder: Path, paths: list[Path]) -> BadInput:
    return BadInput(
        f"cannot tell which file in {folder} lists the project's packages",
        details=[f"it has {_names(paths, folder, 20)}"],
        hint=f"choose one or several, as in -f {paths[0]}",
    )


def _name(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder))


def _names(paths: list[Path], folder: Path, most: int = 6) -> str:
    return join_names([_name(path, folder) for path in paths], most)
