"""Whose fault an exception is, when no advisory knows its text: compat/exceptions.toml."""

import re
from dataclasses import replace

from envfix.diagnose.logs import rules
from envfix.diagnose.logs.events import is_echo
from envfix.diagnose.logs.lines import quoted
from envfix.diagnose.logs.rules import BlameRule
from envfix.diagnose.logs.tracebacks import LoggedException
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.knowledge.patterns import Patterns

MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")

# Code often catches these and raises something vaguer.
_BEHIND_OTHERS = ("network", "filesystem", "disk-full", "toolchain", "missing-package")


def blame(patterns: Patterns, raised: LoggedException) -> tuple[Finding, LoggedException]:
    """The finding, and the exception of the chain that it rests on."""
    telling = [each for each in raised.chain if not is_echo(patterns, each)]
    if not telling:
        return _only_an_echo(raised), raised
    judged = [(_judged(patterns, each), each) for each in reversed(telling)]
    last, _ = judged[0]
    if last.cause in ("user-code", "unknown") or last.confidence == "possible":
        for finding, each in judged[1:]:
            if finding.cause in (*_BEHIND_OTHERS, "library-mismatch"):
                return finding, each
    return judged[0]


def evidence_of(raised: LoggedException) -> tuple[str, ...]:
    """The user's last line, the library's line if it was raised in one, and the exception."""
    own = [frame for frame in raised.frames if not frame.is_library]
    frames = dict.fromkeys(frame.text for frame in (*own[-1:], *raised.frames[-1:]))
    return tuple(map(quoted, (*frames, raised.text or "the traceback is cut short")))


def _only_an_echo(raised: LoggedException) -> Finding:
    # torch passes on a worker's exception so. The type tells enough, if the rest is cut off.
    if re.search(r"Caught (?:Key|Index|Type|Value|Name|Assertion)Error in ", raised.text):
        return _named(observed("user-exception", evidence_of(raised), "possible"), raised)
    has_crashed = re.search(r"signal:? (?:SIG(?:SEGV|ABRT|ILL)|Segmentation|Aborted)", raised.text)
    variant = "crash" if has_crashed else "aftermath"
    return observed("unknown-failure", evidence_of(raised), "possible", variant)


def _judged(patterns: Patterns, raised: LoggedException) -> Finding:
    evidence = evidence_of(raised)
    if _misses_own_module(raised):
        return observed("user-exception", evidence, "likely", variant="own-module")
    for rule in rules.exceptions().blames:
        if _fits(rule, raised):
            return observed(rule.finding, evidence, rule.confidence, rule.variant)
    # The words of the layers below are no sign in a KeyError about the key "nccl".
    is_plain_python = re.match(r"(Key|Name|Attribute|Type|Index|Syntax)Error", raised.name)
    if not is_plain_python and any(part in raised.text for part in patterns.infrastructure):
        return observed("unknown-failure", evidence, "possible")
    if _place(raised) == "library":
        return _named(observed("user-exception", evidence, "possible", "in-library"), raised)
    return _named(observed("user-exception", evidence, "likely"), raised)


def _named(finding: Finding, raised: LoggedException) -> Finding:
    name = quoted(raised.name.rpartition(".")[2])
    return replace(finding, summary=finding.summary.replace("an exception", name))


def _fits(rule: BlameRule, raised: LoggedException) -> bool:
    if not re.search(rule.text, raised.text):
        return False
    if rule.place and not _place(raised).startswith(rule.place):
        return False
    innermost = "".join(
        f"{each.file} {each.function}: {each.source}" for each in raised.frames[-1:]
    )
    through = "\n".join(f"{each.file} {each.function}" for each in raised.frames)
    return bool(re.search(rule.innermost, innermost) and re.search(rule.through, through))


def _place(raised: LoggedException) -> str:
    """Where it was raised: "own", "library", or "library-import" while one was being imported."""
    place = "own"
    for frame in reversed(raised.frames):
        if not frame.is_library:
            break
        is_import_system = "importlib" in frame.file
        if frame.function == "<module>" and not frame.file.endswith(("__main__.py", "launch.py")):
            is_run_as_script = frame is raised.frames[0] or _follows_runpy(raised, frame.at)
            if not is_run_as_script:
                return "library-import"
        if not is_import_system:
            place = "library"
    return place


def _follows_runpy(raised: LoggedException, at: int) -> bool:
    earlier = [frame for frame in raised.frames if frame.at < at]
    return "runpy" in earlier[-1].file


def _misses_own_module(raised: LoggedException) -> bool:
    """Whether the module that was not found looks like a part of the project."""
    missing = MISSING_MODULE.search(raised.text)
    if not missing or _place(raised) != "own":
        return False
    top, _, part = missing[1].partition(".")
    if part:  # the top was found
        return top not in rules.exceptions().libraries
    folders = {
        part for frame in raised.frames if not frame.is_library for part in frame.file.split("/")
    }
    return top in folders or top in rules.exceptions().own_modules
