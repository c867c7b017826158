"""Tries the candidates in turn until one solves."""

from collections.abc import Sequence
from dataclasses import replace

from envfix.base.errors import Unavailable
from envfix.base.text import join_names
from envfix.knowledge.database import CONDA_TORCH
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.dead_ends import DeadEnds
from envfix.lock.backends.torch_index import INDEX_UNREACHABLE
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.candidates import Candidate, Preference, candidates
from envfix.lock.choice import Choice, NoBuild, Reason, Rejection
from envfix.lock.model import AvailableBuild
from envfix.lock.previous import plain_name
from envfix.lock.solve import explain
from envfix.lock.solve.avoid import Inescapable, solve_avoiding
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.extensions import objection_to_torch
from envfix.lock.solve.ranking import Ranking
from envfix.lock.solve.reconcile import Reconciler, needing_official_torch
from envfix.lock.solve.requirements import Requirements
from envfix.lock.solve.torches import out_of_reach, suits_companion
from envfix.lock.target import Target
from envfix.packages.versions import major_minor, version

# How many releases of torch may fail before pins are moved instead.
_PATIENCE = 2
_PATIENCE_FOR_A_PIN = 8  # where the failures are about torch, and torch is free to move


class Search:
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
        if self._gives_up:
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
            self._count(candidate, problem)
            if isinstance(problem, Inescapable):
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
