"""Solves the requirements as they are, or relaxed, or says why neither works."""

from dataclasses import dataclass

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.check.candidates import end_of_the_tables
from envfix.lock.choice import Choice, NoBuild
from envfix.lock.recorded_hosts import target_as_text
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import all_explained
from envfix.lock.solve.relax.pins import MovedPin
from envfix.lock.solve.relax.relaxer import Relaxed, Relaxer
from envfix.lock.solve.requirements import Requirements
from envfix.lock.solve.search import Attempts


@dataclass(frozen=True)
class Answer:
    choice: Choice
    requirements: Requirements  # those that it answers: the user's, or relaxed ones
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, relaxed: Relaxed) -> "Answer":
        notes = (f"Relaxed: {move.pin.text} becomes {move.outcome}" for move in relaxed.moves)
        return cls(relaxed.choice, relaxed.requirements, tuple(dict.fromkeys(notes)))


def find_answer(
    context: SolveContext, attempts: Attempts, requirements: Requirements, *, explain: bool
) -> Answer:
    """Solves the requirements as they are, and relaxes them where that fails and is allowed."""
    relaxer = Relaxer(context, attempts, requirements)
    if context.request.relax:
        return _relaxed_answer(context, attempts, relaxer, requirements, explain=explain)
    try:
        choice = attempts.attempt(requirements)
    except Unfit as failure:
        if context.pypi.torch_index_failure and isinstance(failure, NoBuild) and failure.untried:
            raise context.pypi.torch_index_failure from None
        error = _missing_release(context, requirements)
        error = error or _explained_failure(context, requirements, failure, explain_all=explain)
        if _may_move(requirements) and not context.is_repairing:
            _announce(context, error)
            if (relaxed := relaxer.relax()) and relaxed.moves:
                changes = map(_described, relaxed.moves)
                error.details += ("This change solves, and --relax applies it:", *changes)
        raise error from None
    has_pins = any(package.is_pinned for package in requirements.packages)
    if choice.candidate.needs_ptx and has_pins:
        note = "If a pin is what forces PTX, --relax moves it to a build with kernels for the GPU."
        return Answer(choice, requirements, (note,))
    return Answer(choice, requirements)


def _relaxed_answer(
    context: SolveContext,
    attempts: Attempts,
    relaxer: Relaxer,
    requirements: Requirements,
    *,
    explain: bool,
) -> Answer:
    """A pin is moved sooner than PTX or a compiler is relied on."""
    kept, request = context.kept, context.request
    is_as_before = (
        kept is not None
        and kept.is_relaxed(request)
        and kept.lock.meta.made_for == target_as_text(context.target)
        and not kept.moving
    )
    if not (request.project and is_as_before):
        try:
            return Answer(attempts.attempt(requirements, is_picky=True), requirements)
        except Unfit as failure:
            _announce(context, _missing_release(context, requirements) or failure)
    if relaxed := relaxer.relax():
        return Answer.of(relaxed)
    try:
        return Answer(attempts.attempt(requirements), requirements)
    except Unfit as failure:
        if blocked := relaxer.blocking_line():
            raise blocked from None
        # A conflict of pins that the tries got past is not what is in the way.
        if not isinstance(failure, NoBuild) and (obstacle := relaxer.later_obstacle()):
            raise obstacle from None
        if context.pypi.torch_index_failure and isinstance(failure, NoBuild) and failure.untried:
            raise context.pypi.torch_index_failure from None
        raise _explained_failure(context, requirements, failure, explain_all=explain) from None


def _may_move(requirements: Requirements) -> bool:
    return any(
        package.is_pinned or (package.conda and package.is_from_a_file)
        for package in (*requirements.packages, *requirements.constraints_as_pins())
    )


def _announce(context: SolveContext, failure: Unfit) -> None:
    """The search for a change can take a while, so the conflict is shown before it."""
    reasons = [failure.message, *map(str, failure.details[:1])]
    if failure.hint == end_of_the_tables(context.db):
        reasons.append(str(failure.hint))
    context.progress.notice(f"Conflict: {': '.join(reasons)}")


def _described(move: MovedPin) -> str:
    change = f"  {move.pin.text} ({move.pin.where}) becomes {move.outcome}"
    return f"{change}: {move.reason}" if move.reason else change


def _explained_failure(
    context: SolveContext, requirements: Requirements, failure: Unfit, *, explain_all: bool
) -> Unfit:
    if not isinstance(failure, NoBuild):
        return failure
    details = all_explained(context, requirements, failure.shown) or failure.details
    rejections = (
        all_explained(context, requirements, failure.rejections)
        if explain_all
        else failure.rejections
    )
    return NoBuild(failure.message, details, failure.hint or "", rejections)


def _missing_release(context: SolveContext, requirements: Requirements) -> Unfit | None:
    """Only for a request that has failed: uv may see an index that envfix cannot read."""
    releases = context.pypi.releases
    for pin in requirements.packages:
        if pin.conda or pin.is_address or pin.marker or pin.name in context.db.torch_family:
            continue
        if problem := releases.platform_problem(pin.name):
            hint = "leave it out, or ask for conda-forge's build or its repository instead"
            return Unfit(f"{problem} ({pin.where})", hint=hint)
        if not pin.is_pinned:
            continue
        known = [str(each.version) for each in releases.of(pin.name) if each.is_regular]
        if known and not releases.matching(pin.name, pin.specifiers):
            return Unfit(
                f"no release for {context.target.platform} matches {pin.text} ({pin.where})",
                hint=f"its newest versions are {join_names(reversed(known))}",
            )
    return None
