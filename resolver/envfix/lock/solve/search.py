"""Tries the candidates in turn until one solves."""

from collections.abc import Sequence
from dataclasses import replace

from envfix.errors import Unavailable
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.dead_ends import DeadEnds
from envfix.lock.backends.uv import PypiUnsolvable
from envfix.lock.candidates import Candidate, Preference, candidates, preference
from envfix.lock.choice import Choice, NoBuild, Reason, Rejection
from envfix.lock.model import AvailableBuild
from envfix.lock.solve import explain
from envfix.lock.solve.avoid import Inescapable, solve_avoiding
from envfix.lock.solve.constraints import excluding
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.keep_torch import KeptTorch
from envfix.lock.solve.pythons import python_options
from envfix.lock.solve.reconcile import Reconciler
from envfix.lock.solve.requirements import Requirements
from envfix.lock.target import Target
from envfix.versions import version

_INDEX_UNREACHABLE = "PyTorch's index cannot be reached"


class Search:
    def __init__(
        self,
        context: SolveContext,
        requirements: Requirements,
        available: Sequence[AvailableBuild],
        *,
        accepts_ptx: bool,
    ) -> None:
        self._context, self._requirements, self._available = context, requirements, available
        self._accepts_ptx = accepts_ptx
        self._reconciler = Reconciler(context, requirements)
        self._kept_torch = KeptTorch.of(context, requirements)

    def choose(self) -> Choice:
        """The best candidate that solves. If none does, NoBuild names the GPUs in the way."""
        target = self._context.target
        outcome = self._try_all(target)
        if isinstance(outcome, Choice):
            return outcome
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
        raise explain.no_build(Target.joined(parts), rejections)

    def _try_all(self, target: Target) -> Choice | list[Rejection]:
        context = self._context
        found = candidates(context.db, self._available, target, context.near)
        rejections: list[Rejection] = []
        if self._kept_torch:
            found = list(map(self._kept_torch.marked, found))
        # Ranking costs queries of both indexes, which are spared if the kept torch still serves.
        for candidate in [each for each in found if each.is_kept and not each.findings]:
            outcome = self._foreseen(candidate, target, None) or self._solve(candidate)
            if isinstance(outcome, Choice):
                found.sort(key=lambda other: version(other.build.version), reverse=True)
                return replace(outcome, rejections=tuple(explain.outranked(candidate, found)))
            rejections.append(outcome)
            found.remove(candidate)
        ranked = sorted(found, key=self._preference, reverse=True)
        # Until a solve has failed, nothing is spent on foreseeing failures.
        dead_ends = self._after_failure(rejections[0], target) if rejections else None
        for position, candidate in enumerate(ranked):
            outcome = self._foreseen(candidate, target, dead_ends) or self._solve(candidate)
            if isinstance(outcome, Choice):
                rejections += explain.outranked(candidate, ranked[position + 1 :])
                return replace(
                    outcome,
                    rejections=tuple(rejections),
                    newer_of_other_kind=self._newer_of_other_kind(candidate, ranked),
                )
            rejections.append(outcome)
            dead_ends = dead_ends or self._after_failure(outcome, target)
        return rejections

    def _after_failure(self, rejection: Rejection, target: Target) -> DeadEnds | None:
        """Raises if no torch could solve. Otherwise gives a way to foresee further failures."""
        if rejection.reason not in (Reason.CONDA_UNSOLVABLE, Reason.PYPI_UNSOLVABLE):
            return None
        explain.refuse_clashing_specs(self._reconciler, target)
        return DeadEnds(self._context.index, target.oldest("glibc") or "0")

    def _preference(self, candidate: Candidate) -> Preference:
        pins_without_wheels = 0
        if self._requirements.pip_lines() and not candidate.objection:
            pythons = python_options(self._context, self._requirements, candidate)
            pins_without_wheels = min((each.pins_without_wheels for each in pythons), default=0)
        wanted = self._requirements.accelerator
        usual = preference(self._context.db, candidate, wanted, pins_without_wheels)
        return self._kept_torch.preference(candidate, usual) if self._kept_torch else usual

    def _foreseen(
        self, candidate: Candidate, target: Target, dead_ends: DeadEnds | None
    ) -> Rejection | None:
        """Why the candidate loses, where that is known without solving."""
        if candidate.objection:
            return Rejection(candidate, Reason.MISFIT, candidate.objection.evidence[0])
        if candidate.needs_ptx and (not self._accepts_ptx or self._each_gpu_has_kernels(target)):
            detail = "only PTX would serve a GPU that other builds have kernels for"
            return Rejection(candidate, Reason.PTX, detail)
        if candidate.needs_torch_index and self._context.pypi.torch_index_failure:
            return Rejection(candidate, Reason.INDEX_UNREACHABLE, _INDEX_UNREACHABLE)
        if dead_ends and not candidate.is_wheel and dead_ends.holds_for_all(candidate.packages):
            detail = "something that it needs does not exist"
            return Rejection(candidate, Reason.CONDA_UNSOLVABLE, detail)
        return None

    def _solve(self, candidate: Candidate) -> Choice | Rejection:
        context = self._context
        constraints = excluding(context.db, context.failed)
        try:
            return solve_avoiding(self._reconciler, candidate, constraints, context.request.allow)
        except Inescapable as error:
            return Rejection(candidate, Reason.ADVISORY, str(error), error.advisory.id)
        except PypiUnsolvable as error:
            return Rejection(candidate, Reason.PYPI_UNSOLVABLE, str(error))
        except Unsolvable as error:
            return Rejection(candidate, Reason.CONDA_UNSOLVABLE, str(error))
        except Unavailable:
            # An index that is down for a while is no reason to replace a lock's torch.
            if not candidate.needs_torch_index or candidate.is_kept:
                raise
            return Rejection(candidate, Reason.INDEX_UNREACHABLE, _INDEX_UNREACHABLE)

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
