"""Numeric versions and their ranges, for packages, drivers, kernels and compute capabilities."""

import functools
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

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
