"""The pairs to measure, the trials that were made, and the ranges that follow from them."""

import itertools
import re
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from envfix.base import toml
from envfix.packages.versions import version

PAIRS = Path(__file__).parents[1] / "pairs.toml"
RECORD = Path(__file__).parents[1] / "pair-trials.tsv"
WORKS, UNINSTALLABLE, NOT_TRIED, IMPORT = "works", "uninstallable", "not tried", "import"

_MISSING_FROM = re.compile(r"(?:cannot import name '\w+' from|No module named|module) '(\w+)")


@dataclass(frozen=True)
class Pair:
    """The keys are explained in pairs.toml."""

    library: str
    partner: str
    steps: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()
    with_partner: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    since: str = "0"
    unrelated: tuple[str, ...] = ()


def read_pairs():
    pairs = []
    for table in toml.loads(PAIRS.read_text())["pairs"]:
        keys = {key: tuple(v) if isinstance(v, list) else v for key, v in table.items()}
        pairs.append(Pair(**keys))
    return pairs


def read_repositories():
    return toml.loads(PAIRS.read_text())["repositories"]


def module_of(name):
    return name.replace("-", "_")


@dataclass(frozen=True)
class Trial:
    library: str
    release: str
    partner: str
    partner_release: str
    torch: str
    result: str  # one of the four constants, or the name of the step that failed
    raised_in: str = ""  # the last package in the traceback, apart from the partner
    error: str = ""

    @property
    def point(self):
        return self.release, self.partner_release

    @property
    def failure(self):
        """Two trials failed in the same way if this is equal."""
        return self.result, self.error

    def __str__(self):
        return f"{self.library} {self.release} with {self.partner} {self.partner_release}"


def read_record(path=RECORD):
    if not path.exists():
        return []
    return [Trial(*line.split("\t")) for line in path.read_text().splitlines()[1:]]


def write_record(trials, path=RECORD):
    def order(trial):
        return trial.library, trial.partner, *map(version, trial.point)

    rows = [[field.name for field in fields(Trial)], *map(astuple, sorted(trials, key=order))]
    unfinished = path.with_suffix(".part")
    unfinished.write_text("".join("\t".join(row).rstrip() + "\n" for row in rows))
    unfinished.replace(path)


def trials_of(pair, trials):
    return [each for each in trials if (each.library, each.partner) == (pair.library, pair.partner)]


def is_clash(pair, trial):
    """Whether it failed, and the error does not point at a third package."""
    if any(text in trial.error for text in pair.unrelated):
        return False
    both = (module_of(pair.library), module_of(pair.partner))
    missing_from = _MISSING_FROM.search(trial.error)
    if missing_from and missing_from[1] not in both:
        return False
    return trial.raised_in == module_of(pair.library)


@dataclass(frozen=True)
class Span:
    first: str
    last: str

    @classmethod
    def of(cls, releases):
        return cls(min(releases, key=version), max(releases, key=version))

    def __contains__(self, release):
        return version(self.first) <= version(release) <= version(self.last)

    def __str__(self):
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class Block:
    """Releases of the library and of its partner that fail together, all in one way."""

    releases: Span
    partner_releases: Span
    failure: tuple[str, str]

    def __contains__(self, point):
        return point[0] in self.releases and point[1] in self.partner_releases

    @property
    def corners(self):
        return list(itertools.product(astuple(self.releases), astuple(self.partner_releases)))

    def covers(self, other):
        return all(corner in self for corner in other.corners)

    def joined_to(self, other):
        """The smallest block that covers both."""
        releases, partners = zip(*self.corners, *other.corners, strict=True)
        return Block(Span.of(releases), Span.of(partners), self.failure)


def blocks_of(pair, trials):
    """All that may be claimed of a pair, from its trials.

    A block reaches from one release of the library to another, over those releases of the partner
    between which both were seen to fail in the same way. No trial inside it may have worked.
    """
    working = [trial for trial in trials if trial.result == WORKS]
    controlled = {trial.release for trial in working}
    clashes = [trial for trial in trials if is_clash(pair, trial)]
    found = []
    for failure in dict.fromkeys(trial.failure for trial in clashes):
        alike = [trial for trial in clashes if trial.failure == failure]
        # A control has the same library, torch and other packages, and another partner.
        controls = controlled.intersection(trial.release for trial in alike)
        contrary = [trial.point for trial in trials if _contradicts(trial, failure)]
        runs = _runs(alike, contrary)
        candidates = []
        for (first, one), (last, other) in itertools.combinations_with_replacement(runs, 2):
            low = max(one.first, other.first, key=version)
            high = min(one.last, other.last, key=version)
            block = Block(Span(first, last), Span(low, high), failure)
            if version(low) <= version(high) and not any(point in block for point in contrary):
                candidates.append(block)
        candidates = list(dict.fromkeys(candidates))
        for block in candidates:
            is_largest = not any(other != block and other.covers(block) for other in candidates)
            if is_largest and any(release in block.releases for release in controls):
                found.append(block)
    return found


def _contradicts(trial, failure):
    """Another error may hide this one. But a failure at import cannot hide behind a later step."""
    if trial.result == WORKS:
        return True
    return failure[0] == IMPORT and trial.result not in (IMPORT, UNINSTALLABLE)


def _runs(alike, contrary):
    """Each release of the library, the lowest first, with each span of the partner that fails."""
    runs = []
    for release in sorted({trial.release for trial in alike}, key=version):
        has_failed = {other: False for own, other in contrary if own == release}
        has_failed |= {trial.partner_release: True for trial in alike if trial.release == release}
        for failed, group in itertools.groupby(sorted(has_failed, key=version), has_failed.get):
            if failed:
                others = list(group)
                runs.append((release, Span(others[0], others[-1])))
    return runs
