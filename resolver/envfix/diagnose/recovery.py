"""Whether a failed job is worth running again, and without which nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding


@dataclass(frozen=True)
class Recovery:
    """What a scheduler should do about a failed job."""

    action: Literal["retry-elsewhere", "retry", "stop"]
    reason: str
    exclude: tuple[str, ...] = ()  # the nodes to leave out, as far as they are known


def combined(recoveries: Sequence[Recovery]) -> Recovery:
    """One new run for several failures that are each worth one, without any of their bad nodes."""
    elsewhere = any(each.action == "retry-elsewhere" for each in recoveries)
    return Recovery(
        "retry-elsewhere" if elsewhere else "retry",
        "; ".join(dict.fromkeys(each.reason for each in recoveries)),
        tuple(dict.fromkeys(node for each in recoveries for node in each.exclude)),
    )


def recovery_from(db: Database, cause: Finding, nodes: Sequence[str] = ()) -> Recovery:
    """What to do after a failure with this cause, which was found on `nodes`."""
    name, retry = f"{cause.cause} [{cause.id}]", db.retry(cause)
    if retry == "elsewhere":
        return Recovery("retry-elsewhere", f"{name} is a fault of a node or its link", tuple(nodes))
    is_bare_sigkill = cause.cause == "host-oom" and cause.confidence == "possible"
    if retry == "anywhere" or is_bare_sigkill:
        return Recovery("retry", f"{name} may well not happen again")
    if cause.cause == "killed":
        return Recovery("stop", f"{name}: somebody meant to end the job")
    if cause.cause == "unknown":
        return Recovery("stop", "nothing shows that another run would end differently")
    return Recovery("stop", f"{name} would only happen again")
