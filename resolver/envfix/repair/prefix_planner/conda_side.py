"""Meets the demands that concern conda's packages, and moves as few others as it can."""

from collections.abc import Sequence
from dataclasses import dataclass

from envfix.check.candidates import Candidate, judge
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable, locked_package
from envfix.lock.backends.matchspec import spec_allows
from envfix.lock.model import LockedPackage, Solution
from envfix.lock.solve.constraints import constraint_sets, torch_spec, virtual_packages
from envfix.lock.solve.keeping import Holds
from envfix.packages.accelerator import CPU
from envfix.packages.demand import Demand
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import Package
from envfix.repair.examined import ExaminedPrefix


@dataclass(frozen=True)
class CondaChange:
    incoming: tuple[LockedPackage, ...] = ()
    outgoing: frozenset[Package] = frozenset()


def change_conda(
    examined: ExaminedPrefix, demands: Sequence[Demand], torch: Candidate | None
) -> CondaChange:
    installed = {package.name: package for package in examined.conda_stack.packages}
    removed = {demand.name for demand in demands if demand.action == "remove"}
    wanted = [demand for demand in demands if demand.action != "remove"]
    again = {demand.name for demand in wanted if demand.action == "reinstall"}
    if CONDA_TORCH in again:
        again.add("libtorch")  # which has files in the same folder

    def is_met(demand: Demand) -> bool:
        package = installed.get(demand.name)
        return package is not None and spec_allows(_spec(demand), package)

    changes_companion = any(demand.name in examined.db.releases.companions() for demand in wanted)
    if torch or changes_companion or not all(map(is_met, wanted)):
        after = {
            each.package.name: each for each in _solve(examined, wanted, removed, torch).packages
        }
    else:  # without a solver, which would also tidy what it was not asked about
        records = examined.environment.conda_records
        after = {name: locked_package(records[name]) for name in installed.keys() - removed}
    for name in after:
        if needed := removed.intersection(examined.environment.conda_depends(name)):
            raise Unsolvable(f"conda's {name} needs its {min(needed)}")

    staying = {
        name
        for name, locked in after.items()
        if name in installed and name not in again and _is_same(locked.package, installed[name])
    }
    return CondaChange(
        incoming=tuple(locked for name, locked in after.items() if name not in staying),
        outgoing=frozenset(package for name, package in installed.items() if name not in staying),
    )


def _solve(
    examined: ExaminedPrefix, demands: Sequence[Demand], removed: set[str], torch: Candidate | None
) -> Solution:
    loose = _comes_with_torch(examined) if torch else set()
    present = [each for each in examined.conda_stack.packages if each.name not in removed]
    specs = [*(each.name for each in present if each.name not in loose), *map(_spec, demands)]
    fixed = [_exactly(each) for each in present if each.name == "python"]
    build = torch.build if torch else examined.examination.build
    choices: list[list[str]] = [[]]
    if torch:
        specs.append(torch_spec(torch.packages))
        choices = constraint_sets(examined.db, torch)
    elif build and (own := [each for each in present if each.name == CONDA_TORCH]):
        fixed.append(_exactly(own[0]))
        if any(demand.name in examined.db.releases.companions() for demand in demands):
            # Only the first of these sets holds a companion to torch's accelerator.
            choices.insert(
                0, constraint_sets(examined.db, judge(examined.db, build, own, examined.target))[-1]
            )
    virtual = virtual_packages(examined.target, build.accelerator if build else CPU)
    if "cuda-version" in examined.environment.conda_records and "__cuda" not in virtual:
        virtual["__cuda"] = str(examined.environment.conda_records["cuda-version"].version)
    moving = {*loose, *(demand.name for demand in demands)}
    others = [each for each in present if each.name not in moving]
    others.sort(key=lambda each: not examined.environment.is_for_python(each.name))

    def solve_within(limits: Sequence[str]) -> Solution:
        def solve(held: Sequence[str]) -> Solution:
            return examined.index.solve(
                specs, [*fixed, *limits, *held], virtual, examined.conda_stack
            )

        holds = Holds(solve, _meets)
        holds.add_most([f"{each.name} =={each.version}" for each in others])
        holds.add_most([_exactly(each) for each in others if each.name != CONDA_TORCH])
        return holds.solution

    for limits in choices[:-1]:
        try:
            return solve_within(limits)
        except Unsolvable:
            continue
    return solve_within(choices[-1])


def _comes_with_torch(examined: ExaminedPrefix) -> set[str]:
    """The libraries below torch, and the packages that only choose its build."""
    records, words = examined.environment, examined.db.translations
    libraries = {
        name for name in records.conda_below([CONDA_TORCH]) if not records.is_for_python(name)
    }
    patterns = (*words.cuda_choices, *words.cpu_choices, *words.torch_libraries, "triton")
    return {
        CONDA_TORCH,
        *libraries,
        *(name for name in records.conda_records if among(name, patterns)),
    }


def _spec(demand: Demand) -> str:
    return f"{demand.name} {demand.versions}".strip()


def _exactly(package: Package) -> str:
    return f"{package.name} =={package.version} {package.build}"


def _is_same(first: Package, second: Package) -> bool:
    return (first.version, first.build) == (second.version, second.build)


def _meets(solution: Solution, hold: str) -> bool:
    return all(spec_allows(hold, each) for each in solution.stack.named(hold.split()[0]))
