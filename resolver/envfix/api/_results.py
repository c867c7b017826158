"""What the results of all commands have in common."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from envfix.base import records
from envfix.base.errors import Unavailable
from envfix.base.text import redact
from envfix.knowledge.finding import Finding, Skipped, Verdict, verdict

P = ParamSpec("P")
T = TypeVar("T")

SCHEMA = 1


class Result:
    """A result with a verdict. Each command's own class adds the other fields of its JSON."""

    schema = SCHEMA
    findings: tuple[Finding, ...]  # worst first, then the likeliest cause first
    skipped: tuple[Skipped, ...]  # what could not be judged

    @property
    def verdict(self) -> Verdict:
        """With any error "fail", with a warning or anything skipped "warn", and else "pass"."""
        return verdict(self.findings, self.skipped)

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {"schema": self.schema, **_redacted(records.plain(self)), "verdict": self.verdict}


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        # Sources are the database's own addresses, which may need their query strings.
        return {key: item if key == "sources" else _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def workflow(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a public function. A failure of the disk or the system leaves it as `Unavailable`."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except BrokenPipeError:  # the caller's own output, in its callback
            raise
        except OSError as error:
            raise Unavailable.from_os_error(error) from error

    return guarded
