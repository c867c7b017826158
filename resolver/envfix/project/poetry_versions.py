"""Poetry's version constraints, in the syntax of PEP 440."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from envfix.base.errors import BadInput

_TERM = re.compile(r"(\^|~=|~|===|==|=|!=|<=|>=|<|>)?\s*v?([\w.*+!-]+)[\s,]*")


def alternatives(constraint: str, where: str) -> list[str]:
    """One for each side of a `||`. An empty one allows any version."""
    try:
        return [_specifiers(part.strip()) for part in re.split(r"\|\|?", constraint)]
    except (InvalidSpecifier, InvalidVersion):
        raise BadInput(f"{where}: {constraint[:80]!r} is not a version constraint") from None


def _specifiers(text: str) -> str:
    if _TERM.sub("", text):
        raise InvalidSpecifier(text)
    terms = ",".join(
        _term(operator, number) for operator, number in _TERM.findall(text) if number != "*"
    )
    SpecifierSet(terms)
    return terms


def _term(operator: str, number: str) -> str:
    number = re.sub(r"(\.[xX*])+$", ".*", number)
    if operator in ("", "=", "=="):
        return f"=={number}"
    if operator == "!=":
        return f"!={number}"
    number = number.removesuffix(".*")
    if operator == "===":
        return operator + number
    version = Version(number)
    release = version.release
    if operator == "^":  # the first part that is not zero stays
        fixed = next((index for index, part in enumerate(release) if part), len(release) - 1)
    elif operator == "~" or (operator == "~=" and len(release) == 1):
        fixed = min(1, len(release) - 1)
    else:
        return operator + version.public  # PEP 440 has no ranges of builds such as +cu118
    limit = ".".join(map(str, (*release[:fixed], release[fixed] + 1)))
    return f">={version.public},<{limit}"
