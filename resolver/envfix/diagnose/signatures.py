"""Finds the signatures of advisories in a piece of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import get_args

from envfix.knowledge.advisory import Advisory, Signature
from envfix.knowledge.conditions import Situation, match_of, ruled_out
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Confidence, Severity

# The characters on either side that count as a signature's line, in a log without line breaks.
REACH = 400


@dataclass(frozen=True)
class Sighting:
    advisory: Advisory
    signature: Signature
    line: str
    offset: int


def sightings(db: Database, text: str, situation: Situation) -> list[Sighting]:
    """The first sighting of each signature that the situation allows, in the order of the text."""
    found = []
    for advisory in db.advisories.values():
        for signature in advisory.signatures:
            sighting = next(occurrences(advisory, signature, text), None)
            if sighting and counts(db, sighting, situation):
                found.append(sighting)
    return sorted(found, key=lambda sighting: sighting.offset)


def counts(db: Database, sighting: Sighting, situation: Situation) -> bool:
    if sighting.signature.needs_condition:
        return match_of(db, sighting.advisory, situation) is not None
    return not ruled_out(db, sighting.advisory, situation)


def occurrences(advisory: Advisory, signature: Signature, text: str) -> Iterator[Sighting]:
    at = text.find(signature.text)
    while at >= 0:
        end = at + len(signature.text)
        before = text[max(0, at - REACH) : at].rpartition("\n")[2]
        line = before + signature.text + text[end : end + REACH].partition("\n")[0]
        if qualifies(signature, line):
            yield Sighting(advisory, signature, line.strip(), at)
        at = text.find(signature.text, end)


def qualifies(signature: Signature, line: str) -> bool:
    has_all = all(part in line for part in (signature.text, *signature.also))
    return has_all and not any(part in line for part in signature.unless)


def likeliest_first(
    db: Database, found: Iterable[Sighting], situation: Situation
) -> list[Sighting]:
    """A sure text first, then the worse, then an advisory known to apply, then the earlier."""

    def rank(sighting: Sighting) -> tuple[int, ...]:
        return (
            get_args(Confidence).index(sighting.signature.confidence),
            get_args(Severity).index(sighting.advisory.severity),
            match_of(db, sighting.advisory, situation) is None,
            sighting.offset,
        )

    return sorted(found, key=rank)
