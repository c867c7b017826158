"""Whether an advisory's conditions hold for a machine and a stack."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from envfix.knowledge.advisory import Advisory, Condition, PackageRange
from envfix.knowledge.database import Database
from envfix.knowledge.facts import NUMERIC, Facts
from envfix.knowledge.finding import Finding
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import Range


@dataclass(frozen=True)
class Situation:
    """All that is known. What is missing from it is unknown, not absent."""

    facts: Facts = field(default_factory=dict)
    stack: Stack = field(default_factory=Stack)
    environ: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Match:
    advisory: Advisory
    condition: Condition
    evidence: tuple[str, ...]

    @property
    def steers(self) -> bool:
        """Whether a lock tries to escape it, by other versions."""
        advisory = self.advisory
        is_known_bug = (
            advisory.kind == "version-bug" and advisory.proven and advisory.severity != "info"
        )
        return is_known_bug and bool(self.condition.packages)

    @property
    def rules_out(self) -> bool:
        """Whether a lock must escape it."""
        return (
            self.steers and self.advisory.severity == "error" and not self.advisory.needs_evidence
        )

    @property
    def is_warned_of(self) -> bool:
        """Whether it is a bug of these versions that is reported before anything has failed."""
        advisory = self.advisory
        is_bug = advisory.kind == "version-bug" and advisory.severity != "info"
        return is_bug and bool(self.condition.packages) and not advisory.needs_evidence

    def __str__(self) -> str:
        return f"{', '.join(self.evidence)}: {self.advisory.summary} [{self.advisory.id}]"

    def finding(self) -> Finding:
        if self.advisory.proven:
            return self.advisory.finding(self.evidence)
        return self.advisory.finding(self.evidence, "possible").at_most_warning()


def matches(db: Database, situation: Situation, about: str | None = None) -> list[Match]:
    """Every advisory that is known to apply, those that need evidence included.

    `about` keeps to those that name this package.
    """
    advisories = db.advisories_by_package.get(about, []) if about else db.advisories.values()
    return [match for advisory in advisories if (match := match_of(db, advisory, situation))]


def standing_findings(db: Database, situation: Situation) -> list[Finding]:
    """What can be said before anything has run."""
    return [
        match.finding() for match in matches(db, situation) if not match.advisory.needs_evidence
    ]


def match_of(db: Database, advisory: Advisory, situation: Situation) -> Match | None:
    for condition in advisory.when:
        parts = list(_parts(db, condition, situation))
        if all(parts):
            return Match(advisory, condition, tuple(line for part in parts for line in part or ()))
    return None


def ruled_out(db: Database, advisory: Advisory, situation: Situation) -> bool:
    """Whether a known version or fact contradicts each condition of a version bug.

    Other kinds are never ruled out: their conditions are thresholds for a warning, and the fault
    can strike beyond.
    """
    if advisory.kind != "version-bug" or not advisory.when:
        return False
    return all([] in _parts(db, condition, situation) for condition in advisory.when)


def _parts(db: Database, condition: Condition, situation: Situation) -> Iterator[list[str] | None]:
    """The evidence for each part of the condition: empty if it is false, None if unknown."""
    for name, wanted in condition.packages.items():
        yield _package_evidence(db.packages_of(situation.stack, name), wanted)
    for name, pattern in condition.host.items():
        yield _host_evidence(situation.facts, name, pattern)
    for name, pattern in condition.env.items():
        yield _variable_evidence(situation.environ, name, pattern)


def _package_evidence(packages: list[Package], wanted: PackageRange) -> list[str] | None:
    is_inside = package_in(packages[0], wanted) if packages else None
    if is_inside is None:
        return None
    return [str(packages[0])] if is_inside else []


def _host_evidence(facts: Facts, name: str, pattern: str) -> list[str] | None:
    if not facts.get(name):
        return None
    if name in NUMERIC:
        return [label for label, value in facts[name].items() if value in Range.parse(pattern)]
    return [label for label, value in facts[name].items() if _fits(value, pattern)]


def _variable_evidence(
    environ: Mapping[str, str] | None, name: str, pattern: str
) -> list[str] | None:
    if environ is None:
        return None
    value = environ.get(name, "")
    if not _fits(value, pattern):
        return []
    return [f"{name}={value}" if value else f"{name} is not set"]


def package_in(package: Package, wanted: PackageRange) -> bool | None:
    """None if that depends on a channel or a build number which is not known."""
    if package.version not in wanted.version:
        return False
    if (wanted.origin and package.origin is None) or (
        wanted.build_number and package.build_number is None
    ):
        return None
    if wanted.origin and not _fits(package.origin or "", wanted.origin):
        return False
    return not wanted.build_number or str((package.build_number or 0) % 100) in wanted.build_number


def _fits(value: str, patterns: str) -> bool:
    """`patterns` are shell-style, and joined with `|`."""
    return any(fnmatchcase(value.lower(), pattern) for pattern in patterns.lower().split("|"))
