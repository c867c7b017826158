"""How one rank came to be somewhere else than a rank that waits for it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envfix.diagnose.ranks import places
from envfix.diagnose.ranks.model import Block, Collective, Frame, Rank

Parting = Literal["exited", "ran-out", "left", "skipped", "another"]


@dataclass(frozen=True)
class _Fork:
    """The frame in which two stacks part."""

    own: Frame | None  # None if the rank has returned from that function
    waiter: Frame
    below: tuple[Frame, ...]  # the waiter's further frames
    above: tuple[tuple[Frame, Frame], ...] = ()  # the rank's and the waiter's, where they agree

    @property
    def own_blocks(self) -> tuple[Block, ...]:
        return self.own.blocks if self.own else ()

    @property
    def waiters_blocks(self) -> list[Block]:
        """Those that the waiter is in and the other rank is not, the outermost first."""
        here = [block for block in self.waiter.blocks if block not in self.own_blocks]
        return here + [block for frame in self.below for block in frame.blocks]


def how_it_parted(rank: Rank, waiter: Rank) -> Parting | None:
    """None if nothing shows it. The rank may simply not have got as far as the waiter yet.

    It "skipped" if it is past a call that stands under an `if` or after a `continue`, or if its own
    call is the one that has always come next. It "ran-out" or "left" if it is out of a loop that
    the waiter is in, and that makes the call in every round.
    """
    fork = _fork(rank, waiter)
    in_collective = places.awaited(rank) is not None
    from_source = _by_source(rank, fork) if fork else None
    if rank.state in ("returned", "exited"):
        is_after_its_work = not rank.exit_code and from_source in ("ran-out", "skipped")
        is_in_a_loop = fork is not None and any(block.is_loop for block in fork.own_blocks)
        is_cut_short = rank.state == "exited" and is_in_a_loop
        return from_source if is_after_its_work and not is_cut_short else "exited"
    if from_source:
        return from_source
    if in_collective:
        return "skipped" if _is_one_ahead(rank, waiter) else "another"
    return None


def _by_source(rank: Rank, fork: _Fork) -> Parting | None:
    in_collective = places.awaited(rank) is not None
    theirs = fork.waiters_blocks
    own = [block for block in fork.own_blocks if block not in fork.waiter.blocks]
    if own and theirs and own[0].line == theirs[0].line:  # `if` and `else`
        return "another" if in_collective else None

    lead = _lead(fork)
    loops = [block for block in theirs if block.is_loop]
    shared_loops = [block for block in fork.own_blocks if block.is_loop and block not in own]
    is_later_line = fork.own is None or fork.own.line > fork.waiter.line
    if rank.state == "returned":
        is_later_line, shared_loops = True, []
    has_left_them = is_later_line and (in_collective or rank.has_ended or not shared_loops)
    around = [
        (each, other, block) for each, other in fork.above for block in each.blocks if block.is_loop
    ]
    around += [(fork.own, fork.waiter, block) for block in shared_loops if fork.own]
    if around and rank.state not in ("returned", "exited"):
        # The waiter may have left those loops too, and be in them again for the next epoch.
        rounds = _rounds_ahead(around)
        has_call_of_its_own = any(not block.is_loop for block in own)
        if rounds:
            has_left_them = rounds > 0
        elif rounds is None and has_call_of_its_own:
            has_left_them = False
    if loops and has_left_them:
        inside = theirs[theirs.index(loops[-1]) + 1 :]
        may_skip = bool(inside) or loops[-1].has_continue
        if may_skip and (lead is None or lead >= 0):
            return "skipped"
        return "left" if any(loop.has_break for loop in loops) else "ran-out"

    may_skip = any(not block.is_loop for block in theirs)
    may_skip |= any(loop.has_continue for loop in shared_loops[-1:])
    if shared_loops and lead:
        is_past = lead > 0
    else:
        # Without a count, a later line of a shared loop may be one of the round before.
        is_past = is_later_line and (in_collective or not shared_loops or lead == 0)
    return "skipped" if may_skip and is_past else None


def _fork(rank: Rank, waiter: Rank) -> _Fork | None:
    own, theirs = places.users_frames(rank.stack), places.users_frames(waiter.stack)
    for depth, frame in enumerate(theirs):
        below = tuple(theirs[depth + 1 :])
        if depth == len(own):
            return _Fork(None, frame, below) if rank.state == "returned" else None
        if own[depth].function != frame.function:
            return None
        if rank.state == "returned":  # it is past every block, even that of its last line
            if own[depth].line != frame.line or not below:
                return _Fork(
                    Frame(frame.file, 0, frame.function, counts=own[depth].counts), frame, below
                )
        elif own[depth].line != frame.line:
            return _Fork(own[depth], frame, below, tuple(zip(own[:depth], theirs, strict=False)))
    return None


def _lead(fork: _Fork) -> int | None:
    """By how many rounds of the waiter's loops the rank is ahead."""
    own = fork.own
    return (
        _rounds_ahead([(own, fork.waiter, block) for block in fork.waiter.blocks]) if own else None
    )


def _rounds_ahead(loops: Sequence[tuple[Frame, Frame, Block]]) -> int | None:
    """In the first of these loops that differs. Each has the rank's and the waiter's frame."""
    leads = []
    for own, theirs, loop in loops:
        counts = [{count.name: count.value for count in frame.counts} for frame in (own, theirs)]
        for name in loop.counters[:1]:
            if name in counts[0] and name in counts[1]:
                leads.append(counts[0][name] - counts[1][name])
    return next((lead for lead in leads if lead), 0) if leads else None


def _is_one_ahead(rank: Rank, waiter: Rank) -> bool:
    """Whether the rank's call is the one that, each time before, followed the waiter's."""
    own, theirs = places.awaited(rank), places.awaited(waiter)
    if not own or not theirs or _kind(own) == _kind(theirs):
        return False
    past = [_kind(each) for each in waiter.recorded if each.is_done and each.group == theirs.group]
    followers = {after for before, after in itertools.pairwise(past) if before == _kind(theirs)}
    return followers == {_kind(own)}


def _kind(collective: Collective) -> tuple[str, tuple[int, ...] | None]:
    return collective.name, collective.shape
