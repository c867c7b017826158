"""Tries the candidates in turn until one solves, and works out why the others did not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from envfix.advice.database import Database
from envfix.errors import Unavailable, Unfit
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.dead_ends import DeadEnds
from envfix.lock.candidates import Candidate, candidates
from envfix.lock.model import AvailableBuild
from envfix.lock.solve.avoid import Inescapable, Solved, Steering
from envfix.lock.solve.constraints import library_limits, torch_spec, virtual_packages
from envfix.lock.solve.reconcile import Halves
from envfix.lock.target import Target
from envfix.versions import version

_REASONS_SHOWN = 3
UNREACHABLE = "PyTorch's index cannot be reached"


@dataclass(frozen=True)
class Loser:
    candidate: Candidate
    reason: str | Callable[[], str]  # finding a reason can take more solves, so it waits until it is shown
    advisory: str | None = None  # one that --allow would override

    def __str__(self) -> str:
        return f"{self.candidate}: {self.reason if isinstance(self.reason, str) else self.reason()}"


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    solved: Solved
    losers: tuple[Loser, ...]
    newer_other_kind: tuple[str, ...]  # torch versions that have only CPU builds where CUDA is wanted, or the reverse


class NoBuild(Unfit):
    def __init__(self, message: str, details: Sequence[object], hint: str, losers: Sequence[Loser] = ()) -> None:
        super().__init__(message, details=details, hint=hint)
        self.losers = tuple(losers)

    @property
    def untried(self) -> bool:
        """Whether a release that fits the target could not be tried at all."""
        fitting = [one for one in self.losers if one.candidate.is_wheel and not one.candidate.objection]
        tried = {one.candidate.build.version for one in fitting if one.reason != UNREACHABLE}
        return any(one.candidate.build.version not in tried for one in fitting)


@dataclass(frozen=True)
class Search:
    db: Database
    halves: Halves
    offers: Sequence[AvailableBuild]
    constraints: Sequence[str]
    limits: Sequence[str]
    allowed: Sequence[str]
    unreachable: list[Unavailable]  # why PyTorch's own index cannot be read, once that is known
    accepts_ptx: bool = True

    def choose(self, target: Target) -> Choice:
        outcome = self._try_all(target)
        if isinstance(outcome, Choice):
            return outcome
        parts, losers = target.parts(), outcome
        for part in list(parts) if target.capabilities else ():  # drop what the failure does not depend on
            rest = [other for other in parts if other is not part]
            if any(one.capabilities for one in rest) and isinstance(lost := self._try_all(Target.joined(rest)), list):
                parts, losers = rest, lost
        if len(parts) > 1 and target.capabilities:
            hint = "make a lock for each; --explain lists every build tried"
            raise NoBuild("no single PyTorch build serves these together", list(map(self._alone, parts)), hint, outcome)
        raise _no_build(Target.joined(parts), losers)

    def _try_all(self, target: Target) -> Choice | list[Loser]:
        losers: list[Loser] = []
        ranked = sorted(candidates(self.db, self.offers, target, self.halves.near), key=self._suitability)
        checked = False  # until a solve has failed, nothing is spent on foreseeing failures
        dead_ends = DeadEnds(self.halves.index, target.oldest("glibc") or "0")
        for position, candidate in enumerate(ranked):
            if candidate.objection:
                losers.append(Loser(candidate, candidate.objection.evidence[0]))
            elif candidate.needs_ptx and (not self.accepts_ptx or self._each_has_kernels(target)):
                losers.append(Loser(candidate, "only PTX would serve a GPU that other builds have kernels for"))
            elif self.unreachable and candidate.is_wheel and not candidate.on_pypi:
                losers.append(Loser(candidate, UNREACHABLE))
            elif checked and not candidate.is_wheel and dead_ends.holds_for_all(candidate.packages):
                reason = Unsolvable("something that it needs does not exist")
                losers.append(Loser(candidate, partial(self._why_unsolvable, candidate, reason)))
            else:
                try:
                    solved = Steering(self.db, self.halves, candidate, self.allowed).solve(
                        self.constraints, self.limits
                    )
                except Unavailable as error:
                    if not candidate.is_wheel or candidate.on_pypi:
                        raise
                    self.unreachable.append(error)
                    losers.append(Loser(candidate, UNREACHABLE))
                except Inescapable as error:
                    losers.append(Loser(candidate, str(error), error.advisory.id))
                except Unsolvable as error:
                    if not checked:
                        self._refuse_clashing_specs(target)
                        checked = True
                    losers.append(Loser(candidate, partial(self._why_unsolvable, candidate, error)))
                else:
                    losers += _outranked(candidate, ranked[position + 1 :])
                    others = {offer.package.version for offer in self.offers if offer.package.build} - {
                        one.build.version for one in ranked
                    }
                    newer = [one for one in others if version(one) > version(candidate.build.version)]
                    return Choice(candidate, solved, tuple(losers), tuple(sorted(newer, key=version, reverse=True)))
        return losers

    def _suitability(self, candidate: Candidate) -> tuple[object, ...]:
        """Reorders equals for a Python that a project's pins have wheels for, for its CUDA, and for the catalog."""
        pythons = [] if candidate.objection or not self.halves.requirements() else self.halves.pythons(candidate)
        wish, cuda = self.halves.wishes.cuda or "", candidate.build.cuda or ""
        other_cuda = (wish != cuda, wish.partition(".")[0] != cuda.partition(".")[0]) if wish else ()
        covered = -len(candidate.target.capabilities)
        return (
            candidate.needs_ptx,
            pythons[0][0] if pythons else 0,
            candidate.is_wheel,
            covered,
            other_cuda,
            not candidate.is_near,
        )

    def _each_has_kernels(self, target: Target) -> bool:
        """If so, PTX would only hide that the target's GPUs need different builds."""
        alone = [candidates(self.db, self.offers, part) for part in target.parts() if part.capabilities]
        return len(target.capabilities) > 1 and all(any(not one.findings for one in found) for found in alone)

    def _why_unsolvable(self, candidate: Candidate, error: Unsolvable) -> str:
        """The solver reports every dead end it met. Adding one demand at a time shows which one matters."""
        if candidate.needs_ptx:
            return f"{candidate.findings[0].evidence[0].partition(':')[0]}, and it does not solve with PTX either"
        if error.report or candidate.is_wheel:
            return str(error)
        virtual = virtual_packages(candidate.target, candidate.build.cuda)
        torch = [torch_spec(candidate.packages)]
        if problem := self._problem(torch, (), virtual):
            return f"does not solve: {problem}"
        for title, limits in library_limits(self.db, candidate, candidate.target.capabilities).items():
            if self._problem(torch, limits, virtual):
                return f"no {title} that it accepts has kernels for every GPU"
        for wish in (wish for wish in self.halves.wishes.wishes if wish.conda or wish.name.startswith("torch")):
            try:
                Steering(self.db, self.halves.only([wish]), candidate, list(self.db.advisories)).solve()
            except Unsolvable:
                return f"no matching build of {wish.text} solves beside it"
        return f"does not solve: {error}"

    def _problem(self, specs: Sequence[str], constraints: Sequence[str], virtual: dict[str, str]) -> str | None:
        try:
            self.halves.index.solve(specs, constraints, virtual)
        except Unsolvable as error:
            return str(error)
        return None

    def _refuse_clashing_specs(self, target: Target) -> None:
        virtual = virtual_packages(target, None) | {"__cuda": "999", "__glibc": "2.999"}
        clashing = self.halves.conda_specs(family=False)
        if not clashing or not (problem := self._problem(clashing, (), virtual)):
            return
        for spec in list(clashing):
            rest = [other for other in clashing if other != spec]
            if rest and (smaller := self._problem(rest, (), virtual)):
                clashing, problem = rest, smaller
        if len(clashing) == 1:
            raise Unfit(f"{clashing[0]} does not solve, whichever torch is used", details=[problem])
        raise Unfit(f"{' and '.join(clashing)} do not solve together, whichever torch is used", hint="loosen one")

    def _alone(self, part: Target) -> str:
        outcome = self._try_all(part) if part.capabilities else None
        if isinstance(outcome, Choice):
            return f"{part.name} could have {outcome.candidate}"
        return f"{part.name} has glibc {part.oldest('glibc')}"


def _no_build(target: Target, losers: Sequence[Loser]) -> NoBuild:
    where = target.name if target.capabilities else "the target"
    fitting = [loser for loser in losers if not loser.candidate.objection]
    forced = [loser for loser in fitting if loser.advisory]
    tried = [loser for loser in fitting if loser.reason != UNREACHABLE]
    details = (forced[:1] or tried or losers)[:_REASONS_SHOWN]
    if forced:
        hint = f"loosen the pin that forces it, or accept the risk with --allow {forced[0].advisory}"
        return NoBuild("every stack that meets the request has a known bug", details, hint, losers)
    if fitting:
        message = f"no PyTorch build that runs on {where} solves with this request"
        return NoBuild(message, details, "loosen a pin; --explain lists every build tried", losers)
    hint = "loosen any torch pin, ask for a driver update, or lock for other nodes with --host"
    return NoBuild(f"no PyTorch build runs on {where}", details, hint, losers)


def _outranked(winner: Candidate, rest: Sequence[Candidate]) -> list[Loser]:
    """CUDA builds that are newer than the winner, yet were ranked below it."""

    def age(candidate: Candidate) -> tuple[object, ...]:
        return version(candidate.build.version), version(candidate.build.cuda or "0")

    def reason(other: Candidate) -> str:
        if other.findings:
            return (other.objection or other.findings[0]).evidence[0]
        if len(other.target.capabilities) < len(winner.target.capabilities):
            return "covers fewer current GPUs"
        if winner.is_near:
            return f"{winner} is in the catalog"
        return f"{winner} suits the driver or the project's pins better"

    alike = (other for other in rest if winner.build.archs and other.build.archs and other.is_wheel == winner.is_wheel)
    return [Loser(other, reason(other)) for other in alike if age(other) > age(winner)]
