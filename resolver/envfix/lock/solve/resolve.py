"""A lock from the solvers. `make_lock` is the list of steps; the other modules each serve one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import Unfit
from envfix.base.progress import QUIET, Progress
from envfix.check.fit import driver_findings
from envfix.check.target import Target, reduce_target
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.assemble import NewLock, assemble_lock
from envfix.lock.backends.conda import Index
from envfix.lock.backends.uv import Pypi
from envfix.lock.catalog import match
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import Choice, NoBuild
from envfix.lock.meta import CpuReason, LockMeta
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import with_files
from envfix.lock.request import Request
from envfix.lock.solve.as_of import dated
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.downgrades import NamedPackages
from envfix.lock.solve.explain import all_explained
from envfix.lock.solve.inferred import answer_with_inferred
from envfix.lock.solve.keeping import git_sources, with_kept_commits
from envfix.lock.solve.notes import asker, notes_on
from envfix.lock.solve.requirements import REPAIR, Requirement, Requirements, local_text
from envfix.lock.solve.search import Attempts
from envfix.lock.solve.translation import translate, without_gone_channels
from envfix.packages.accelerator import CPU, Unsupported
from envfix.packages.names import plain_name
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import OLDEST_GLIBC
from envfix.project.build_backend import announce_builds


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
    # 1. What is wanted, in the solvers' terms, and for which machines.
    is_told = bool(kept and request.project and kept.had_pins(request))
    if kept and bool(kept.lock.meta.cpu_reason) != _is_for_cpu(request, hosts):
        is_told = False  # a project is translated in another way for GPUs
    asked = _translated(db, request, hosts, QUIET if is_told else progress, offline=offline)
    is_cpu_project = request.gpus is None and asked.accelerator == CPU
    target = reduce_target(db, hosts, 0 if is_cpu_project else request.gpus)
    _refuse_hopeless(db, request, asked, target)
    announce_builds(asked.local, (each.text for each in asked.packages if not each.conda), progress)
    requirements = with_kept_commits(asked, kept, request.as_text()) if kept else asked
    requirements = _with_repairs(requirements, request)

    # 2. The two solvers, and what they stay close to: the earlier lock, a day, or the catalog.
    index = Index(target.platform, asked.channels, offline=offline, progress=progress)
    glibc = target.oldest("glibc") or OLDEST_GLIBC
    pypi = Pypi(
        db.ecosystem, target.platform, glibc, asked.indexes, offline=offline, hashes=asked.hashes
    )
    context = SolveContext(
        db, index, pypi, request, target, tuple(failed), kept=kept, latest=latest, progress=progress
    )
    context = dated(context, requirements)
    entry = _nearest_entry(context, catalog, requirements)
    if entry:
        context = replace(context, near=entry.stack, near_is_the_sites=not entry.is_bundled)

    # 3. The search for a torch beside which it all solves. With --relax, pins may move.
    attempts = Attempts(context)
    answer = answer_with_inferred(context, attempts, requirements, explain=explain)
    asked = replace(asked, local=answer.requirements.local)
    requirements = replace(requirements, local=asked.local)

    # 4. Keeping the earlier lock must not hold back a package that the user named.
    named = NamedPackages(context, requirements, kept.stack if kept else earlier or Stack())
    if kept:
        answer = named.brought_forward(answer)

    # 5. The header: what the lock says of its making.
    choice = answer.choice
    dropped = {
        each.partition(":")[0] for each in {*answer.requirements.left_out} - {*asked.left_out}
    }
    origin = LockMeta(
        cpu_reason=CpuReason.PROJECT if asked.accelerator == CPU and not target.gpus else None,
        failed_burn_in=", ".join(map(str, failed)),
        local=tuple(local_text(local, base) for local in asked.local),
        compiled=_compiled(asked, choice),
        compiled_for=choice.solution.compiling.architectures,
        notes=notes_on(context, answer, attempts.left_out, entry),
        named=(
            *(each.name for each in asked.packages if each.name not in dropped),
            *_renamed(answer.requirements, requirements),
        ),
        as_of=context.as_of.isoformat() if context.as_of else None,
        left_out=_left_out(answer.requirements, attempts, choice),
        git_sources=git_sources(asked),
    )
    if entry and entry.is_solved_by(choice.solution):
        origin = replace(origin, catalog=entry.name, verified=entry.verified)
    origin = with_files(origin, request, base)
    if explain:
        rejections = all_explained(context, answer.requirements, choice.rejections)
        choice = replace(choice, rejections=rejections)

    # 6. The lock.
    new = assemble_lock(
        db, request, target, choice, index.channels, origin, named.downgrades(answer)
    )
    return replace(new, lock=kept.carried_into(new.lock)) if kept else new


def _translated(
    db: Database, request: Request, hosts: Sequence[Host], progress: Progress, *, offline: bool
) -> Requirements:
    platform = hosts[0].platform
    requirements = translate(db, request, platform, for_cpu=_is_for_cpu(request, hosts))
    if request.relax and not offline:
        requirements = without_gone_channels(requirements, request, platform)
    for change in requirements.changes:
        progress.notice(f"Translated: {change}")
    return requirements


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
    context: SolveContext, catalog: Sequence[Entry], requirements: Requirements
) -> Entry | None:
    """The verified stack to start from, unless an earlier lock or a day says what to stay near."""
    db, request, target = context.db, context.request, context.target
    if context.kept or context.as_of or request.torch_from == "wheels":
        return None
    specs = [
        package.for_conda()
        for package in requirements.packages
        if package.conda or package.name in db.torch_family
    ]
    fit = match.nearest(db, match.judged(db, catalog, target, request.allow), target, specs)
    return fit.entry if fit else None
