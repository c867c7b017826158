"""Reads a project that was written for other channels and another GPU, and records each change."""

from envfix.base.text import plural
from envfix.knowledge.database import Database
from envfix.lock.request import Request
from envfix.lock.solve import hashes
from envfix.lock.solve.requirements import Requirements
from envfix.lock.solve.translation.changes import TranslationNotes
from envfix.lock.solve.translation.conda_specs import CondaSpecs
from envfix.lock.solve.translation.cuda_extensions import without_cuda_extensions
from envfix.lock.solve.translation.indexes import IndexChoices, has_own_index
from envfix.lock.solve.translation.local_projects import local_projects
from envfix.lock.solve.translation.pypi_lines import PypiLines, command_line_pin
from envfix.lock.solve.translation.pypi_names import as_meant
from envfix.packages.accelerator import CPU
from envfix.project.model import Project


def translate(
    db: Database, request: Request, platform: str, *, for_cpu: bool = False
) -> Requirements:
    """`for_cpu` says that the target has no GPU. A project's own cpuonly is seen here."""
    project = request.project or Project()
    changes = TranslationNotes()
    for notice in project.notices:
        changes.tell(notice)

    conda = CondaSpecs(db, changes, request.channels)
    for channel in project.channels:
        conda.add_channel(channel)
    for spec in request.match_specs():
        conda.add_typed(spec)
    conda.add_all(project.conda)

    index_choices = IndexChoices(changes)
    pypi = PypiLines(db, platform, changes, index_choices)
    for spec in request.pypi_specs():
        pypi.add(command_line_pin(db, spec))
    own_index = has_own_index(project)
    for pin in project.pypi:
        if meant := as_meant(db.translations, pin, platform, changes, has_own_index=own_index):
            pypi.add(meant)
    for pin in project.constraints:
        pypi.add_constraint(pin)
    changes.tell_groups()
    indexes = index_choices.of_project(project)

    # Only now is the project's accelerator known, since an index may name it.
    packages = [*conda.packages, *pypi.packages]
    if for_cpu or (request.gpus is None and changes.accelerator == CPU):
        packages = without_cuda_extensions(db.translations, packages, changes)
    changes.tell_groups()

    local = local_projects(project, platform, packages, changes)
    if request.relax and (count := sum(package.has_hashes for package in packages)):
        changes.tell(f"--relax does not move the {plural(count, 'pin')} with hashes")
    return Requirements(
        packages=tuple(packages),
        pip_constraints=tuple(pypi.constraints),
        local=local,
        channels=tuple(conda.channels),
        indexes=indexes,
        accelerator=changes.accelerator,
        hashes=hashes.by_name(pypi.hash_pins),
        changes=tuple(dict.fromkeys(changes.notices)),
        hash_pins=tuple(pypi.hash_pins),
        left_out=tuple(f"{name}: {why}" for name, why in changes.left_out.items()),
        requires_hashes=project.requires_hashes,
    )
