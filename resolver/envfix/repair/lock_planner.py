"""Finds the locks to try after imports have failed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from envfix.base.errors import EnvfixError
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.burnin.requirements.outcome import ImportResults
from envfix.knowledge.database import CONDA_TORCH, Database
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.lock.recorded import recorded_repairs
from envfix.lock.request import Request
from envfix.packages.changes import changes
from envfix.packages.versions import major_minor
from envfix.repair.remedies.imports import Proposal, Proposer

_MOST_SOLVES = 12

Solve = Callable[[Request, Lock], Lock]  # keeps what it can of the lock that it is given


@dataclass(frozen=True)
class Plan:
    lock: Lock
    chosen: dict[str, Proposal]  # by the requirement that each is to mend


class Repairer:
    """Remembers, from round to round, what did not solve or did not help."""

    def __init__(
        self,
        db: Database,
        request: Request,
        pins: Pins,
        releases: PypiReleases,
        solve: Solve,
        progress: Progress,
    ) -> None:
        self._db, self._request, self._pins, self._releases = db, request, pins, releases
        self._solve, self._progress = solve, progress
        self._spent: set[frozenset[str]] = set()
        self._solves_left = _MOST_SOLVES

    def plan(self, lock: Lock, tried: ImportResults) -> Plan | None:
        """`tried` tells how `lock` failed. None if there is nothing more to try."""
        proposer = Proposer(self._db, lock, tried.environment, self._pins, self._releases)
        with self._progress.step("Looking for a repair"):
            found = {name: proposer.proposals(name, each) for name, each in tried.failures.items()}
        options = {name: self._open_among(proposals, lock) for name, proposals in found.items()}
        likeliest = {name: proposals[0] for name, proposals in options.items() if proposals}
        if len(_demands(likeliest.values())) > 1 and (together := self._solved(lock, likeliest)):
            return together
        # One of them does not solve. Each is now taken if it solves with those before it.
        plan = None
        for name, proposals in options.items():
            for proposal in proposals:
                if plan and proposal.demands <= _demands(plan.chosen.values()):
                    plan.chosen[name] = proposal
                    break
                if proposal.demands in self._spent:
                    continue
                if larger := self._solved(lock, {**(plan.chosen if plan else {}), name: proposal}):
                    plan = larger
                    break
                self._spent.add(proposal.demands)
        if plan is None:
            self._give_up([proposal for proposals in found.values() for proposal in proposals])
        return plan

    def _give_up(self, proposals: Iterable[Proposal]) -> None:
        of_pins = [each for each in proposals if each.moves_a_pin]
        if of_pins and not self._request.relax:
            listing = join_names(sorted(of_pins[0].demands))
            self._progress.notice(f"No repair is within the pins. --relax would try to {listing}.")
        else:
            self._progress.notice("There is no repair left to try.")

    def judge(self, plan: Plan, before: ImportResults, after: ImportResults | None) -> bool:
        """Whether all of the plan helped. What did not is not proposed again.

        Another error than before counts as help, since one fault may hide the next. `after` is None
        if the plan could not be installed, or broke torch.
        """
        helpful = [
            proposal.demands
            for name, proposal in plan.chosen.items()
            if after and _complaint(after, name) != _complaint(before, name)
        ]
        useless = [each for each in plan.chosen.values() if each.demands not in helpful]
        if after is None:  # the others get another chance without the likeliest to blame
            useless = [max(useless, key=lambda each: each.repairs[0].action == "limit")]
        for demands in dict.fromkeys(each.demands for each in useless):
            self._spent.add(demands)
            self._progress.notice(f"Dropped, as it did not help: {join_names(sorted(demands))}")
        return not useless

    def _open_among(self, proposals: Iterable[Proposal], lock: Lock) -> list[Proposal]:
        made = set(map(str, recorded_repairs(lock)))
        return [
            proposal
            for proposal in proposals
            if proposal.demands not in self._spent
            and not proposal.demands <= made
            and (self._request.relax or not proposal.moves_a_pin)
        ]

    def _solved(self, lock: Lock, chosen: Mapping[str, Proposal]) -> Plan | None:
        if not self._solves_left:
            return None
        self._solves_left -= 1
        new = {str(repair): repair for each in chosen.values() for repair in each.repairs}
        limited = {repair.name for repair in new.values() if repair.action == "limit"}
        # A new limit comes from a failure under the old one, so it takes that one's place.
        old = [
            repair
            for repair in recorded_repairs(lock)
            if repair.action != "limit" or repair.name not in limited
        ]
        listing = join_names(new, 12)
        try:
            with self._progress.step(f"Solving with a repair: {listing}"):
                solved = self._solve(replace(self._request, repairs=(*old, *new.values())), lock)
        except EnvfixError as error:
            self._progress.notice(f"Dropped, as it does not solve: {listing} ({error.message})")
            return None
        may_move_pins = any(each.moves_a_pin for each in chosen.values())
        objection = self._objection(lock, solved, may_move_pins=may_move_pins)
        if "python" not in limited:  # an older Python may need an older torch too
            objection = objection or _moved_foundation(lock, solved)
        if objection:
            self._progress.notice(f"Dropped, as it {objection}: {listing}")
            return None
        return Plan(solved, dict(chosen))

    def _objection(self, old: Lock, new: Lock, *, may_move_pins: bool) -> str | None:
        """Under --relax the solver gives up whatever it must for a repair."""
        if new.digest == old.digest:
            return "changes nothing"
        if len(new.meta.left_out) > len(old.meta.left_out):
            return "would leave a requirement out"
        moved = self._pins.unmet_by(new) - self._pins.unmet_by(old)
        if moved and not may_move_pins:
            return f"would move the pin on {join_names(sorted(moved))}"
        return None


def _moved_foundation(old: Lock, new: Lock) -> str | None:
    for move in changes(old.stack, new.stack).moved:
        is_foundation = move.new.name in (CONDA_TORCH, "torch", "python")
        if is_foundation and major_minor(move.old.version) != major_minor(move.new.version):
            return f"would move {move.old} to {move.new.version}"
    return None


def _demands(proposals: Iterable[Proposal]) -> frozenset[str]:
    return frozenset().union(*(proposal.demands for proposal in proposals))


def _complaint(tried: ImportResults, name: str) -> tuple[str, str] | None:
    """Without numbers, which may only be those of the versions that were moved."""
    failure = tried.failures.get(name)
    if failure is None:
        return None
    return failure.target, "".join(char for char in failure.summary if not char.isdigit())
