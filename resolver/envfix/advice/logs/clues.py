"""Gathers the clues in a log, and weighs each by how likely it is to be the cause."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import get_args

from envfix.advice.advisory import Advisory, Signature
from envfix.advice.conditions import Situation, match_of
from envfix.advice.database import Database
from envfix.advice.finding import Confidence, Finding
from envfix.advice.logs import lines as log_lines
from envfix.advice.logs.excerpts import GAP
from envfix.advice.logs.tracebacks import Raised, exceptions
from envfix.advice.logs.versions import situations
from envfix.advice.observations import observed
from envfix.advice.signatures import Sighting, counts, occurrences, qualifies

# These are also what the other ranks report when one has failed for a reason of its own.
_DOWNSTREAM = ("collective-mismatch", "rendezvous", "network", "p2p-hang", "killed", "hang")
_PROGRESS = re.compile(r"\b(epoch|step|iter(ation)?|loss)\b\W{0,3}[0-9]|[0-9]%\|", re.IGNORECASE)
_FINISHED = re.compile(
    r"\b(training|run|job) (is |has )?(complete|finished|done)|exits successfully", re.IGNORECASE
)
_WENT_ON = 5  # lines of progress after a clue that show that the run survived it
_RETRIES = 3
# torch passes on a worker's exception so. The type tells enough, if the rest is cut off.
_CARRIED = re.compile(r"Caught (?!Runtime|OS|Connection)\w+Error in ")
_WARNED = re.compile(r"Warning: |\bWARNING\b|^\[?W[0-9 ]")
# The shell's word, on a line of its own or at the end of a progress bar: "it/s]", "45%" or "3s".
_SHELLS_KILLED = re.compile(r"(?:^|[\]%s] ?)Killed *$", re.MULTILINE)
_LONGEST_EVIDENCE = 300


class Weight(IntEnum):
    """The lightest clue names the cause; among equals, the earliest."""

    CERTAIN = 0
    EXCEPTION = 1
    LIKELY = 2
    DOWNSTREAM = 3
    WARNED = 4  # the text of a fatal problem, but in a warning or long before the end
    POSSIBLE = 5
    STUCK = 6
    UNEXPLAINED = 7
    SURVIVED = 8
    HARMLESS = 9


@dataclass(frozen=True)
class Clue:
    weight: Weight
    at: int  # the index of its line
    finding: Finding
    rank: int | None = None
    fatal: bool = True  # shows by itself that the run failed
    tiebreak: tuple[int, bool] = (0, False)
    signature: Signature | None = None  # if an advisory's text gave it


def clues_in(
    db: Database, logs: Sequence[tuple[str, str]], situation: Situation | None = None
) -> list[Clue]:
    """The likeliest cause first. Without a `situation`, each log is asked for its versions."""
    clues = []
    for name, text in logs:
        for clue in _Reader(db, text, situation).clues():
            if len(logs) > 1:
                evidence = tuple(f"{name}: {line}" for line in clue.finding.evidence)
                clue = replace(clue, finding=replace(clue.finding, evidence=evidence))
            clues.append(clue)
    return sorted(clues, key=lambda clue: (clue.weight, clue.at, clue.tiebreak))


class _Reader:
    def __init__(self, db: Database, log: str, situation: Situation | None) -> None:
        self._db, self._patterns = db, db.lore
        self._lines = log_lines.split(log)
        self._text = "\n".join(line.text for line in self._lines)
        self._starts = [0, *itertools.accumulate(len(line.text) + 1 for line in self._lines)]
        self._raised = exceptions(self._patterns, self._lines)
        self._situations = [situation] if situation else situations(log)
        self._progress = [
            index for index, line in enumerate(self._lines) if _PROGRESS.search(line.text[:200])
        ]
        closing_lines = (self._line_of(found.start()) for found in _FINISHED.finditer(self._text))
        self._finished = max(closing_lines, default=-1)

    def clues(self) -> list[Clue]:
        """Once the scheduler has ended the job, later kills and exceptions are its doing."""
        found = list(self._all_clues())
        ends = [
            clue.at
            for clue in found
            if clue.fatal
            and clue.finding.cause == "killed"
            and clue.finding.confidence == "certain"
        ]
        if not ends:
            return found
        return [clue for clue in found if clue.weight == Weight.CERTAIN or clue.at <= min(ends)]

    def _all_clues(self) -> Iterator[Clue]:
        recognised = [self._signature_clue(sighting) for sighting in self._sightings()]
        yield from recognised
        sure_lines = [clue.at for clue in recognised if clue.weight != Weight.POSSIBLE]
        explained = {
            raised.chain
            for raised in self._raised
            if any(raised.at <= line < raised.end for line in sure_lines)
        }
        for raised in self._raised:
            if raised.chain not in explained and not raised.ignored:
                yield self._exception_clue(raised)
        yield from self._failure_clues()
        yield from self._stuck_clues()

    def _line_of(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset) - 1

    def _went_on_after(self, at: int) -> bool:
        later_progress = len(self._progress) - bisect.bisect_right(self._progress, at)
        return self._finished > at or later_progress >= _WENT_ON

    def _ends_on(self, signature: Signature) -> bool:
        """A run never got past a complaint that ends its log, as an error or repeated."""
        last = re.findall(r"^.*[a-z].*$", self._text[-8000:], re.MULTILINE)[-_RETRIES:]
        if len(last) < 2:
            return False
        if last[-1].startswith("[E"):
            return qualifies(signature, last[-1])
        return all(qualifies(signature, line) for line in last)

    def _sightings(self) -> Iterator[Sighting]:
        """The first and the last of each signature."""
        for advisory in self._db.advisories.values():
            for signature in advisory.signatures:
                found = list(itertools.islice(occurrences(advisory, signature, self._text), 1000))
                found = found or list(self._wrapped(advisory, signature))
                for sighting in found[:1] + found[1:][-1:]:
                    if any(counts(self._db, sighting, situation) for situation in self._situations):
                        yield sighting

    def _wrapped(self, advisory: Advisory, signature: Signature) -> Iterator[Sighting]:
        """Terminals and boxed tracebacks break an exception's message into lines."""
        for at, message in self._unwrapped.items():
            for sighting in occurrences(advisory, signature, message):
                yield replace(sighting, offset=self._starts[at])

    @functools.cached_property
    def _unwrapped(self) -> dict[int, str]:
        return {
            raised.at: " ".join(
                line.text.strip() for line in self._lines[raised.at : raised.at + 4]
            )
            for raised in self._raised[:200]
        }

    def _signature_clue(self, sighting: Sighting) -> Clue:
        advisory, signature = sighting.advisory, sighting.signature
        at = self._line_of(sighting.offset)
        raised = next((raised for raised in self._raised if raised.at <= at < raised.end), None)
        # The kernel's and the driver's messages are about a dead process, whatever others print.
        is_from_system = advisory.cause in ("host-oom", "gpu-hardware") and not raised
        survived = self._went_on_after(at) and not is_from_system
        is_error = bool(raised) or (
            advisory.severity == "error" and signature.confidence != "possible"
        )
        fatal = (is_error and not survived) or self._ends_on(signature)
        nearby = self._lines[max(0, at - 1) : at + 1]
        in_warning = not raised and any(_WARNED.search(line.text) for line in nearby)

        if advisory.severity == "info":
            weight, fatal = Weight.HARMLESS, False
        elif signature.confidence == "possible":
            weight = Weight.POSSIBLE
        elif survived or not fatal or (in_warning and advisory.cause not in _DOWNSTREAM):
            weight = Weight.WARNED
        elif advisory.cause in _DOWNSTREAM:
            weight = Weight.DOWNSTREAM
        elif signature.confidence == "certain":
            weight = Weight.CERTAIN
        else:
            weight = Weight.LIKELY
        applies = any(match_of(self._db, advisory, situation) for situation in self._situations)
        return Clue(
            weight=weight,
            at=at,
            finding=advisory.finding(
                [_shortened(sighting.line, signature.text)], signature.confidence
            ),
            rank=raised.rank if raised else self._lines[at].rank,
            fatal=fatal,
            tiebreak=(get_args(Confidence).index(signature.confidence), not applies),
            signature=signature,
        )

    def _exception_clue(self, raised: Raised) -> Clue:
        frames = [line.text.strip() for line in raised.frames]
        own = [frame for frame in frames if "-packages" not in frame and "/lib/python" not in frame]
        evidence = (*(own or frames)[-1:], _shortened(raised.text))
        if self._went_on_after(raised.at):
            finding = observed("exception-survived", evidence, "possible")
            return Clue(Weight.SURVIVED, raised.at, finding, fatal=False)
        if raised.name == "KeyboardInterrupt":
            return Clue(
                Weight.UNEXPLAINED, raised.at, observed("interrupted", evidence, "possible")
            )
        if self._is_aftermath(raised):
            # It counts as last: of what explains nothing, all else says more.
            return Clue(Weight.UNEXPLAINED, len(self._lines), _aftermath(evidence), raised.rank)
        if any(part in raised.text for part in self._patterns.infrastructure):
            return Clue(Weight.UNEXPLAINED, raised.at, _unknown(evidence), raised.rank)
        finding = replace(
            observed("user-exception", evidence, "likely"),
            summary=f"The program raised {raised.name.rpartition('.')[2]}.",
        )
        return Clue(Weight.EXCEPTION, raised.at, finding, raised.rank)

    def _is_aftermath(self, raised: Raised) -> bool:
        """Whether it only carries another exception, or follows from another process's death."""
        patterns, text = self._patterns, raised.text
        if raised is self._raised[-1] and _CARRIED.search(text):
            return False
        return (
            any(part in text for part in (*patterns.wrappers, *patterns.aftermath))
            or text.rstrip(": ") == "Exception"
            or raised.innermost_file.endswith(patterns.aftermath_files)
        )

    def _failure_clues(self) -> Iterator[Clue]:
        if killed := _SHELLS_KILLED.search(self._text):
            at = self._line_of(killed.end() - 1)
            line = self._lines[at]
            advisory = self._db.advisories["host-oom-sigkill"]
            finding = advisory.finding([_shortened(line.text, "Killed")], "likely")
            yield Clue(Weight.LIKELY, at, finding, line.rank)
        last_traceback = self._line_of(self._text.rfind("Traceback (most recent call last)"))
        last_exception = max((raised.at for raised in self._raised), default=-1)
        if last_traceback > last_exception and not self._went_on_after(last_traceback):
            finding = _aftermath(("the last traceback is cut short",))
            yield Clue(Weight.UNEXPLAINED, len(self._lines), finding)
        for text in self._patterns.failures:
            at = self._line_of(self._text.rfind(text))
            if at >= 0 and not self._went_on_after(at):
                finding = _unknown((_shortened(self._lines[at].text, text),))
                yield Clue(Weight.UNEXPLAINED, len(self._lines) - 1, finding, self._lines[at].rank)

    def _stuck_clues(self) -> Iterator[Clue]:
        """For a run that was interrupted, or whose stacks py-spy, faulthandler or gdb dumped."""
        text = self._text
        interrupted = "KeyboardInterrupt" in text or "^C" in text
        dumped = "most recent call first" in text or re.search(
            r"^Thread \w+ \((idle|active)", text, re.M
        )
        if not interrupted and not (dumped and "Fatal Python error" not in text):
            return
        # py-spy writes "name (file:line)" where Python writes "in name".
        stacks = re.sub(r"^\s+(\w+) \(", r"in \1 (", text.rpartition(GAP)[2], flags=re.MULTILINE)
        for stuck in self._patterns.stuck:
            if all(frame in stacks for frame in stuck.frames):
                line = next(line for line in stacks.splitlines() if stuck.frames[0] in line)
                advisory = self._db.advisories[stuck.advisory]
                yield Clue(
                    Weight.STUCK, 0, advisory.finding([_shortened(line), stuck.note], "possible")
                )
                return
        if dumped:
            yield Clue(Weight.UNEXPLAINED, 0, observed("stuck", (), "possible"))


def _unknown(evidence: tuple[str, ...]) -> Finding:
    return observed("unknown-failure", evidence, "possible")


def _aftermath(evidence: tuple[str, ...]) -> Finding:
    return observed("unknown-failure", evidence, "possible", variant="aftermath")


def _shortened(line: str, around: str = "") -> str:
    start = 0
    if len(line) > _LONGEST_EVIDENCE:
        start = max(0, line.find(around) - _LONGEST_EVIDENCE // 3)
    return line[start : start + _LONGEST_EVIDENCE].strip()
