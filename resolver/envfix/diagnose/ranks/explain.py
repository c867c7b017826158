"""Decides why ranks wait. A rank is named only on evidence; in a tie both sides are shown."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from envfix.diagnose.ranks import calls, places, sides
from envfix.diagnose.ranks.model import Collective, Rank
from envfix.diagnose.ranks.parting import how_it_parted
from envfix.knowledge.finding import Confidence, Finding
from envfix.knowledge.observations import observed

_WITH_A_ROOT = ("broadcast", "scatter", "gather", "reduce")
_LEFT_A_LOOP = ("ran-out", "left")
_POINT_TO_POINT = ("send", "recv", "batch_isend")
# NCCL may let one side of a mismatch finish, and go on.
_FOLLOW_FROM_A_MISMATCH = ("behind", "absent", "slow", "apart", "another", "skipped", "together")

# The error of a rank that gloo has aborted for that.
OVERRUN = "a tensor smaller than a peer's"


@dataclass(frozen=True)
class RankExplanation:
    kind: str  # a variant of the observation ranks-apart
    culprits: tuple[Rank, ...]
    evidence: tuple[str, ...]

    def finding(self, confidence: Confidence = "likely") -> Finding:
        finding = observed("ranks-apart", self.evidence, confidence, self.kind)
        return finding.about(sides.names(self.culprits))


def explain(ranks: Sequence[Rank]) -> RankExplanation:
    ranks = sorted(ranks, key=lambda rank: (rank.number or 0, rank.pid))
    kind, culprits = _kind(ranks)
    if kind in _FOLLOW_FROM_A_MISMATCH and (mismatch := _of_a_mismatch(ranks)):
        return mismatch
    evidence = sides.describe(ranks, with_shapes=kind.startswith("shape"))
    return RankExplanation(kind, tuple(culprits), tuple(evidence))


def _of_a_mismatch(ranks: Sequence[Rank]) -> RankExplanation | None:
    """Compares each awaited collective with the peers' of that number, finished or not."""
    if len({rank.number for rank in ranks}) < len(ranks):
        return None  # several launches
    for made in calls.awaited_among(ranks):
        if not calls.differ(made):
            continue
        if len({call.name for _, call in made}) == 1:
            key: Callable[[Collective], Hashable] = calls.size
            of_a_minority, of_a_tie = "shape", "shapes"
        elif any(call.is_done for _, call in made):
            key, of_a_minority, of_a_tie = attrgetter("name"), "another", "apart"
        else:
            continue  # the ranks are still in those calls, and their lines have said more
        usual, votes = Counter(key(call) for _, call in made).most_common(1)[0]
        evidence = tuple(sides.describe_calls(made))
        if votes <= max(made[0][1].group_size or 0, len(made)) / 2:
            return RankExplanation(of_a_tie, (), evidence)
        others = tuple(rank for rank, call in made if key(call) != usual)
        return RankExplanation(of_a_minority, others, evidence)
    return None


def _kind(ranks: Sequence[Rank]) -> tuple[str, Sequence[Rank]]:
    waiting = [rank for rank in ranks if _waits(rank)]
    outside = [rank for rank in ranks if not _waits(rank)]
    numbers = [rank.number for rank in ranks if rank.number is not None]
    if len(set(numbers)) < len(numbers):
        return "apart", ()  # several launches at once, which cannot be told apart
    if stopped := [rank for rank in ranks if rank.state == "stopped"]:
        return "stopped", stopped
    starved = [rank for rank in outside if places.waits_for_batch(rank.stack)]
    if any(rank.state == "waiting" for rank in starved):
        return "loader", starved
    if not waiting or len(ranks) == 1:
        return "still", ()
    if aborted := _overran(ranks):
        return _of_different_shapes([rank for rank in ranks if rank in waiting or rank in aborted])
    if outside:
        return _of_those_outside(outside, waiting)
    return _of_those_waiting(waiting)


def _waits(rank: Rank) -> bool:
    return rank.state != "working" and places.may_wait_for_peers(rank)


def _of_those_outside(outside: list[Rank], waiting: list[Rank]) -> tuple[str, Sequence[Rank]]:
    """The others wait for them, whatever their number. That does not yet make it their fault."""
    if failed := [rank for rank in outside if rank.state in ("raised", "crashed")]:
        return "failed", failed
    waiter = _largest(waiting, _position)[0]
    partings = [how_it_parted(rank, waiter) for rank in outside]
    for kind in ("exited", "ran-out", "left", "skipped", "another"):
        if named := [rank for rank, how in zip(outside, partings, strict=True) if how == kind]:
            if len(named) < len(waiting) or kind in ("exited", *_LEFT_A_LOOP):
                return kind, named
            # What one side skipped, the other may as well have added.
            return ("alone", waiting) if len(waiting) < len(named) else ("apart", ())
    if gone := [rank for rank in outside if rank.state == "gone"]:
        return "failed", gone
    if busy := [rank for rank in outside if rank.state in ("working", "computing", "in-kernel")]:
        return "slow", busy
    return "absent", outside


def _of_those_waiting(waiting: list[Rank]) -> tuple[str, Sequence[Rank]]:
    if behind := _left_behind(waiting):
        return "behind", behind
    # The stages of a pipeline are always in different places, and wait for their neighbours.
    in_collectives = [rank for rank in waiting if not _is_point_to_point(rank)]
    groups = _by(in_collectives, _group)
    for group in groups:
        position = _position if all(map(_number, group)) else _line
        if len(_by(group, position)) > 1:
            return _of_different_calls(group, position)
        if len(_by([rank for rank in group if _size(rank)], _size)) > 1:
            return _of_different_shapes(group)
    # Of two groups, either may be held up by the other.
    return "together" if len(groups) == 1 and in_collectives == waiting else "apart", ()


def _left_behind(waiting: list[Rank]) -> list[Rank]:
    """Those whose GPU has not finished a collective that a peer's has, with their part in it."""
    finished: dict[Hashable, int] = {}  # the furthest that any rank has got in each group
    for rank in waiting:
        first_pending: dict[Hashable, int] = {}
        for each in rank.recorded:
            if each.number is None or not each.is_tracked:
                continue
            if each.is_done:
                finished[each.group_key] = max(each.number, finished.get(each.group_key, 0))
            else:
                first_pending.setdefault(each.group_key, each.number)
        for group, number in first_pending.items():
            finished[group] = max(number - 1, finished.get(group, 0))
    behind = []
    for rank in waiting:
        own = places.awaited(rank)
        if not own or not own.on_gpu or not own.needs_everyone or not own.number:
            continue
        if own.number <= finished.get(own.group_key, 0):
            behind.append(rank)
    return behind if len(behind) <= len(waiting) / 2 else []


def _of_different_calls(
    ranks: list[Rank], position: Callable[[Rank], Hashable]
) -> tuple[str, Sequence[Rank]]:
    most = _largest(ranks, position)
    others = [rank for rank in ranks if rank not in most]
    # That a side has left the other's loop shows in the source, and needs no vote.
    for side, other_side in ((others, most), (most, others)):
        parting = how_it_parted(side[0], other_side[0])
        if parting and parting in _LEFT_A_LOOP and len(_by(side, position)) == 1:
            return parting, side
    # A rank that is still in an earlier collective has not yet had the chance to differ.
    if len(others) < len(most) and not 0 < _number(others[0]) < _number(most[0]):
        return how_it_parted(others[0], most[0]) or "another", others
    return "apart", ()


def _of_different_shapes(ranks: list[Rank]) -> tuple[str, Sequence[Rank]]:
    # gloo aborts a rank that is sent more than it has room for, and its shape dies with it. It is
    # smaller than the largest.
    known = [rank for rank in ranks if _size(rank)]
    aborted = _overran(ranks)
    classes = sorted(_by(known, _size), key=lambda side: _size(side[0]) or ())
    if len(classes) == 1:
        classes.insert(0, aborted)
    else:
        classes[0] += aborted
    most = max(classes, key=len)
    others = [rank for side in classes if side is not most for rank in side]
    unknown = len(ranks) - len(most) - len(others)
    return ("shape", others) if len(others) + unknown < len(most) else ("shapes", ())


def _overran(ranks: Sequence[Rank]) -> list[Rank]:
    aborted = [rank for rank in ranks if rank.error == OVERRUN]
    return aborted if any(map(_size, ranks)) else []


def _by(ranks: Sequence[Rank], key: Callable[[Rank], Hashable]) -> list[list[Rank]]:
    groups: dict[Hashable, list[Rank]] = {}
    for rank in ranks:
        groups.setdefault(key(rank), []).append(rank)
    return list(groups.values())


def _largest(ranks: Sequence[Rank], key: Callable[[Rank], Hashable]) -> list[Rank]:
    return max(_by(ranks, key), key=len)


def _number(rank: Rank) -> int:
    """0 where no recorder tells."""
    collective = places.awaited(rank)
    return (collective and collective.number) or 0


def _group(rank: Rank) -> Hashable:
    collective = places.awaited(rank)
    if not collective or collective.group in ("", calls.DEFAULT_GROUP):
        return None
    return collective.group, collective.members


def _name(rank: Rank) -> str | None:
    return places.call_of(rank.stack) or places.implicit_wait(rank)


def _position(rank: Rank) -> Hashable:
    """Ranks may reach the same collective from different lines, as around a broadcast."""
    collective = places.awaited(rank)
    if collective and collective.number is not None:
        return collective.group, collective.number, collective.name
    return _line(rank)


def _line(rank: Rank) -> Hashable:
    call = _name(rank)
    if call and call.startswith(_WITH_A_ROOT) and not call.startswith("reduce_scatter"):
        return call  # the root often has a line of its own
    # Not all of them, because the hook cuts a deep stack short.
    return call, tuple(frame.line for frame in places.users_frames(rank.stack)[-4:])


def _size(rank: Rank) -> tuple[int, str] | None:
    collective = places.awaited(rank)
    return calls.size(collective) if collective else None


def _is_point_to_point(rank: Rank) -> bool:
    collective = places.awaited(rank)
    return collective is not None and collective.name.startswith(_POINT_TO_POINT)
