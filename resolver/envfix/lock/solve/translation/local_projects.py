"""Which of the folders and wheels that a project names are to be installed."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.lock.solve import hashes
from envfix.lock.solve.requirements import Requirement
from envfix.lock.solve.translation.changes import TranslationNotes
from envfix.packages.versions import conda_allows_series
from envfix.project import markers
from envfix.project.model import INFERRED, Local, Project


def local_projects(
    project: Project,
    platform: str,
    packages: Sequence[Requirement],
    changes: TranslationNotes,
    *,
    for_cpu: bool,
) -> tuple[Local, ...]:
    """Each once, with all of its extras."""
    found: dict[Path, Local] = {}
    for local in dict.fromkeys(project.local):
        if not _is_wanted(local, platform, packages) or not _is_installable(local, changes):
            continue
        if for_cpu and local.where.startswith(INFERRED) and _builds_only_with_cuda(local):
            changes.leave_out(
                local.path.name, "it is a CUDA extension, and this stack is for the CPU"
            )
            continue
        hashes.check_local(local, project.requires_hashes)
        if earlier := found.get(local.path):
            extras = sorted(set(re.findall(r"[\w.-]+", earlier.extras + local.extras)))
            local = replace(
                earlier,
                editable=earlier.editable or local.editable,
                extras=f"[{','.join(extras)}]" if extras else "",
            )
        found[local.path] = local
    return tuple(found.values())


def _is_wanted(local: Local, platform: str, packages: Sequence[Requirement]) -> bool:
    """A lock lists local projects without markers, so the marker has to be decided here."""
    pythons = markers.pythons_for(local.marker, platform, local.where)
    if pythons in (markers.ALL_PYTHONS, frozenset()):
        return bool(pythons)
    pins = [each.versions for each in packages if each.conda and each.name == "python"]
    possible = {minor for minor in markers.ALL_PYTHONS if conda_allows_series(pins, f"3.{minor}")}
    if possible & pythons and possible - pythons:
        raise BadInput(
            f"{local.where}: whether {local.path.name} is installed depends on the Python",
            hint="choose one with --python",
        )
    return bool(possible & pythons)


def _builds_only_with_cuda(local: Local) -> bool:
    script = local.path / "setup.py"
    text = script.read_text("utf-8", "replace") if os.path.isfile(script) else ""
    has_a_choice = re.search("is_available|FORCE_CUDA|environ|getenv|argv", text)
    return "CUDAExtension" in text and (not has_a_choice or "raise NotImplementedError" in text)


def _is_installable(local: Local, changes: TranslationNotes) -> bool:
    paths = (local.path, local.path / "pyproject.toml", local.path / "setup.py")
    if any(map(os.path.isfile, paths)):
        return True
    name = os.path.relpath(local.path)
    why = "it has no pyproject.toml or setup.py"
    changes.tell(f"{name} is left out: {why}")
    changes.left_out[local.path.name] = why  # a lock holds no path of this machine
    return False
