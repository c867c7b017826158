"""Works out why candidates lost. Some of that takes further solves, so it is done on request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envfix.base.errors import Unfit
from envfix.check.candidates import Candidate, advisories_of
from envfix.check.target import Target
from envfix.knowledge.database import Database
from envfix.lock.backends.conda import Index, Unsolvable
from envfix.lock.backends.matchspec import spec_name
from envfix.lock.choice import Choice, NoBuild, Reason, Rejection
from envfix.lock.solve.avoid import solve_avoiding
from envfix.lock.solve.constraints import (
    Constraints,
    library_constraints,
    torch_spec,
    virtual_packages,
)
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.reconcile import Reconciler
from envfix.lock.solve.requirements import Requirements
from envfix.packages.accelerator import CPU
from envfix.packages.names import PYPI_MARK
from envfix.packages.versions import Version, major_minor, version

_REASONS_SHOWN = 3
_MANY_SPECS = 5


def explained(context: SolveContext, requirements: Requirements, rejection: Rejection) -> Rejection:
    """The solver reports every dead end it met. This finds the one that matters."""
    candidate = rejection.candidate
    if rejection.reason not in (Reason.CONDA_UNSOLVABLE, Reason.PYPI_UNSOLVABLE):
        return rejection
    if candidate.needs_ptx:
        lacks = _lacking_kernels(context.db, candidate)
        return replace(rejection, detail=f"{lacks}, and it does not solve with PTX")
    if rejection.reason is Reason.PYPI_UNSOLVABLE or candidate.is_wheel:
        return rejection
    detail = _first_demand_that_fails(context, requirements, candidate)
    return replace(rejection, detail=detail or f"does not solve: {rejection.detail}")


def all_explained(
    context: SolveContext, requirements: Requirements, rejections: Sequence[Rejection]
) -> tuple[Rejection, ...]:
    return tuple(explained(context, requirements, rejection) for rejection in rejections)


def _lacking_kernels(db: Database, candidate: Candidate) -> str:
    """Names the first GPU that only PTX would serve."""
    build = candidate.build
    for gpu in (gpu for host in candidate.target.hosts for gpu in host.gpus):
        number = gpu.compute_capability
        if number and build.archs and db.gpus.coverage(build.archs, number, build.toolkit) == "ptx":
            return f"no kernels for {gpu.name or 'the GPU'}, of compute capability {number}"
    return "no kernels for the target"


def _first_demand_that_fails(
    context: SolveContext, requirements: Requirements, candidate: Candidate
) -> str | None:
    """Solves torch alone, then with each library's limits, then with each requirement."""
    virtual = virtual_packages(candidate.target, candidate.build.accelerator)
    torch = [torch_spec(candidate.packages)]
    if problem := _problem(context.index, torch, (), virtual):
        return f"does not solve: {problem}"
    libraries = library_constraints(context.db, candidate, candidate.target.capabilities)
    for title, constraints in libraries.items():
        if _problem(context.index, torch, constraints, virtual):
            return f"no {title} that it accepts has kernels for every GPU"
    for package in requirements.packages:
        if package.conda or package.name.startswith("torch"):
            only_this = replace(requirements, packages=(package,), local=())
            alone = Reconciler(replace(context, kept=None), only_this)
            try:
                solve_avoiding(alone, candidate, Constraints(), allowed=context.db.advisories)
            except Unsolvable:
                return f"no matching build of {package.text} solves beside it"
    return None


def _problem(
    index: Index, specs: Sequence[str], constraints: Sequence[str], virtual: Mapping[str, str]
) -> Unsolvable | None:
    try:
        index.solve(specs, constraints, virtual)
    except Unsolvable as error:
        return error
    return None


def refuse_clashing_specs(reconciler: Reconciler, target: Target) -> None:
    """If the user's conda packages fail even without torch, names the fewest of them that do."""
    index = reconciler.context.index
    any_machine = virtual_packages(target, CPU) | {"__cuda": "999", "__glibc": "2.999"}
    clashing = reconciler.conda_specs(with_companions=False)
    problem = _problem(index, clashing, (), any_machine) if clashing else None
    if problem is None:
        return
    if len(clashing) > _MANY_SPECS:
        clashing = _named_by_solver(index, clashing, any_machine)
    for spec in list(clashing):
        rest = [other for other in clashing if other != spec]
        if rest and (remaining := _problem(index, rest, (), any_machine)):
            clashing, problem = rest, remaining
    if len(clashing) == 1:
        message = f"{clashing[0]} does not solve, whichever torch is used"
        hint = pypi_hint(spec_name(clashing[0])) if _lacks_a_package(problem) else None
        raise Unfit(message, details=[problem], hint=hint)
    message = f"{' and '.join(clashing)} do not solve together, whichever torch is used"
    raise Unfit(message, hint="loosen one")


def _named_by_solver(index: Index, specs: list[str], virtual: Mapping[str, str]) -> list[str]:
    """Those that its report names, if they fail by themselves. That spares a solve for each."""
    if problem := _problem(index, specs, (), virtual):
        named = [spec for spec in specs if spec_name(spec) in problem.names]
        if _problem(index, named, (), virtual):
            return named
    return specs


def pypi_hint(name: str) -> str:
    return f"{PYPI_MARK}{name} takes it from PyPI instead"


def _lacks_a_package(problem: Unsolvable) -> bool:
    """A name with two underscores is a part of the machine, which PyPI would not supply either."""
    missing = problem.report.missing() if problem.report else None
    return missing is not None and not missing.startswith("__")


def no_build(
    target: Target, requirements: Requirements, rejections: Sequence[Rejection]
) -> NoBuild:
    """The error for a search in which every candidate lost, showing those that came closest."""
    where = target.name if target.capabilities else "the target"
    fitting = [rejection for rejection in rejections if rejection.reason is not Reason.MISFIT]
    if forced := next((rejection for rejection in fitting if rejection.advisory), None):
        message = "every stack that meets the request has a known bug"
        hint = f"loosen the pin that forces it, or accept the risk with --allow {forced.advisory}"
        return NoBuild(message, [forced], hint, rejections)
    if fitting:
        message = f"no PyTorch build that runs on {where} solves with this request"
        has_pins = any(package.is_pinned for package in requirements.packages)
        hint = f"{'loosen a pin; ' if has_pins else ''}--explain lists every build tried"
    else:
        message = f"no PyTorch build runs on {where}"
        hint = "loosen any torch pin, ask for a driver update, or lock for other nodes with --host"
    tried = [rejection for rejection in fitting if rejection.reason is not Reason.INDEX_UNREACHABLE]
    return NoBuild(message, (tried or rejections)[:_REASONS_SHOWN], hint, rejections)


def warned_of(choice: Choice) -> Rejection:
    return Rejection(choice.candidate, Reason.OUTRANKED, choice.library_warnings[0])


def outranked(db: Database, winner: Candidate, rest: Sequence[Candidate]) -> list[Rejection]:
    """The builds that are newer than the winner, yet were ranked below it."""
    newer = [other for other in rest if _is_newer(other, winner)]
    return [Rejection(other, Reason.OUTRANKED, _why_below(db, winner, other)) for other in newer]


def _is_newer(other: Candidate, winner: Candidate) -> bool:
    if bool(other.build.toolkit) != bool(winner.build.toolkit):
        return False
    if other.is_wheel != winner.is_wheel:
        return major_minor(other.build.version) > major_minor(winner.build.version)
    return _age(other) > _age(winner)


def _age(candidate: Candidate) -> tuple[Version, Version]:
    return version(candidate.build.version), version(candidate.build.toolkit or "0")


def _why_below(db: Database, winner: Candidate, other: Candidate) -> str:
    if other.findings:
        return (other.objection or other.findings[0]).evidence[0]
    if len(other.target.capabilities) < len(winner.target.capabilities):
        return "covers fewer current GPUs"
    if winner.is_kept:
        return f"{winner} is in the lock already"
    for advisory in advisories_of(db, other):
        if advisory not in advisories_of(db, winner):
            return f"{advisory.summary} [{advisory.id}]"
    if other.is_wheel and not winner.is_wheel:
        return f"conda-forge has {winner}, which conda can install; --latest takes the newest"
    return f"{winner} suits the driver or the project better"
