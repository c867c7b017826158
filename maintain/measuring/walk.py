"""Chooses the trials that find the border between working and broken for one pair.

Think of a table with a column for each release of the library, and a row for each of its partner.
The walk takes a column, and goes from its oldest and its newest row towards the partner of the
library's own time, until a trial works. It follows each error that it meets along the column and
along the row, by bisection, to where that error ends.
"""

import bisect
import functools
import itertools
import re

from envfix.packages.versions import major_minor, version
from measuring.record import UNINSTALLABLE, WORKS, Span, blocks_of, is_clash


class Walk:
    def __init__(self, pair, bench, trials):
        """`trials` are the pair's earlier ones. `bench` knows the releases and makes new trials."""
        self.pair, self.bench = pair, bench
        self.trials = {trial.point: trial for trial in trials}
        releases = bench.releases(pair.library)
        self.releases = [each for each in releases if version(each) >= version(pair.since)]

    def turns(self, first=()):
        """Pauses after each piece of work, so that the other pairs get their turn.

        `first` are releases of the library to begin with.
        """
        for release in [*first, *coarse_to_fine(ends_of_series(self.releases))]:
            partners = self.bench.partners(self.pair, release)
            if not partners:
                continue
            home = partners.index(self.bench.partner_of_its_time(self.pair, release))
            yield from self._approach(release, partners[: home + 1])
            yield from self._approach(release, partners[home:][::-1])
            self._join_blocks()

    def _approach(self, release, partners):
        """`partners` begin with the furthest from the library's time."""
        points = [(release, partner) for partner in partners]
        at = 0
        while at < len(points) - 1:
            # A failure that was met while following another error has yet to be followed itself.
            is_covered = any(points[at] in block for block in self._blocks())
            if is_covered and points[at] not in self.trials:
                at += 1
                continue
            trial = self._trial(points[at])
            if trial.result == WORKS or not self._has_control(points[-1]):
                yield
                return
            if is_clash(self.pair, trial):
                at += self._reach(points[at:], self.pair.partner)
                self._follow_row(points[at], trial.partner_release)
            elif trial.result != UNINSTALLABLE:
                at += (len(points) - at) // 2  # where a third package's error ends is of no use
            at += 1
            yield

    def _join_blocks(self):
        """Two blocks of one error that touch may be parts of a larger one. Its corners tell."""
        for one, other in itertools.combinations(self._blocks(), 2):
            are_touching = any(corner in one for corner in other.corners) or any(
                corner in other for corner in one.corners
            )
            if one.failure == other.failure and are_touching:
                for corner in filter(self._is_allowed, one.joined_to(other).corners):
                    self._trial(corner)

    def _follow_row(self, point, outermost):
        """Finds the oldest and newest library with this error, and how far out it goes there."""
        release, partner = point
        at = self.releases.index(release)
        for releases in (self.releases[at:], self.releases[: at + 1][::-1]):
            last = releases[self._reach([(each, partner) for each in releases], self.pair.library)]
            low, high = sorted([version(partner), version(outermost)])
            others = self.bench.partners(self.pair, last)
            outwards = [(last, each) for each in others if low <= version(each) <= high]
            if version(outermost) < version(partner):
                outwards.reverse()
            self._reach(outwards, self.pair.partner)

    def _reach(self, points, moving):
        """The index of the last point that fails as the first does. `moving` names what varies."""
        failure = self._trial(points[0]).failure
        releases = [point[0 if moving == self.pair.library else 1] for point in points]
        while True:
            known = {at: self.trials[each] for at, each in enumerate(points) if each in self.trials}
            others = [at for at, trial in known.items() if trial.failure != failure]
            others += [at for at, each in enumerate(points) if self._lies_between_working(each)]
            outside = min(others, default=len(points))
            inside = max(at for at in known if at < outside)
            if inside + 1 >= outside:
                return inside
            errors = [known[at].error for at in (inside, outside) if at in known]
            gap = releases[inside : outside + 1]
            step = self._where_a_name_changes(moving, gap, errors)
            if step == 0:
                return inside
            if step is None:
                step = halfway(gap) if others else len(gap) - 1
            at = min(inside + step, outside - 1)
            if self._is_allowed(points[at]):
                self._trial(points[at])
            else:
                end = inside + first_unlike(points[inside : at + 1], self._is_allowed)
                points, releases = points[:end], releases[:end]

    def _lies_between_working(self, point):
        """Such a point is seldom worth a trial."""
        column = [trial for trial in self.trials.values() if trial.release == point[0]]
        working = [trial.partner_release for trial in column if trial.result == WORKS]
        return bool(working) and point not in self.trials and point[1] in Span.of(working)

    def _is_allowed(self, point):
        return point[1] in self.bench.partners(self.pair, point[0])

    def _where_a_name_changes(self, package, releases, errors):
        """The last of `releases` before a name from an error enters or leaves the source.

        An error usually ends there, and reading a release is much cheaper than trying it.
        """
        for error in filter(name_in, errors):
            found = re.search(r"cannot import name '\w+' from '([\w.]+)'", error)
            sought = {"word": name_in(error), "module": found[1] if found else ""}
            has_it = functools.partial(self.bench.mentions, package, **sought)
            if has_it(releases[0]) != has_it(releases[-1]):
                return first_unlike(releases, has_it) - 1
        return None

    def _has_control(self, home):
        """Whether this release of the library works at all. If not, its errors say nothing."""
        column = [trial for trial in self.trials.values() if trial.release == home[0]]
        return any(trial.result == WORKS for trial in column) or self._trial(home).result == WORKS

    def _blocks(self):
        return blocks_of(self.pair, list(self.trials.values()))

    def _trial(self, point):
        if point not in self.trials:
            self.trials[point] = self.bench.run(self.pair, *point)
        return self.trials[point]


def first_unlike(items, test):
    """The index of the first item for which `test` does not answer as for the first of all."""
    at_first = test(items[0])
    return bisect.bisect_left(items, True, key=lambda item: test(item) != at_first)


def name_in(error):
    """The name that an error misses or refuses."""
    found = re.search(r"(?:name|named|attribute|arguments?:?|Error:) '([\w.]+)'", error)
    return found[1].rpartition(".")[2] if found else None


def ends_of_series(releases):
    """The last of each minor series, in the order given."""
    return list({major_minor(release): release for release in releases}.values())


def halfway(releases):
    """The index to try between the first and the last. Most changes come with a minor release."""
    ends = [each for each in ends_of_series(releases) if each not in (releases[0], releases[-1])]
    if ends:
        return releases.index(ends[len(ends) // 2])
    if major_minor(releases[0]) != major_minor(releases[1]):
        return 1
    return len(releases) // 2


def coarse_to_fine(releases):
    """The newest, then the middle one, then the quarters and so on. Any start is a fair sample."""
    order = releases[-1:]
    gaps = [releases[:-1]]
    while gaps:
        gap = gaps.pop(0)
        if gap:
            middle = len(gap) // 2
            order.append(gap[middle])
            gaps += [gap[middle + 1 :], gap[:middle]]
    return order
