"""Finds the bad node or link by testing small groups at once.

One bad node takes at most five rounds however many nodes there are, and one bad link about
2 log2 N.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Group = tuple[int, ...]
# One round: each group's bandwidth, or None if it failed.
Probe = Callable[[Sequence[Group]], list[float | None]]

_SLOW = 0.25  # of the best pair; networks are shared, so only a large gap counts


@dataclass
class Culprits:
    """`everywhere` says that no member is left that is known to be good."""

    nodes: list[int] = field(default_factory=list)
    links: list[Group] = field(default_factory=list)
    everywhere: bool = False


def locate(members: Sequence[int], probe: Probe, *, failed: bool) -> Culprits:
    """`failed` says that all members together failed. Otherwise this looks for what is slow."""
    if len(members) == 2:
        if failed:
            return Culprits(links=[tuple(members)])
        return Culprits()
    pairs = [(members[index], members[index + 1]) for index in range(0, len(members) - 1, 2)]
    speeds = probe(pairs)
    floor = 0.0
    if not failed:
        floor = _SLOW * max(speed or 0 for speed in speeds)

    def probe_for_bad(groups: Sequence[Group]) -> list[Group]:
        return _bad(groups, probe(groups), floor)

    suspects = _bad(pairs, speeds, floor)
    if not suspects and len(members) % 2:  # the last member has been in no pair
        suspects = probe_for_bad([(members[0], members[-1])])
    if not suspects and failed:
        suspects = _distant_pair(members, lambda group: bool(probe_for_bad([group])))
    if not suspects:
        return Culprits()

    accused = [member for pair in suspects for member in pair]
    partners = sorted(set(members) - set(accused))
    if not partners:
        return Culprits(everywhere=True)
    # A member that fails with a good partner too is at fault itself. A partner serves one a round.
    nodes = []
    for start in range(0, len(accused), len(partners)):
        retests = list(zip(accused[start:], partners, strict=False))
        nodes += [member for member, _ in probe_for_bad(retests)]
    links = [pair for pair in suspects if set(pair).isdisjoint(nodes)]
    if links:
        links = probe_for_bad(links)
    return Culprits(nodes=nodes, links=links)


def _bad(groups: Sequence[Group], speeds: list[float | None], floor: float) -> list[Group]:
    results = zip(groups, speeds, strict=True)
    return [group for group, speed in results if speed is None or speed < floor]


def _distant_pair(members: Sequence[int], fails: Callable[[Group], bool]) -> list[Group]:
    """The two ends of a bad link between members that are not neighbours.

    The shortest failing run of members ends in one of them. A second bisection finds the other.
    """

    def shortest(low: int, high: int, extra: Group) -> int:
        """How many of the first members it takes to fail together with `extra`."""
        while low < high:
            middle = (low + high) // 2
            if fails((*members[:middle], *extra)):
                high = middle
            else:
                low = middle + 1
        return low

    second = shortest(3, len(members), ())
    first = shortest(1, second - 1, (members[second - 1],))
    return [(members[first - 1], members[second - 1])]
