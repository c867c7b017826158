"""When the user's pins cannot work, finds a small change that does, by trying it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from envfix.base.errors import Unavailable, Unfit
from envfix.base.text import redact
from envfix.check.candidates import releases_between
from envfix.lock.choice import Choice, Rejection
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import warned_of
from envfix.lock.solve.relax.pins import Blocked, MovedPin, PinMover
from envfix.lock.solve.relax.torch_and_python import TorchAndPython, nearest_pairs
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.search import Attempts
from envfix.lock.solve.torches import out_of_reach
from envfix.packages.versions import major_minor

_PAIRS_TRIED = 6
_SAME_FAILURES = 3


@dataclass(frozen=True)
class Relaxed:
    choice: Choice
    requirements: Requirements  # those that `choice` answers
    moves: tuple[MovedPin, ...]


class Relaxer:
    """torch and Python move only if they must, and then by the least. The other pins follow."""

    def __init__(
        self, context: SolveContext, attempts: Attempts, requirements: Requirements
    ) -> None:
        self._context, self._attempts, self._requirements = context, attempts, requirements
        self._failures: list[tuple[TorchAndPython, Blocked]] = []
        self._shunned: set[tuple[int, int]] = set()  # releases of torch

    def relax(self) -> Relaxed | None:
        """The nearest that solves. If its cuDNN or NCCL is warned of, one nearly as near."""
        found = self._all_that_solve()
        best = next(found, None)
        if best and best.choice.library_warnings and not best.choice.candidate.is_kept:
            self._shunned.add(major_minor(best.choice.candidate.build.version))
            other = next(found, None)
            if other and not other.choice.library_warnings and len(other.moves) <= len(best.moves):
                rejections = (warned_of(best.choice), *other.choice.rejections)
                best = replace(other, choice=replace(other.choice, rejections=rejections))
        return best and self._with_torch_moved_instead(best)

    def _all_that_solve(self) -> Iterator[Relaxed]:
        context = self._context
        passed_over: list[Rejection] = []
        waiting = [(each, False) for each in nearest_pairs(context, self._requirements)]
        most = 1 if context.is_repairing else _PAIRS_TRIED
        while waiting and len(self._failures) < most and not self._is_always_the_same():
            pair, is_second_try = waiting.pop(0)
            candidate = pair.candidate
            if major_minor(candidate.build.version) in self._shunned:
                continue
            if rejection := out_of_reach(context, candidate):
                if rejection not in passed_over:
                    passed_over.append(rejection)
                continue
            wheel = None if is_second_try else self._place_of_wheel(pair, waiting)
            try:
                relaxed = self._try(pair, may_loosen=wheel is None)
            except Unavailable:
                if not candidate.needs_torch_index or candidate.is_kept:
                    raise
                waiting.insert(0, (pair, is_second_try))  # to be passed over
                continue
            if relaxed:
                choice = replace(relaxed.choice, rejections=tuple(passed_over))
                yield replace(relaxed, choice=choice)
            elif wheel is not None:
                waiting.insert(wheel + 1, (pair, True))

    def _with_torch_moved_instead(self, relaxed: Relaxed) -> Relaxed:
        """Puts back the pins that moved for a torch which nobody pinned, if another torch will do.

        If only such pins moved, the search before this one has tried that.
        """
        back = {move.pin.name: move.pin for move in relaxed.moves if move.is_for_torch}
        others = tuple(move for move in relaxed.moves if not move.is_for_torch)
        if not (back and others) or self._requirements.names_a_torch:
            return relaxed
        moved = {move.pin.name: move.new_version for move in others}
        packages = []
        for package in relaxed.requirements.packages:
            if package.name in moved:
                packages.append(package.at(moved[package.name]))
            elif package.where:
                packages.append(back.get(package.name, package))
        requirements = relaxed.requirements.with_packages(packages)
        try:
            return Relaxed(
                self._attempts.attempt(requirements, is_picky=True), requirements, others
            )
        except Unfit:
            return relaxed

    def _place_of_wheel(
        self, pair: TorchAndPython, waiting: list[tuple[TorchAndPython, bool]]
    ) -> int | None:
        """Of the same release as a conda build, if a wheel is to be tried before a pin is loosened.

        Beside conda's torch, NumPy and the like are conda's too, which lacks many pinned versions.
        """
        ours = pair.candidate
        has_pip_pins = any(
            each.is_pinned and not each.conda for each in self._requirements.packages
        )
        if ours.is_wheel or ours.is_kept or not has_pip_pins:
            return None
        for place, (other, _) in enumerate(waiting):
            theirs = other.candidate
            is_twin = theirs.is_wheel and not releases_between(
                ours.build.version, theirs.build.version
            )
            if is_twin and not out_of_reach(self._context, theirs):
                return place
        return None

    def blocking_line(self) -> Unfit | None:
        """After a search in vain: the error that names what was in the way of most tries."""
        family = self._context.db.torch_family
        blamed: dict[Requirement, list[str]] = {}
        for pair, blocked in self._failures:
            for line in blocked.lines:
                if line.name not in (*family, "python"):
                    blamed.setdefault(line, []).append(f"beside {pair}: {blocked}")
        if not blamed:
            return None
        line = max(blamed, key=lambda line: len(blamed[line]))
        hint = "no version of it solves: correct the line, or take it out"
        if line.is_address:
            hint = "correct the address, or take the line out"
        elif line.has_hashes:
            hint = "a pin with hashes is never moved: change it, or take its hashes out"
        return Unfit(
            f"{redact(line.text)} ({line.where}) blocks every stack that was tried",
            details=blamed[line][:2],
            hint=hint,
        )

    def later_obstacle(self) -> Unfit | None:
        """What stopped the tries that got past conda's solver, where no line is to blame."""
        reasons = [
            f"beside {pair}: {blocked}"
            for pair, blocked in self._failures
            if blocked.is_of_pypi and not blocked.lines
        ]
        if not reasons:
            return None
        return Unfit(
            "the PyPI packages do not solve, even with the pins moved", details=reasons[:2]
        )

    def _is_always_the_same(self) -> bool:
        """Whether one package alone has failed in the same way on different pairs."""
        reasons = {str(blocked) for _, blocked in self._failures}
        is_alone = all(len(blocked.lines) == 1 for _, blocked in self._failures)
        return len(self._failures) >= _SAME_FAILURES and len(reasons) == 1 and is_alone

    def _try(self, pair: TorchAndPython, *, may_loosen: bool) -> Relaxed | None:
        progress = self._context.progress
        progress.notice(f"Trying {pair}, and moving the pins that must.")
        mover = PinMover(self._context, self._attempts, self._requirements, pair)
        try:
            choice, moves = mover.run(may_loosen=may_loosen)
        except Blocked as blocked:
            progress.notice(f"  {'no move helps' if may_loosen else 'it conflicts'}: {blocked}")
            if may_loosen:
                self._failures.append((pair, blocked))
            return None
        return Relaxed(choice, mover.requirements(), tuple(moves))
