"""Searches for the best build of torch beside which the requirements solve.

An attempt checks the requirements against the index, and lists the builds that the pins allow.
They are then tried in the order of `ranking`, each through `avoid`. A loser becomes a Rejection.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import combinations

from envfix.base.errors import Unavailable, Unfit
from envfix.base.text import join_names
from envfix.check.candidates import (
    AvailableBuild,
    Candidate,
    Preference,
    candidates,
    end_of_the_tables,
)
from envfix.check.target import Target
from envfix.lock.backends.conda import DeadEnds, Unsolvable
from envfix.lock.backends.torch_index import INDEX_UNREACHABLE
from envfix.lock.backends.uv_request import NeedsTorch, PypiUnsolvable
from envfix.lock.choice import Choice, NoBuild, Reason, Rejection
from envfix.lock.solve import explain
from envfix.lock.solve.avoid import Inescapable, solve_avoiding
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import pypi_hint
from envfix.lock.solve.extensions.prebuilt import objection_to_torch
from envfix.lock.solve.ranking import Ranking
from envfix.lock.solve.reconcile import Reconciler, needing_official_torch
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.torches import (
    available_torches,
    is_beyond_the_tables,
    out_of_reach,
    suits_companion,
)
from envfix.packages.names import CONDA_TORCH, plain_name
from envfix.packages.versions import is_version, major_minor, version

# How many releases of torch may fail before pins are moved instead.
_PATIENCE = 2
_PATIENCE_FOR_A_PIN = 8  # where the failures are about torch, and torch is free to move


class Attempts:
    """Makes attempts, and remembers the packages that none of them can lock."""

    def __init__(self, context: SolveContext) -> None:
        self._context = context
        self._left_out: dict[str, Requirement] = {}

    @property
    def left_out(self) -> list[Requirement]:
        """Those that import torch before they state their own requirements."""
        return list(self._left_out.values())

    def attempt(self, requirements: Requirements, *, is_picky: bool = False) -> Choice:
        return self.solve(requirements, lambda rest: _attempt(self._context, rest, is_picky))

    def solve(self, requirements: Requirements, solve: Callable[[Requirements], Choice]) -> Choice:
        """Calls `solve` with those of the requirements that can be locked."""
        while True:
            packages = [
                package for package in requirements.packages if package.name not in self._left_out
            ]
            try:
                return solve(requirements.with_packages(packages))
            except NeedsTorch as needy:
                self._leave_out(needy.name, packages)

    def _leave_out(self, name: str, packages: Sequence[Requirement]) -> None:
        if name in self._left_out or name in self._context.db.torch_family:
            message = f"{name} imports torch to build, so it cannot be locked"
            hint = "leave out what needs it, and pip install that afterwards"
            raise Unfit(message, hint=hint) from None
        from_pypi = {package.name: package for package in packages if not package.conda}
        self._left_out[name] = from_pypi.get(name) or Requirement(name, name, False, where="")
        self._context.pypi.left_out.add(name)


def _attempt(context: SolveContext, requirements: Requirements, is_picky: bool) -> Choice:
    _refuse_contradictions(requirements)
    index = context.index
    for package in requirements.packages:
        may_be_a_wheel = package.name in context.db.torch_family and not package.build
        if (
            package.conda
            and not may_be_a_wheel
            and not index.available(package.name, [package.text])
        ):
            message = f"nothing in {join_names(index.channels)} matches {package.text}"
            raise Unfit(message, hint=_versions_hint(context, package.name))
    available = available_torches(context, requirements)
    if not candidates(context.db, available, context.target):
        pins = [package for package in requirements.packages if package.conda_name == CONDA_TORCH]
        raise _no_such_torch(context, pins)
    return _Search(
        context, requirements, available, is_picky=is_picky, gives_up=context.request.relax
    ).choose()


def _no_such_torch(context: SolveContext, pins: Sequence[Requirement]) -> Unfit:
    index, target = context.index, context.target
    kind = "CUDA" if target.gpus else "CPU"
    wanted = " and ".join(pin.text for pin in pins) or CONDA_TORCH
    others = candidates(context.db, index.available(CONDA_TORCH), target)
    versions = sorted((other.build.version for other in others), key=version, reverse=True)
    hint = f"{join_names(index.channels)} has {kind} builds of {join_names(versions, 12)}"
    message = f"there is no {kind} build of {wanted} for {target.platform}"
    if pins and is_beyond_the_tables(context.db, pins):
        return Unfit(f"no {kind} build of {wanted} is known", hint=end_of_the_tables(context.db))
    return Unfit(message, hint=hint if versions else None)


def _versions_hint(context: SolveContext, name: str) -> str:
    versions = {build.package.version for build in context.index.available(name)}
    if numbered := sorted(filter(is_version, versions), key=version, reverse=True):
        return f"its newest versions are {join_names(numbered)}"
    known = sorted({*context.db.torch_family, *context.db.translations.same_on_pypi})
    close = get_close_matches(name, known, n=1, cutoff=0.85)
    if close and name not in known:  # on PyPI, a misspelt name may be a stranger's trap
        return f"did you mean {close[0]}?"
    return f"check the name: conda's can differ from PyPI's. {pypi_hint(name)}"


def _refuse_contradictions(requirements: Requirements) -> None:
    exact = [each for each in requirements.packages if _exact_version(each)]
    for first, second in combinations(exact, 2):
        if first.name != second.name:
            continue
        if not (first.allows(_exact_version(second)) or second.allows(_exact_version(first))):
            raise Unfit(
                f"{first.text} ({first.where}) contradicts {second.text} ({second.where})",
                hint="take one of them out",
            )


def _exact_version(pin: Requirement) -> str:
    """Empty for a range, and for a pin that holds for some Pythons only."""
    if pin.conda or pin.marker:
        return ""
    exact = (each for each in pin.specifiers if each.operator == "==" and "*" not in each.version)
    return next((each.version for each in exact), "")


class _Search:
    def __init__(
        self,
        context: SolveContext,
        requirements: Requirements,
        available: Sequence[AvailableBuild],
        *,
        is_picky: bool,
        gives_up: bool,
    ) -> None:
        """A picky search takes no PTX and nothing that needs a compiler.

        One that `gives_up` tries only the few best releases, since pins will be moved otherwise.
        """
        self._context, self._requirements, self._available = context, requirements, available
        self._is_picky = is_picky
        self._reconciler = Reconciler(context, requirements, may_compile=not is_picky)
        self._gives_up = gives_up
        self._pins_clash = False
        self._told: set[str] = set()
        self._failed_releases: set[tuple[int, int]] = set()
        self._conflicting_releases: set[tuple[int, int]] = set()
        self._pypi_failure: Unavailable | None = None
        self._ranking = Ranking(context, requirements)

    def choose(self) -> Choice:
        """The best candidate that solves. If none does, NoBuild names the GPUs in the way."""
        target = self._context.target
        outcome = self._try_all(target)
        if isinstance(outcome, Choice):
            return outcome
        if self._gives_up or self._pins_clash:
            raise explain.no_build(target, self._requirements, outcome)
        # Leave out each GPU model without which it still fails.
        parts, rejections = target.parts(), outcome
        for part in list(parts):
            others = [other for other in parts if other is not part]
            if any(other.capabilities for other in others):
                without = self._try_all(Target.joined(others))
                if not isinstance(without, Choice):
                    parts, rejections = others, without
        if len(parts) > 1 and target.capabilities:
            raise NoBuild(
                "no single PyTorch build serves these together",
                [self._on_its_own(part) for part in parts],
                "make a lock for each; --explain lists every build tried",
                outcome,
            )
        raise explain.no_build(Target.joined(parts), self._requirements, rejections)

    def _try_all(self, target: Target) -> Choice | list[Rejection]:
        context = self._context
        found = candidates(context.db, self._available, target, context.near)
        rejections: list[Rejection] = []
        if kept_torch := self._ranking.kept_torch:
            found = list(map(kept_torch.marked, found))
        # Ranking costs queries of both indexes, which are spared if the kept torch still serves.
        for candidate in [each for each in found if each.is_kept and not each.findings]:
            outcome = self._foreseen(candidate, target, None) or self._solve(candidate)
            if isinstance(outcome, Choice):
                found.sort(key=lambda other: version(other.build.version), reverse=True)
                return replace(
                    outcome, rejections=tuple(explain.outranked(context.db, candidate, found))
                )
            rejections.append(outcome)
            found.remove(candidate)
        waiting = sorted(found, key=self._preference, reverse=True)
        # Until a solve has failed, nothing is spent on foreseeing failures.
        dead_ends = self._after_failure(rejections[0], target) if rejections else None
        best: Choice | None = None
        while waiting and not self._has_given_up():
            candidate = waiting.pop(0)
            if best and not self._may_be_sounder(candidate, best):
                waiting.insert(0, candidate)
                break
            outcome = self._foreseen(candidate, target, dead_ends) or self._solve(candidate)
            if isinstance(outcome, Rejection):
                rejections.append(outcome)
                dead_ends = dead_ends or self._after_failure(outcome, target)
                if self._is_kept_out_by_a_package(outcome, dead_ends):
                    self._ranking.hold_at(candidate)
                    waiting.sort(key=self._preference, reverse=True)
            elif best is None:
                best = outcome
            elif not outcome.library_warnings:
                rejections.append(explain.warned_of(best))
                best = outcome
        if best is None:
            if self._pypi_failure:
                raise self._pypi_failure
            return rejections
        return replace(
            best,
            rejections=(*rejections, *explain.outranked(context.db, best.candidate, waiting)),
            newer_of_other_kind=self._newer_of_other_kind(best.candidate, found),
        )

    def _has_given_up(self) -> bool:
        if self._pins_clash:
            return True
        return self._gives_up and (
            len(self._failed_releases) > _PATIENCE
            or len(self._conflicting_releases) > _PATIENCE_FOR_A_PIN
        )

    def _may_be_sounder(self, candidate: Candidate, best: Choice) -> bool:
        """Whether it is worth a try, for the sake of a warning that only the solve has shown."""
        if not best.library_warnings:
            return False
        ours, theirs = self._preference(best.candidate), self._preference(candidate)
        ours = ours._replace(soundness=ours.soundness - len(best.library_warnings))
        return theirs > ours

    def _is_kept_out_by_a_package(self, rejection: Rejection, dead_ends: DeadEnds | None) -> bool:
        """Whether a favoured build of conda's would have solved if nothing else were asked for."""
        candidate, packages = rejection.candidate, self._requirements.packages
        basics = [each for each in packages if each.conda_name in ("python", CONDA_TORCH)]
        has_others = len(basics) < len(packages) or self._requirements.local
        if candidate.findings or not has_others or not self._ranking.favours_conda(candidate):
            return False
        if dead_ends and dead_ends.holds_for_all(candidate.packages):
            return False
        context = self._context
        alone = Reconciler(context, Requirements(tuple(basics)))
        try:
            solve_avoiding(alone, candidate, context.constraints, context.request.allow)
        except Unsolvable:
            return False
        return True

    def _after_failure(self, rejection: Rejection, target: Target) -> DeadEnds | None:
        """Raises if no torch could solve. Otherwise gives a way to foresee further failures."""
        if rejection.reason not in (Reason.CONDA_UNSOLVABLE, Reason.PYPI_UNSOLVABLE):
            return None
        explain.refuse_clashing_specs(self._reconciler, target)
        return DeadEnds(self._context.index, target.oldest("glibc") or "0")

    def _preference(self, candidate: Candidate) -> Preference:
        pins_without_wheels = 0
        if self._requirements.pip_lines() and not candidate.objection:
            pythons = self._reconciler.pythons.options(candidate)
            pins_without_wheels = min((each.pins_without_wheels for each in pythons), default=0)
            pins_without_wheels += self._reconciler.prebuilt.count_lacking(candidate)
        return self._ranking.preference(candidate)._replace(pins_with_wheels=-pins_without_wheels)

    def _foreseen(
        self, candidate: Candidate, target: Target, dead_ends: DeadEnds | None
    ) -> Rejection | None:
        """Why the candidate loses, where that is known without solving."""
        if candidate.objection:
            return Rejection(candidate, Reason.MISFIT, candidate.objection.evidence[0])
        if candidate.needs_ptx and (self._is_picky or self._each_gpu_has_kernels(target)):
            detail = "only PTX would serve a GPU that other builds have kernels for"
            return Rejection(candidate, Reason.PTX, detail)
        if candidate.is_wheel and self._pypi_failure:
            return Rejection(candidate, Reason.INDEX_UNREACHABLE, self._pypi_failure.message)
        if rejection := out_of_reach(self._context, candidate):
            return rejection
        if objection := self._objection_of_pins(candidate):
            return Rejection(candidate, Reason.PYPI_UNSOLVABLE, objection)
        if dead_ends and not candidate.is_wheel and dead_ends.holds_for_all(candidate.packages):
            detail = "something that it needs does not exist"
            return Rejection(candidate, Reason.CONDA_UNSOLVABLE, detail)
        return None

    def _objection_of_pins(self, candidate: Candidate) -> str | None:
        needy = self._reconciler.needs_official_torch
        if needy and not candidate.is_wheel and self._context.as_of:  # no other version will come
            return needing_official_torch(needy)
        for package in self._requirements.packages:
            if not suits_companion(self._context.db, candidate, package):
                return f"{package.text} belongs to another release of torch"
            if objection := objection_to_torch(self._context, candidate, package):
                return objection
        pythons = self._reconciler.pythons
        options = pythons.options(candidate) if self._context.request.project else None
        if options == []:
            return "it has no build for a Python that the request allows"
        if options and self._is_picky and all(option.pins_without_wheels for option in options):
            lacking = [pin.text for pin in pythons.without_wheels(options[0].series)]
            return f"there is no wheel of {join_names(lacking)} for Python {options[0].series}"
        return None

    def _solve(self, candidate: Candidate) -> Choice | Rejection:
        outcome = self._outcome_of(candidate)
        # A project's solves are many and slow.
        is_project = self._context.request.project is not None
        if is_project and isinstance(outcome, Rejection):
            if (outcome.advisory or outcome.detail) not in self._told:
                self._context.progress.notice(f"Tried {outcome}")
            self._told.add(outcome.advisory or outcome.detail)
        return outcome

    def _outcome_of(self, candidate: Candidate) -> Choice | Rejection:
        context = self._context
        try:
            return solve_avoiding(
                self._reconciler, candidate, context.constraints, context.request.allow
            )
        except Unsolvable as problem:
            self._refuse_unknown_names(problem)
            self._count(candidate, problem)
            if isinstance(problem, Inescapable):
                self._pins_clash = self._is_between_pins(problem)
                return Rejection(candidate, Reason.ADVISORY, str(problem), problem.advisory.id)
            is_of_pypi = isinstance(problem, PypiUnsolvable)
            reason = Reason.PYPI_UNSOLVABLE if is_of_pypi else Reason.CONDA_UNSOLVABLE
            return Rejection(candidate, reason, str(problem))
        except Unavailable as error:
            # An index that is down for a while is no reason to replace a lock's torch.
            if candidate.is_kept or not candidate.is_wheel:
                raise
            if candidate.needs_torch_index:
                return Rejection(candidate, Reason.INDEX_UNREACHABLE, INDEX_UNREACHABLE)
            if self._requirements.pip_lines():
                raise
            self._pypi_failure = error  # a site may mirror conda-forge alone
            return Rejection(candidate, Reason.INDEX_UNREACHABLE, error.message)

    def _is_between_pins(self, problem: Inescapable) -> bool:
        """No other torch helps two libraries that are pinned to releases which fail together."""
        if not problem.advisory.measured_library:
            return False
        pinned = {each.name for each in self._requirements.packages if _exact_version(each)}
        return problem.advisory.when[0].packages.keys() <= pinned - {"torch"}

    def _refuse_unknown_names(self, problem: Unsolvable) -> None:
        """No other torch helps with a misspelt name."""
        context = self._context
        absent = problem.absent if isinstance(problem, PypiUnsolvable) else frozenset()
        for package in self._requirements.packages if not context.request.relax else ():
            is_plain = not (
                package.conda or package.marker or package.name in context.db.torch_family
            )
            if is_plain and package.name in absent:
                raise Unfit(
                    f"the package index has no package {package.name}",
                    details=[f"it is asked for in {package.where}"],
                    hint=f"check the name. conda:{package.name} asks conda-forge instead",
                ) from None

    def _count(self, candidate: Candidate, problem: Unsolvable) -> None:
        """A torch that nobody pinned moves before a pin does, so it gets more tries."""
        release = major_minor(candidate.build.version)
        if "torch" not in map(plain_name, problem.names):
            self._failed_releases.add(release)
        elif not isinstance(problem, Inescapable):  # an advisory's range has an end to reach
            self._conflicting_releases.add(release)

    def _each_gpu_has_kernels(self, target: Target) -> bool:
        """If so, PTX would only hide that the target's GPUs need different builds."""
        if len(target.capabilities) < 2:
            return False
        for part in target.parts():
            found = candidates(self._context.db, self._available, part)
            if part.capabilities and all(candidate.findings for candidate in found):
                return False
        return True

    def _newer_of_other_kind(
        self, winner: Candidate, ranked: Sequence[Candidate]
    ) -> tuple[str, ...]:
        in_conda = {build.package.version for build in self._available if build.package.build}
        others = in_conda - {candidate.build.version for candidate in ranked}
        newer = [number for number in others if version(number) > version(winner.build.version)]
        return tuple(sorted(newer, key=version, reverse=True))

    def _on_its_own(self, part: Target) -> str:
        outcome = self._try_all(part) if part.capabilities else None
        if isinstance(outcome, Choice):
            return f"{part.name} could have {outcome.candidate}"
        return f"{part.name} has glibc {part.oldest('glibc')}"
