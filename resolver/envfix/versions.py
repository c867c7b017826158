"""Numeric versions and ranges of them, for packages, drivers, kernels and compute capabilities alike."""

import functools
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

Version = tuple[int, ...]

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
    """The leading numbers of `text`, made comparable: 2.0 equals 2, and a post-release is one more number."""
    match = _RELEASE.match(text)
    if not match:
        raise ValueError(f"{text!r} is not a version")
    numbers = [int(part) for part in match[1].split(".")]
    if match[2]:
        numbers += [0] * (3 - len(numbers)) + [int(match[2])]
    while len(numbers) > 1 and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def is_version(text: str) -> bool:
    return _RELEASE.match(text) is not None


@functools.lru_cache(maxsize=4096)
def major_minor(text: str) -> tuple[int, int]:
    major, minor, *_ = (*version(text), 0)
    return major, minor


@dataclass(frozen=True)
class Range:
    """Alternatives (`|`) of terms that must all hold (`,`), as in `>=3.6,<3.6.6|3.5.*`. `*` is everything."""

    alternatives: tuple[tuple[tuple[str, str], ...], ...]

    @classmethod
    def parse(cls, text: str) -> "Range":
        if text.strip() == "*":
            return cls(((),))
        return cls(tuple(tuple(t for term in part.split(",") for t in _terms(term)) for part in text.split("|")))

    @classmethod
    def union(cls, ranges: Iterable["Range"]) -> "Range":
        return cls(tuple(alternative for one in ranges for alternative in one.alternatives))

    def __contains__(self, text: str) -> bool:
        return _is_within(text, self.alternatives)

    def __str__(self) -> str:
        return "|".join(",".join(op + bound for op, bound in terms) or "*" for terms in self.alternatives)

    def complement(self) -> str:
        """Every other version, in conda's syntax."""
        groups = ("|".join(_OPPOSITES[op] + bound for op, bound in terms) or "<0" for terms in self.alternatives)
        return ",".join(f"({group})" for group in groups)


@functools.lru_cache(maxsize=4096)
def _is_within(text: str, alternatives: tuple[tuple[tuple[str, str], ...], ...]) -> bool:
    if () in alternatives:
        return True
    if not is_version(text):
        return False
    value = version(text)
    return any(all(_OPERATORS[op](value, version(bound)) for op, bound in terms) for terms in alternatives)


def _terms(text: str) -> list[tuple[str, str]]:
    match = _TERM.fullmatch(text.strip())
    if not match or (match[3] and match[1] not in (None, "==")):
        raise ValueError(f"{text.strip()!r} is not a version range")
    if not match[3]:
        return [(match[1] or "==", match[2])]
    *head, last = match[2].split(".")
    return [(">=", match[2]), ("<", ".".join([*head, str(int(last) + 1)]))]
