"""Turns a request and a project's files into requirements for this target. Notes each change."""

import re
from collections.abc import Iterable
from dataclasses import replace

from envfix.base.errors import Unavailable
from envfix.base.text import plural
from envfix.knowledge.database import Database
from envfix.knowledge.translations import Translations
from envfix.lock.backends.gateway import ChannelGone, ChannelReader
from envfix.lock.merge import key_of
from envfix.lock.model import CONDA_FORGE
from envfix.lock.request import Request
from envfix.lock.solve import hashes
from envfix.lock.solve.requirements import COMMAND_LINE, Requirement, Requirements
from envfix.lock.solve.translation.changes import TranslationNotes
from envfix.lock.solve.translation.conda_specs import CondaSpecs
from envfix.lock.solve.translation.indexes import IndexChoices, has_own_index
from envfix.lock.solve.translation.local_projects import local_projects
from envfix.lock.solve.translation.pypi_lines import PypiLines, command_line_pin
from envfix.lock.solve.translation.pypi_names import as_meant
from envfix.packages.accelerator import CPU
from envfix.packages.stack import normalised
from envfix.project.model import INFERRED, Pin, Project


def translate(
    db: Database, request: Request, platform: str, *, for_cpu: bool = False
) -> Requirements:
    """`for_cpu` says that the target has no GPU. A project's own cpuonly is seen here."""
    project = _without_overruled(request.project or Project(), request)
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
        packages = _without_cuda_extensions(db.translations, packages, changes)
    changes.tell_groups()

    local = local_projects(project, platform, packages, changes, for_cpu=for_cpu)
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


def _without_overruled(project: Project, request: Request) -> Project:
    """What the user has typed takes the place of what was inferred for that package."""
    typed = set(map(key_of, [*request.match_specs(), *request.specs]))

    def staying(pins: list[Pin]) -> list[Pin]:
        return [x for x in pins if not x.where.startswith(INFERRED) or key_of(x.text) not in typed]

    return replace(project, conda=staying(project.conda), pypi=staying(project.pypi))


def without_gone_channels(
    requirements: Requirements, request: Request, platform: str
) -> Requirements:
    """Leaves out a project's channels that no longer exist.

    One that was typed, or given by its address, may be private, and stays.
    """
    by_name = [name for name in requirements.channels if re.fullmatch(r"[\w-]+(/label/\S+)?", name)]
    gone = [
        name
        for name in dict.fromkeys(by_name)
        if name not in (CONDA_FORGE, *request.channels) and _is_gone(name, platform)
    ]
    told = (
        f"the channel {name} is not there, so its packages are sought elsewhere" for name in gone
    )
    return replace(
        requirements,
        channels=tuple(name for name in requirements.channels if name not in gone),
        changes=(*requirements.changes, *told),
    )


def _is_gone(name: str, platform: str) -> bool:
    reader = ChannelReader([name], platform, offline=False)
    try:
        reader.read(
            lambda gateway: gateway.query(reader.channels, reader.subdirs, ["pip"], recursive=False)
        )
    except Unavailable as error:
        return isinstance(error, ChannelGone)
    return False


def _without_cuda_extensions(
    known: Translations, packages: Iterable[Requirement], changes: TranslationNotes
) -> list[Requirement]:
    """For a CPU stack, without the likes of flash-attn. What was typed as an argument stays."""
    kept = []
    for package in packages:
        name = _name(package)
        if name in known.need_cuda_compiler and package.where != COMMAND_LINE:
            changes.leave_out(name, "it is a CUDA extension, and this stack is for the CPU")
        else:
            kept.append(package)
    return kept


def _name(package: Requirement) -> str:
    """A bare address has none, but ends in that of its wheel or, as a rule, of its repository."""
    if package.name:
        return normalised(package.name)
    address = package.text.partition(" ; ")[0].partition("#")[0]
    last = address.rstrip("/").rpartition("/")[2]
    if last.endswith(".whl"):
        return normalised(last.partition("-")[0])
    return normalised(last.partition("@")[0].removesuffix(".git"))
