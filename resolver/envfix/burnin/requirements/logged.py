"""The failure in a log, in the form that repairs read, and a way to make it happen again."""

import re
import shlex
from collections.abc import Sequence

from envfix.burnin.requirements.importing import OWN_COMMAND, ImportException, ImportFailure
from envfix.burnin.requirements.judging import missing_name
from envfix.diagnose.logs.events import is_echo
from envfix.diagnose.logs.lines import LogLine, split
from envfix.diagnose.logs.tracebacks import LoggedException, TracebackFrame, exceptions
from envfix.environment.package import module_of
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.project.code.statements import imports_in, without_strings


def failure_in(db: Database, log: str) -> ImportFailure | None:
    """None if it has no exception."""
    lines = split(log)
    raised = _last_exception(db, lines)
    if raised is None:
        return None
    return ImportFailure(OWN_COMMAND, tuple(_link(each, lines) for each in raised.chain[::-1]))


def repeating(db: Database, environment: Environment, log: str) -> str | None:
    """A command that repeats the log's failure, if that came from an import or a missing name.

    Only the names of installed modules are taken from the log, so nothing else in it can run.
    """
    raised, failure = _last_exception(db, split(log)), failure_in(db, log)
    if raised is None or failure is None:
        return None
    users = [frame for frame in raised.frames if not frame.is_library]
    stated = [x for frame in users[-1:] for x in imports_in(without_strings(frame.source))]
    targets = [target for statement in stated for target in statement.targets]
    frames = [frame for each in raised.chain[::-1] for frame in each.frames]
    modules = [_module(frame) for frame in frames if frame.function == "<module>"]
    # Otherwise the outermost module of a library that was being imported.
    targets = targets or [each for each in modules if not each.endswith("__main__")][:1]
    is_attribute = False
    if not targets and len(users) == len(raised.frames) and (missing := missing_name(failure)):
        targets, is_attribute = [":".join(missing)], raised.name == "AttributeError"
    statements = []
    for target in targets:
        module, _, name = target.partition(":")
        if environment.owner_of(module) and all(map(str.isidentifier, re.split("[.:]", target))):
            attribute = f"import {module}; {module}.{name}"
            statements.append(attribute if is_attribute else ImportFailure(target).statement)
    return shlex.join(["python", "-c", "; ".join(statements)]) if statements else None


def _last_exception(db: Database, lines: Sequence[LogLine]) -> LoggedException | None:
    """Not a launcher's, which only says that a process has failed. Jupyter's may have no frames."""
    found = [
        each
        for each in exceptions(db.log_patterns, lines)
        if each.name and not each.ignored and not is_echo(db.log_patterns, each)
    ]
    return next(reversed([each for each in found if each.frames] or found), None)


def _link(raised: LoggedException, lines: Sequence[LogLine]) -> ImportException:
    since_context = lines[raised.context.at : raised.at] if raised.context else ()
    return ImportException(
        kind=raised.name.rpartition(".")[2],
        message=raised.message,
        modules=tuple(map(_module, raised.frames)),
        has_cause=any("was the direct cause" in line.text for line in since_context),
        line=raised.frames[-1].source if raised.frames else "",
    )


def _module(frame: TracebackFrame) -> str:
    _, is_installed, path = frame.file.rpartition("-packages/")
    found = module_of(path) if is_installed else None
    return found[0] if found else "__main__"
