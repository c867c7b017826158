"""Whether ranks that stand still are stuck, or may only be waiting for a slow GPU.

A GPU's collectives are queued behind its kernels. So ranks behind one long kernel, or in one long
transfer, look just like ranks whose collective will never finish. They are stuck only if one of
their collectives cannot finish, or if none of them has anything to wait for but the others.
"""

from collections.abc import Hashable, Sequence

from envfix.diagnose.ranks import calls, places, sides
from envfix.diagnose.ranks.model import Collective, Rank

_SLOWEST_LINK = 10_000  # elements a second, far below any network that works
_FAILED = ("raised", "crashed")


def doubts(ranks: Sequence[Rank], quiet: float) -> list[str]:
    """What a healthy job could be doing. `quiet` is for how many seconds no rank has moved."""
    records = _Records(ranks)
    living = [rank for rank in ranks if not rank.has_ended]
    # Until they have joined, the ranks of mp.spawn have no numbers, and their parent is among them.
    all_join = all(places.is_joining(rank.stack) for rank in living if rank.number is not None)
    hopeful = [
        rank
        for rank in living
        if (all_join and places.is_joining(rank.stack)) or records.may_wait_for_its_gpu(rank)
    ]
    if not hopeful or _has_failed_rank(ranks) or _has_hopeless_wait(records, living, quiet):
        return []
    if all(places.is_joining(rank.stack) for rank in hopeful):
        return [f"{sides.names(hopeful)} may still be connecting"]
    return [f"{sides.names(hopeful)} may be waiting for a long kernel or a long transfer"]


class _Records:
    """How far each rank has come in each group."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self.ranks = ranks
        self._unrecorded = sum(not rank.recorded for rank in ranks)
        self._furthest: dict[Hashable, dict[int, int]] = {}  # by group, and by place in `ranks`
        for place, rank in enumerate(ranks):
            for call in rank.recorded:
                if call.number is not None:
                    self._furthest.setdefault(call.group_key, {})[place] = call.number
        self._lacking: dict[Hashable, bool] = {}

    def may_wait_for_its_gpu(self, rank: Rank) -> bool:
        awaited = places.awaited(rank)
        if awaited and awaited.number is not None:
            # gloo, too, waits for the kernels that make a tensor on a GPU.
            return (awaited.on_gpu or rank.uses_cuda) and not self._lacks_a_member(awaited)
        return bool(awaited and awaited.on_gpu) or (
            rank.uses_cuda and places.may_wait_for_peers(rank)
        )

    def _lacks_a_member(self, call: Collective) -> bool:
        key = call.group_key, call.number
        if key not in self._lacking:
            numbers = self._furthest[call.group_key].values()
            arrived = sum(number >= (call.number or 0) for number in numbers)
            expected = len(self.ranks) if self._is_of_all(call) else call.group_size or 0
            self._lacking[key] = arrived < len(numbers) or arrived + self._unrecorded < expected
        return self._lacking[key]

    def absent_from(self, call: Collective) -> list[Rank]:
        """The known members of its group that are not known to have called it."""
        furthest = self._furthest[call.group_key]
        members = range(len(self.ranks)) if self._is_of_all(call) else furthest
        return [
            self.ranks[place] for place in members if furthest.get(place, -1) < (call.number or 0)
        ]

    def _is_of_all(self, call: Collective) -> bool:
        return call.group == calls.DEFAULT_GROUP or call.group_size == len(self.ranks)


def _has_failed_rank(ranks: Sequence[Rank]) -> bool:
    return any(rank.state in _FAILED or rank.exit_code for rank in ranks)


def _has_hopeless_wait(records: _Records, living: Sequence[Rank], quiet: float) -> bool:
    for made in calls.awaited_among(records.ranks):
        call = made[0][1]
        absent = records.absent_from(call)
        if calls.differ(made) or any(map(_stands_aside, absent)):
            return True
        if call.needs_everyone and any(rank.has_ended for rank in absent):
            return True
        if not absent and _is_overdue(made, quiet):
            return True
    # Of a send, or of a call that no recorder has, the partner is unknown.
    awaited = filter(None, map(places.awaited, living))
    return any(each.number is None for each in awaited) and any(map(_stands_aside, living))


def _stands_aside(rank: Rank) -> bool:
    """It has stood still for the whole time-out, and not for a peer or for its GPU."""
    is_still = rank.number is not None and rank.state in ("waiting", "stopped")
    return is_still and not places.may_wait_for_peers(rank)


def _is_overdue(made: calls.Calls, quiet: float) -> bool:
    """No kernel is ahead of it on any GPU, and it is too small to take this long."""
    call = made[0][1]
    size = calls.size(call) if call.name != "barrier" else (1, "")
    members = call.group_size or 0
    if size is None or not members or size[0] * members > _SLOWEST_LINK * quiet:
        return False
    if call.needs_everyone and any(each.is_done and each.is_tracked for _, each in made):
        return True
    return len(made) == members and all(each.has_started for _, each in made)
