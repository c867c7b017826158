"""The failure in a log, in the form that repairs read, and a way to make it happen again."""

import shlex
from collections.abc import Sequence

from envfix.burnin.requirements.importing import OWN_COMMAND, ImportException, ImportFailure
from envfix.burnin.requirements.sources import uses_in
from envfix.diagnose.logs.events import is_echo
from envfix.diagnose.logs.lines import LogLine, split
from envfix.diagnose.logs.tracebacks import LoggedException, TracebackFrame, exceptions
from envfix.environment.package import module_of
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database


def failure_in(db: Database, log: str) -> ImportFailure | None:
    """None if it has no traceback."""
    lines = split(log)
    raised = _last_exception(db, lines)
    if raised is None:
        return None
    return ImportFailure(OWN_COMMAND, tuple(_link(each, lines) for each in raised.chain[::-1]))


def repeating(db: Database, environment: Environment, log: str) -> str | None:
    """A command that repeats the log's failure, if that came from an import.

    Only the names of installed modules are taken from the log, so nothing else in it can run.
    """
    raised = _last_exception(db, split(log))
    frames = [frame for each in raised.chain[::-1] for frame in each.frames] if raised else []
    users = [frame for frame in raised.frames if not frame.is_library] if raised else []
    targets = [use.target for frame in users[-1:] for use in uses_in(frame.source.encode(), "")]
    # Otherwise the outermost module of a library that was being imported.
    modules = [_module(frame) for frame in frames if frame.function == "<module>"]
    targets = targets or [each for each in modules if not each.endswith("__main__")][:1]
    statements = [
        ImportFailure(target).statement
        for target in targets
        if environment.owner_of(target.partition(":")[0])
        and all(word.isidentifier() for word in target.replace(":", ".").split("."))
    ]
    return shlex.join(["python", "-c", "; ".join(statements)]) if statements else None


def _last_exception(db: Database, lines: Sequence[LogLine]) -> LoggedException | None:
    """A launcher's own only says that a process has failed."""
    found = [
        each
        for each in exceptions(db.log_patterns, lines)
        if each.name and each.frames and not each.ignored and not is_echo(db.log_patterns, each)
    ]
    return found[-1] if found else None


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
