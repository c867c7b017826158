"""Finds the signatures and the reports among a log's lines, in one pass."""

import re
from collections.abc import Sequence

import ahocorasick_rs

from envfix.diagnose.logs import rules
from envfix.diagnose.logs.lines import LogLine
from envfix.diagnose.logs.rules import EndingLine
from envfix.diagnose.signatures import Sighting, counts
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database


class SignatureSearch:
    def __init__(self, db: Database, situations: Sequence[Situation]) -> None:
        self._db, self._situations = db, situations
        self._signatures = [
            (advisory, signature)
            for advisory in db.advisories.values()
            for signature in advisory.signatures
        ]
        known = [*rules.endings().reports, EndingLine("complaint", db.log_patterns.failures)]
        self._reports = [(text, report) for report in known for text in report.texts]
        needles = [signature.text for _, signature in self._signatures]
        self._automaton = ahocorasick_rs.AhoCorasick(needles + [text for text, _ in self._reports])
        self._counts: dict[int, bool] = {}

    def in_line(self, line: LogLine, index: int) -> tuple[list[Sighting], EndingLine | None]:
        """The prefix is searched too, in case it has taken in the start of a message."""
        whole = line.prefix + line.text
        matches = self._automaton.find_matches_as_indexes(whole, overlapping=True)
        sightings: list[Sighting] = []
        for number in sorted({number for number, _, _ in matches}):
            if number >= len(self._signatures):
                _, report = self._reports[number - len(self._signatures)]
                if re.search(report.pattern, line.text) or re.search(report.pattern, whole):
                    return sightings, report
                continue
            advisory, signature = self._signatures[number]
            has_all = all(part in whole for part in signature.also)
            if has_all and not any(part in line.text for part in signature.unless):
                shown = line.text if signature.text in line.text else whole
                sighting = Sighting(advisory, signature, shown.strip(), index)
                if self._may_apply(number, sighting):
                    sightings.append(sighting)
        return sightings, None

    def _may_apply(self, number: int, sighting: Sighting) -> bool:
        if number not in self._counts:
            self._counts[number] = any(
                counts(self._db, sighting, situation) for situation in self._situations
            )
        return self._counts[number]
