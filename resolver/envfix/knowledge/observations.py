"""What envfix can see for itself, whatever the versions: compat/observations.toml.

These belong to the code that makes them, so a newer edition of the database does not replace them.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base import records
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.finding import Cause, Confidence, Finding, Retry, Severity

PATH = Path(__file__).parents[1] / "compat/observations.toml"


@dataclass(frozen=True)
class Variant:
    """What is said differently of one form of an observation."""

    summary: str | None = None
    cause: Cause | None = None
    severity: Severity | None = None
    remedy: str | None = None
    retry: Retry | None = None  # in place of its cause's; the variant then needs its own summary


@dataclass(frozen=True)
class Observation:
    summary: str
    cause: Cause
    severity: Severity
    explanation: str
    remedy: str
    variants: dict[str, Variant] = field(default_factory=dict)

    def as_advisory(self, name: str) -> Advisory:
        return Advisory(
            id=name,
            summary=self.summary,
            cause=self.cause,
            kind="observation",
            severity=self.severity,
            confidence="confirmed",
            explanation=self.explanation,
            remedy=self.remedy,
            sources=(),
        )


def observed(
    name: str,
    evidence: Iterable[str],
    confidence: Confidence = "certain",
    variant: str | None = None,
) -> Finding:
    observation = _observations()[name]
    finding = observation.as_advisory(name).finding(evidence, confidence)
    if variant is None:
        return finding
    changes = vars(replace(observation.variants[variant], retry=None))
    return replace(finding, **{key: value for key, value in changes.items() if value})


def retry_of_variant(finding: Finding) -> Retry | None:
    """A finding from another node's report shows its variant only by the summary."""
    observation = _observations().get(finding.id)
    variants = observation.variants.values() if observation else ()
    return next((each.retry for each in variants if each.summary == finding.summary), None)


@functools.cache
def _observations() -> dict[str, Observation]:
    from envfix.base import toml

    return records.load(dict[str, Observation], toml.loads(PATH.read_text(encoding="utf-8")))
