"""Takes the steps that concern conda's packages, and moves as few others as it can."""

from collections.abc import Sequence
from dataclasses import dataclass

from envfix.check.candidates import Candidate, judge
from envfix.knowledge.database import CONDA_TORCH
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable, locked_package
from envfix.lock.backends.matchspec import spec_allows
from envfix.lock.model import LockedPackage, Solution
from envfix.lock.solve.constraints import constraint_sets, torch_spec, virtual_packages
from envfix.lock.solve.keeping import Holds
from envfix.packages.accelerator import CPU
from envfix.packages.stack import Package
from envfix.repair.case import Case
from envfix.repair.model import Demand


@dataclass(frozen=True)
class CondaChange:
    incoming: tuple[LockedPackage, ...] = ()
    outgoing: frozenset[Package] = frozenset()


def change_conda(case: Case, steps: Sequence[Demand], torch: Candidate | None) -> CondaChange:
    installed = {package.name: package for package in case.conda_stack.packages}
    removed = {step.name for step in steps if step.kind == "remove"}
    wanted = [step for step in steps if step.kind != "remove"]
    again = {step.name for step in wanted if step.kind == "reinstall"}
    if CONDA_TORCH in again:
        again.add("libtorch")  # which has files in the same folder

    def is_met(step: Demand) -> bool:
        package = installed.get(step.name)
        return package is not None and spec_allows(_spec(step), package)

    changes_companion = any(step.name in case.db.releases.companions() for step in wanted)
    if torch or changes_companion or not all(map(is_met, wanted)):
        after = {each.package.name: each for each in _solve(case, wanted, removed, torch).packages}
    else:  # without a solver, which would also tidy what it was not asked about
        records = case.environment.conda_records
        after = {name: locked_package(records[name]) for name in installed.keys() - removed}
    for name in after:
        if needed := removed.intersection(case.environment.conda_depends(name)):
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
    case: Case, steps: Sequence[Demand], removed: set[str], torch: Candidate | None
) -> Solution:
    loose = _comes_with_torch(case) if torch else set()
    present = [each for each in case.conda_stack.packages if each.name not in removed]
    specs = [*(each.name for each in present if each.name not in loose), *map(_spec, steps)]
    fixed = [_exactly(each) for each in present if each.name == "python"]
    build = torch.build if torch else case.examination.build
    choices: list[list[str]] = [[]]
    if torch:
        specs.append(torch_spec(torch.packages))
        choices = constraint_sets(case.db, torch)
    elif build and (own := [each for each in present if each.name == CONDA_TORCH]):
        fixed.append(_exactly(own[0]))
        if any(step.name in case.db.releases.companions() for step in steps):
            # Only the first of these sets holds a companion to torch's accelerator.
            choices.insert(0, constraint_sets(case.db, judge(case.db, build, own, case.target))[-1])
    virtual = virtual_packages(case.target, build.accelerator if build else CPU)
    if "cuda-version" in case.environment.conda_records and "__cuda" not in virtual:
        virtual["__cuda"] = str(case.environment.conda_records["cuda-version"].version)
    moving = {*loose, *(step.name for step in steps)}
    others = [each for each in present if each.name not in moving]
    others.sort(key=lambda each: not case.environment.is_for_python(each.name))

    def solve_within(limits: Sequence[str]) -> Solution:
        def solve(held: Sequence[str]) -> Solution:
            return case.index.solve(specs, [*fixed, *limits, *held], virtual, case.conda_stack)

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


def _comes_with_torch(case: Case) -> set[str]:
    """The libraries below torch, and the packages that only choose its build."""
    records, words = case.environment, case.db.translations
    libraries = {
        name for name in records.conda_below([CONDA_TORCH]) if not records.is_for_python(name)
    }
    patterns = (*words.cuda_choices, *words.cpu_choices, *words.torch_libraries, "triton")
    return {
        CONDA_TORCH,
        *libraries,
        *(name for name in records.conda_records if among(name, patterns)),
    }


def _spec(step: Demand) -> str:
    return f"{step.name} {step.versions}".strip()


def _exactly(package: Package) -> str:
    return f"{package.name} =={package.version} {package.build}"


def _is_same(first: Package, second: Package) -> bool:
    return (first.version, first.build) == (second.version, second.build)


def _meets(solution: Solution, hold: str) -> bool:
    return all(spec_allows(hold, each) for each in solution.stack.named(hold.split()[0]))
