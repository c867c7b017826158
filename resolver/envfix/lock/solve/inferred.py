"""What envfix has inferred gives way where it does not solve, since nobody asked for it."""

import re
from dataclasses import replace

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.lock.solve.answer import Answer, find_answer
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.relax.relaxer import Relaxer
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.search import Attempts
from envfix.project.model import INFERRED

_MOST_LEFT_OUT = 4


def answer_with_inferred(
    context: SolveContext, attempts: Attempts, requirements: Requirements, *, explain: bool
) -> Answer:
    """Its versions move without --relax. A package or folder that is still in the way goes."""
    failures: list[Unfit] = []
    notices: list[str] = []
    while len(failures) <= _MOST_LEFT_OUT:
        try:
            answer = _with_versions_moved(context, attempts, requirements, explain=explain)
        except Unfit as failure:
            failures.append(failure)
        else:
            for notice in notices:
                context.progress.notice(notice)
            return answer
        blamed = _blamed(context, requirements, failures[-1])
        folders = [each for each in requirements.local if each.where.startswith(INFERRED)]
        names = [blamed.name] if blamed else [each.path.name for each in folders]
        if not names:
            break
        reason = ": ".join([failures[-1].message, *map(str, failures[-1].details[:1])])
        notices.append(f"Left out {join_names(names)}, as {reason}")
        requirements = replace(
            requirements,
            packages=tuple(each for each in requirements.packages if each != blamed),
            local=tuple(each for each in requirements.local if blamed or each not in folders),
            left_out=(*requirements.left_out, *(f"{name}: it does not solve" for name in names)),
        )
    raise failures[-1]


def _with_versions_moved(
    context: SolveContext, attempts: Attempts, requirements: Requirements, *, explain: bool
) -> Answer:
    packages = requirements.packages
    if not context.request.relax and any(each.is_inferred for each in packages):
        try:
            return Answer(attempts.attempt(requirements, is_picky=True), requirements)
        except Unfit:
            relaxer = Relaxer(context, attempts, requirements)
        relaxed = relaxer.relax()
        line = None if relaxed else relaxer.blocking_line()
        if line and _blamed(context, requirements, line):
            raise line
        if relaxed and all(move.pin.is_inferred for move in relaxed.moves):
            return Answer.of(relaxed)
        requirements = requirements.with_packages(
            each.loosened() if each.is_inferred else each for each in packages
        )
    return find_answer(context, attempts, requirements, explain=explain)


def _blamed(
    context: SolveContext, requirements: Requirements, failure: Unfit
) -> Requirement | None:
    kept = (*context.db.torch_family, "python", "")
    inferred = [x for x in requirements.packages if x.is_inferred and x.name not in kept]
    # An error that names a line of the user's is about that line, whatever its details mention.
    others = [each for each in requirements.packages if each.where and not each.is_inferred]
    if any(f"({each.where})" in failure.message for each in others):
        return None
    for text in (failure.message, *map(str, failure.details)):
        words = re.findall(r"[\w-]+", text.lower())
        if found := next((each for each in inferred if each.name in words), None):
            return found
    return None
