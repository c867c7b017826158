"""A lock from the solvers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import Unfit
from envfix.base.progress import QUIET, Progress
from envfix.check.fit import driver_findings
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.assemble import NewLock, assemble_lock
from envfix.lock.backends.conda import Index
from envfix.lock.backends.index_pages import FRESH_SECONDS
from envfix.lock.backends.uv import Pypi
from envfix.lock.catalog import match
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import Choice, NoBuild
from envfix.lock.meta import CpuReason, LockMeta
from envfix.lock.previous import PreviousLock, plain_name
from envfix.lock.recorded import with_files
from envfix.lock.request import Request
from envfix.lock.solve.answer import all_explained, find_answer
from envfix.lock.solve.as_of import find_period, has_upload_times
from envfix.lock.solve.attempt import Attempts
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.gone_channels import without_gone_channels
from envfix.lock.solve.hashes import hash_notes
from envfix.lock.solve.keep_commits import git_sources, with_kept_commits
from envfix.lock.solve.named import NamedPackages
from envfix.lock.solve.notes import (
    accelerator_notes,
    asker,
    catalog_notes,
    compiling_notes,
    database_notes,
    left_out_note,
    pypi_notes,
    source_notes,
)
from envfix.lock.solve.requirements import REPAIR, Requirement, Requirements, local_text
from envfix.lock.solve.translate import translate
from envfix.lock.target import Target, reduce_target
from envfix.packages.accelerator import CPU, Unsupported
from envfix.packages.stack import Package, Stack
from envfix.project.build_backend import announce_builds

_OLDEST_GLIBC = "2.17"
_NO_UPLOAD_TIMES = "No upload times could be read, so PyPI's packages are solved as of today."


def make_lock(
    db: Database,
    request: Request,
    hosts: Sequence[Host],
    *,
    offline: bool = False,
    failed: Sequence[Package] = (),
    base: Path = Path(),
    progress: Progress = QUIET,
    catalog: Sequence[Entry] = (),
    explain: bool = True,
    kept: PreviousLock | None = None,
    earlier: Stack | None = None,
    latest: bool = False,
) -> NewLock:
    """Solves the request, without the `failed` packages and close to the best entry of `catalog`.

    `base` is the folder that the lock will be in. `explain` spends further solves on finding the
    true reason for each rejected build. With `kept`, it stays close to that lock instead.
    `earlier` is the stack that it replaces, kept or not.
    """
    requirements = translate(db, request, hosts[0].platform, for_cpu=_is_for_cpu(request, hosts))
    if request.relax and not offline:
        requirements = without_gone_channels(requirements, request, hosts[0].platform)
    for change in requirements.changes:
        progress.notice(f"Translated: {change}")
    is_cpu_project = request.gpus is None and requirements.accelerator == CPU
    target = reduce_target(db, hosts, 0 if is_cpu_project else request.gpus)
    _refuse_hopeless(db, request, requirements, target)

    pip_lines = (package.text for package in requirements.packages if not package.conda)
    announce_builds(requirements.local, pip_lines, progress)
    sources = git_sources(requirements)
    if kept:
        requirements = with_kept_commits(requirements, kept, request.as_text())
    named = tuple(package.name for package in requirements.packages)
    requirements = _with_repairs(requirements, request)
    glibc = target.oldest("glibc") or _OLDEST_GLIBC
    context = SolveContext(
        db=db,
        index=Index(target.platform, requirements.channels, offline=offline, progress=progress),
        pypi=Pypi(
            target.platform,
            glibc,
            requirements.indexes,
            offline=offline,
            hashes=requirements.hashes,
        ),
        request=request,
        target=target,
        failed=tuple(failed),
        kept=kept,
        latest=latest,
        progress=progress,
    )
    context, lacks_times = _dated(context, requirements)
    near = None
    if not kept and not context.as_of:
        near = _nearest_entry(db, catalog, request, requirements, target)
    if near:
        context = replace(context, near=near.stack, near_is_the_sites=not near.is_bundled)
    attempts = Attempts(context)
    answer = find_answer(context, attempts, requirements, explain=explain)
    named_packages = NamedPackages(
        context, requirements, kept.stack if kept else earlier or Stack()
    )
    if kept:
        answer = named_packages.brought_forward(answer)
    choice = answer.choice
    notes = [
        *map(left_out_note, attempts.left_out),
        *answer.notes,
        *accelerator_notes(context, answer),
        *source_notes(context, answer),
        *database_notes(context, choice),
        *hash_notes(answer.requirements, choice.solution),
        *pypi_notes(requirements, choice),
        *compiling_notes(db, choice),
        *catalog_notes(near, choice),
    ]
    if lacks_times and choice.solution.pypi:
        notes.append(_NO_UPLOAD_TIMES)
    if explain:
        rejections = all_explained(context, answer.requirements, choice.rejections)
        choice = replace(choice, rejections=rejections)
    origin = LockMeta(
        cpu_reason=CpuReason.PROJECT
        if requirements.accelerator == CPU and not target.gpus
        else None,
        failed_burn_in=", ".join(map(str, failed)),
        local=tuple(local_text(local, base) for local in requirements.local),
        compiled=_compiled(requirements, choice),
        compiled_for=choice.solution.compiling.architectures,
        notes=tuple(notes),
        named=(*named, *_renamed(answer.requirements, requirements)),
        as_of=context.as_of.isoformat() if context.as_of else None,
        left_out=_left_out(requirements, attempts, choice),
        git_sources=sources,
    )
    if near and near.is_solved_by(choice.solution):
        origin = replace(origin, catalog=near.name, verified=near.verified)
    origin = with_files(origin, request, base)
    locked = assemble_lock(
        db,
        request,
        target,
        choice,
        context.index.channels,
        origin,
        named_packages.downgrades(answer),
    )
    return replace(locked, lock=kept.carried_into(locked.lock)) if kept else locked


def _compiled(requirements: Requirements, choice: Choice) -> tuple[str, ...]:
    """A lock holds no path of this machine, so a local project goes by its key in the header."""
    numbered = enumerate(requirements.local, 1)
    keys = {local.path.as_uri(): f"local-{number}" for number, local in numbered}
    return tuple(keys.get(name, name) for name in choice.solution.compiling.on_installing)


def _is_for_cpu(request: Request, hosts: Sequence[Host]) -> bool:
    if request.gpus is None:
        return not any(host.gpus for host in hosts)
    return request.gpus == 0


def _with_repairs(requirements: Requirements, request: Request) -> Requirements:
    """With the packages that failed imports have shown to be missing."""
    added = []
    for repair in request.repairs:
        if repair.action != "limit":
            text, is_conda = repair.name + repair.versions, repair.is_conda
            added.append(Requirement(repair.name, text, is_conda, REPAIR, repair.versions))
    return requirements.with_packages([*requirements.packages, *added])


def _dated(context: SolveContext, requirements: Requirements) -> tuple[SolveContext, bool]:
    """The context with its date, and whether PyPI's packages cannot be solved for one."""
    period = find_period(context, requirements)
    if period.notice:
        context.progress.notice(period.notice)
    if period.day:  # what was published in the last minutes does not matter then
        context.index.accept_recent(FRESH_SECONDS)
    lacks_times = period.is_unknown
    if period.day:
        lacks_times = not has_upload_times(context, requirements)
    if not lacks_times:
        context.pypi.as_of = period.day
    return replace(context, as_of=period.day), lacks_times


def _renamed(answered: Requirements, asked: Requirements) -> list[str]:
    """The names on PyPI of the conda packages that are taken from there."""
    before = {package.name for package in asked.packages}
    return [each.name for each in answered.packages if not each.conda and each.name not in before]


def _left_out(requirements: Requirements, attempts: Attempts, choice: Choice) -> tuple[str, ...]:
    present = {plain_name(package.name) for package in choice.solution.stack.packages}
    return (
        *(each for each in requirements.left_out if each.partition(":")[0] not in present),
        *(f"{each.name}: it imports torch to build" for each in attempts.left_out),
    )


def _refuse_hopeless(
    db: Database, request: Request, requirements: Requirements, target: Target
) -> None:
    """Raises for what no solve can mend."""
    for name in request.allow:
        db.advisory(name)
    # Where there is no NVIDIA GPU, this project's user probably has another maker's.
    if (
        isinstance(requirements.accelerator, Unsupported)
        and request.gpus is None
        and not target.gpus
    ):
        raise Unfit(
            f"the {asker(request)} asks for torch with {requirements.accelerator},"
            " and envfix is for NVIDIA only",
            hint="--gpus 0 gives a CPU stack in its place, and --gpus N one for NVIDIA GPUs",
        )
    for part in target.parts():
        if findings := driver_findings(db, part.hosts[0]):
            hint = "ask for another driver, or lock for other nodes with --host"
            raise NoBuild(f"no PyTorch build runs on {part.name}", findings[0].evidence, hint)


def _nearest_entry(
    db: Database,
    catalog: Sequence[Entry],
    request: Request,
    requirements: Requirements,
    target: Target,
) -> Entry | None:
    if request.torch_from == "wheels":
        return None
    specs = [
        package.for_conda()
        for package in requirements.packages
        if package.conda or package.name in db.torch_family
    ]
    fit = match.nearest(db, match.judged(db, catalog, target, request.allow), target, specs)
    return fit.entry if fit else None
