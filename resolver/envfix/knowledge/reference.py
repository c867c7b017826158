"""An advisory in words, for `db show` and the reference page."""

from envfix.knowledge.advisory import Advisory, Condition, PackageRange

_CONFIDENCE = {
    "fixed-upstream": "fixed upstream",
    "confirmed": "confirmed by its maintainers or their documentation",
    "reproduced": "reproduced",
    "reported": "reported by users, unproven",
}


def sections(advisory: Advisory) -> dict[str, list[str]]:
    found = {
        "Kind": [_kind(advisory)],
        "Explanation": [advisory.explanation],
        "Applies when": [_condition(condition) for condition in advisory.when],
        "Log text": [
            " ... ".join((signature.text, *signature.also)) for signature in advisory.signatures
        ],
        "Remedy": [advisory.remedy],
        "Will not help": list(advisory.folklore),
        "Sources": list(advisory.sources),
    }
    return {title: lines for title, lines in found.items() if lines}


def _kind(advisory: Advisory) -> str:
    if advisory.kind == "observation":
        return f"{advisory.cause}, {advisory.severity}; observed by envfix itself"
    certainty = _CONFIDENCE[advisory.confidence]
    kind = f"{advisory.cause}, {advisory.kind}, {advisory.severity}; {certainty}"
    if advisory.needs_evidence:
        return f"{kind}; reported only with evidence from a log or a burn-in"
    return kind


def _condition(condition: Condition) -> str:
    parts = [_package(name, wanted) for name, wanted in condition.packages.items()]
    parts += [f"{name} {pattern}" for name, pattern in condition.host.items()]
    parts += [
        f"{name}={pattern}" if pattern else f"{name} unset"
        for name, pattern in condition.env.items()
    ]
    return " and ".join(parts)


def _package(name: str, wanted: PackageRange) -> str:
    words = f"{name} {wanted.version}"
    if wanted.build_number:
        words += f" build {wanted.build_number}"
    if wanted.origin:
        words += f" from {wanted.origin}"
    return words
