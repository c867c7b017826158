"""Finds the project that the working folder, or a file, belongs to."""

import itertools
import os
from pathlib import Path

_TOP_OF_A_PROJECT = ("envfix.toml", "pyproject.toml", "env.lock", ".git")


def project_folder() -> Path | None:
    """Relative to the working folder. None if that is in no project.

    A folder above counts only if it has settings, and is this user's, since settings can hold a
    command. A folder with a requirements file or the like is a project by itself.
    """
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any(os.path.lexists(folder / name) for name in _TOP_OF_A_PROJECT):
            break
    else:
        return None
    if folder == here:
        return Path()
    if folder.stat().st_uid != os.getuid() or folder == Path(
        os.path.realpath(os.path.expanduser("~"))
    ):
        return None
    from envfix.project.folder import candidates_in  # slow to import
    from envfix.project.settings import read_settings

    relative = Path(os.path.relpath(folder))
    return relative if read_settings(relative).settings and not candidates_in(Path()) else None


def folder_of_code(file: Path) -> Path | None:
    """The project that a file belongs to. A home folder is none.

    In a repository, that is the nearest folder with a README, and otherwise the file's own.
    """
    folder, too_wide = file.parent.resolve(), (Path.home().resolve(), Path("/"))
    above = list(itertools.takewhile(lambda each: each not in too_wide, (folder, *folder.parents)))
    top = next((each for each in above if os.path.exists(each / ".git")), None)
    if top is None:
        return above[0] if above else None
    return next(each for each in above if each == top or os.path.exists(each / "README.md"))
