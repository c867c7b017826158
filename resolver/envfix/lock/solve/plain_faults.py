"""Faults of single lines, which the solvers would report as a failure of every torch."""

from itertools import combinations

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement, Requirements


def refuse_contradictions(requirements: Requirements) -> None:
    exact = [each for each in requirements.packages if _exact_version(each)]
    for first, second in combinations(exact, 2):
        if first.name != second.name:
            continue
        if not (first.allows(_exact_version(second)) or second.allows(_exact_version(first))):
            raise Unfit(
                f"{first.text} ({first.where}) contradicts {second.text} ({second.where})",
                hint="take one of them out",
            )


def missing_release(context: SolveContext, requirements: Requirements) -> Unfit | None:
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


def _exact_version(pin: Requirement) -> str:
    """Empty for a range, and for a pin that holds for some Pythons only."""
    if pin.conda or pin.marker:
        return ""
    exact = (each for each in pin.specifiers if each.operator == "==" and "*" not in each.version)
    return next((each.version for each in exact), "")
