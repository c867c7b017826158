"""Numeric versions and their ranges, for packages, drivers, kernels and compute capabilities."""

import functools
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # packaging is slow to import, so each function that needs it does so itself
    import packaging.version
    from packaging.specifiers import SpecifierSet

OLDEST_GLIBC = "2.17"  # CentOS 7's. It is assumed where a machine's is not known
NEWEST_GLIBC = "2.99"  # later than any
MOST_GPUS = 1024  # in a request or a lock's header; more is taken for a mistake

Version = tuple[int, ...]
_Term = tuple[str, str]  # an operator and its bound
_Alternatives = tuple[tuple[_Term, ...], ...]

_RELEASE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})*)(?:\.post([0-9]{1,9}))?")
_TERM = re.compile(r"(>=|<=|==|!=|>|<)?\s*([0-9]+(?:\.[0-9]+)*)(\.\*)?")
_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_OPPOSITES = {">=": "<", "<=": ">", "==": "!=", "!=": "==", ">": "<=", "<": ">="}


@functools.lru_cache(maxsize=4096)
def version(text: str) -> Version:
    """The leading numbers of `text`, made comparable.

    2.0 equals 2, and a post-release is one more number.
    """
    match = _RELEASE.match(text)
    if not match:
        raise ValueError(f"{text!r} is not a version")
    release, post = match.groups()
    numbers = [int(part) for part in release.split(".")]
    if post:
        while len(numbers) < 3:  # so that 2.0.post1 stays below 2.0.1
            numbers.append(0)
        numbers.append(int(post))
    while len(numbers) > 1 and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def is_version(text: str) -> bool:
    """Whether `version` can read `text`."""
    return _RELEASE.match(text) is not None


@functools.lru_cache(maxsize=4096)
def major_minor(text: str) -> tuple[int, int]:
    major, minor, *_ = (*version(text), 0)
    return major, minor


def series_of(text: str) -> str:
    """The first two numbers of a version: 3.11 of 3.11.7."""
    return "{}.{}".format(*major_minor(text))


def pep440(text: str) -> "packaging.version.Version | None":
    """The version as pip reads it. None for one that pip rejects, such as 1.1.1w."""
    import packaging.version

    try:
        return packaging.version.Version(text)
    except packaging.version.InvalidVersion:
        return None


def allows_series(versions: "SpecifierSet", series: str) -> bool:
    """Whether some release of a series, such as Python 3.11, is among these versions."""
    from packaging.specifiers import SpecifierSet

    releases = SpecifierSet(f">={series}.0,=={series}.*")
    return not versions.to_range().is_disjoint(releases.to_range())


def conda_allows_series(ranges: Iterable[str], series: str) -> bool:
    """Whether some release of a series is in all these ranges, which are in conda's syntax.

    py-rattler cannot intersect ranges. The answer can only change at a patch release that a range
    names, so those and the ones after them are tried.
    """
    import rattler

    texts = [text or "*" for text in ranges]
    named = re.findall(rf"(?<![0-9.]){re.escape(series)}\.([0-9]+)", " ".join(texts))
    patches = {0, 1, *map(int, named), *(int(patch) + 1 for patch in named)}
    specs = [rattler.VersionSpec(text) for text in texts]
    releases = [rattler.Version(f"{series}.{patch}") for patch in patches]
    return any(all(spec.matches(release) for spec in specs) for release in releases)


@dataclass(frozen=True)
class Range:
    """Alternatives (`|`) of terms that must all hold (`,`), as in `>=3.6,<3.6.6|3.5.*`.

    `*` is everything: an alternative without terms.
    """

    alternatives: _Alternatives

    @classmethod
    def parse(cls, text: str) -> "Range":
        if text.strip() == "*":
            return cls(((),))
        alternatives = []
        for alternative in text.split("|"):
            terms = []
            for term in alternative.split(","):
                terms += _terms(term)
            alternatives.append(tuple(terms))
        return cls(tuple(alternatives))

    @classmethod
    def union(cls, ranges: Iterable["Range"]) -> "Range":
        alternatives: list[tuple[_Term, ...]] = []
        for version_range in ranges:
            alternatives += version_range.alternatives
        return cls(tuple(alternatives))

    def __contains__(self, text: str) -> bool:
        return _is_within(text, self.alternatives)

    def __str__(self) -> str:
        texts = []
        for terms in self.alternatives:
            text = ",".join(op + bound for op, bound in terms)
            texts.append(text or "*")
        return "|".join(texts)

    def complement(self) -> str:
        """Every other version, in conda's syntax."""
        groups = []
        for terms in self.alternatives:
            opposite = "|".join(_OPPOSITES[op] + bound for op, bound in terms)
            groups.append(opposite or "<0")  # the opposite of everything is nothing
        return ",".join(f"({group})" for group in groups)


@functools.lru_cache(maxsize=4096)
def _is_within(text: str, alternatives: _Alternatives) -> bool:
    if () in alternatives:
        return True
    if not is_version(text):
        return False
    value = version(text)
    return any(_meets_all(value, terms) for terms in alternatives)


def _meets_all(value: Version, terms: Iterable[_Term]) -> bool:
    return all(_OPERATORS[op](value, version(bound)) for op, bound in terms)


def _terms(text: str) -> list[_Term]:
    """One term, or two for a wildcard: `3.5.*` is `>=3.5` and `<3.6`."""
    text = text.strip()
    match = _TERM.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a version range")
    op, bound, wildcard = match.groups()
    if not wildcard:
        return [(op or "==", bound)]
    if op not in (None, "=="):
        raise ValueError(f"{text!r} is not a version range")
    *head, last = bound.split(".")
    following = ".".join([*head, str(int(last) + 1)])
    return [(">=", bound), ("<", following)]
