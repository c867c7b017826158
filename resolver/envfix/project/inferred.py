"""The settings' table `inferred`: what envfix has read from a README and from the code.

Each key is a line for pip, or starts with `conda:`, `pin:` or `-e `. Its value is its origin.
"""

from collections.abc import Iterable
from pathlib import Path

from envfix.packages.names import CONDA_MARK
from envfix.project import requirement
from envfix.project.model import (
    EDITABLE_MARK,
    INFERRED,
    PIN_MARK,
    Local,
    Pin,
    Project,
    without_mark,
)


def entries(lines: Iterable[tuple[str, str]], folder: Path, project: Project) -> list[Local]:
    """Adds the packages to `project`, and returns the folders."""
    folders = []
    for line, origin in lines:
        where = origin if line.startswith(PIN_MARK) else f"{INFERRED}{origin}"
        if line.startswith(CONDA_MARK):
            project.conda.append(Pin(line.removeprefix(CONDA_MARK), where))
            continue
        is_editable = line.startswith(EDITABLE_MARK)
        found = requirement.parse(without_mark(line), folder, where, project, editable=is_editable)
        if isinstance(found, Local):
            folders.append(found)
        else:
            project.pypi.append(found)
    return folders
