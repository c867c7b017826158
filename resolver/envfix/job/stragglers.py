"""Finds the ranks that keep the others waiting in a job that does make progress."""

import itertools
from collections import Counter, deque
from collections.abc import Sequence

from envfix.diagnose.ranks import places, sides
from envfix.diagnose.ranks.model import Rank
from envfix.job.messages import Pace
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

_WINDOWS = (20, 60, 300)  # looks
_SMALLEST_GAP = 0.25
# Between two equal ranks, the gap in n looks has a standard deviation of at most 0.71 / sqrt(n).
_DEVIATIONS = 5
_FEWEST_MOVES = 3  # one long wait, as for a checkpoint, is no pattern


class Timesheet:
    """Where one rank was at each of the latest looks."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._looks: deque[tuple[str | None, bool]] = deque(maxlen=max(_WINDOWS))

    def note(self, rank: Rank, *, has_moved: bool) -> None:
        line = None if places.may_wait_for_peers(rank) else places.line_of(rank.stack)
        self._looks.append((line, has_moved and line is None))

    def pace(self) -> Pace:
        looks = list(self._looks)
        windows = [looks[-length:] for length in _WINDOWS if length <= len(looks)]
        lines = Counter(line for line, _ in looks[-_WINDOWS[1] :] if line)
        return Pace(
            self._number,
            waited=tuple(sum(line is None for line, _ in each) / len(each) for each in windows),
            moves=tuple(sum(has_moved for _, has_moved in each) for each in windows),
            usual_line=lines.most_common(1)[0][0] if lines else "",
        )


def stragglers(paces: Sequence[Pace]) -> Finding | None:
    """The slow ranks are those that hardly wait while all others do, and at most half of all."""
    for index, length in enumerate(_WINDOWS):
        if len(paces) < 2 or any(len(pace.waited) <= index for pace in paces):
            return None
        ordered = sorted(paces, key=lambda pace: pace.waited[index])
        shares = [pace.waited[index] for pace in ordered]
        gaps = [later - earlier for earlier, later in itertools.pairwise(shares)]
        count = max(range(len(paces) // 2), key=gaps.__getitem__) + 1
        slow, others = ordered[:count], ordered[count:]
        is_clear = gaps[count - 1] >= max(_SMALLEST_GAP, _DEVIATIONS * 0.71 / length**0.5)
        if is_clear and all(pace.moves[index] >= _FEWEST_MOVES for pace in others):
            return _finding(slow, others, index)
    return None


def _finding(slow: Sequence[Pace], others: Sequence[Pace], index: int) -> Finding:
    who = sides.rank_numbers(pace.rank for pace in slow)
    waiters = sides.rank_numbers(pace.rank for pace in others)
    evidence = [
        f"in {_WINDOWS[index]} looks, {waiters} waited in at least {others[0].waited[index]:.0%},"
        f" and {who} in at most {slow[-1].waited[index]:.0%}"
    ]
    for line, group in itertools.groupby(slow, lambda pace: pace.usual_line):
        if line:
            evidence.append(f"{sides.rank_numbers(pace.rank for pace in group)}: mostly at {line}")
    return observed("job-straggler", evidence[:8], "likely").about(who)
