"""The commands that findings show. Each names what it changes, and asks before it does."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.knowledge.actions import CondaInstall, Kill, PipInstall, PipUninstall, Relock
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding


def for_prefix(
    db: Database, findings: Iterable[Finding], prefix: Path, target: Sequence[str]
) -> list[Finding]:
    """`target` are the options that stand for the machines."""
    command = shlex.join(["envfix", "fix", "-p", str(prefix.absolute()), *target])
    return [
        replace(each, command=command)
        if each.severity == "error" and (_changes_packages(each) or each.id in db.causes.fixable)
        else _in_words(each)
        for each in findings
    ]


def for_lock(findings: Iterable[Finding], lock: Path, target: Sequence[str]) -> list[Finding]:
    """The new lock gets a name that is not in use."""
    number = 1
    while os.path.lexists(new := lock.with_name(f"new{number if number > 1 else ''}-{lock.name}")):
        number += 1
    words = ["envfix", "lock", "--from", str(lock.absolute()), "-o", str(new.absolute()), *target]
    return [
        replace(each, command=shlex.join(words)) if _moves_a_lock(each) else _in_words(each)
        for each in findings
    ]


def _moves_a_lock(finding: Finding) -> bool:
    """Locking again keeps a version that is only warned of, but not a torch that needs PTX."""
    needs_other_torch = any(isinstance(action, Relock) for action in finding.actions)
    return needs_other_torch or (finding.severity == "error" and _changes_packages(finding))


def without_environment(findings: Iterable[Finding]) -> list[Finding]:
    """A pasted command would change whichever environment is active, so there is none."""
    return list(map(_in_words, findings))


def _changes_packages(finding: Finding) -> bool:
    return any(not isinstance(action, Kill) for action in finding.actions)


def _in_words(finding: Finding) -> Finding:
    if not _changes_packages(finding):
        return finding
    steps = []
    for action in finding.actions:
        if isinstance(action, PipUninstall):
            steps.append(f"remove {shlex.join(action.specs)}")
        elif isinstance(action, PipInstall) and action.torch_backend:
            steps.append(f"install {shlex.join(action.specs)} for {action.torch_backend}")
        elif isinstance(action, CondaInstall):
            steps.append(f"install conda's {shlex.join(action.specs)}")
        elif isinstance(action, PipInstall):
            steps.append(f"install {shlex.join(action.specs)}")
    remedy = finding.remedy
    if steps:
        remedy += f" The smallest change: {', then '.join(steps)}."
    if finding.severity == "error":
        remedy += " `envfix fix`, run in that environment, makes a repair and proves it."
    return replace(finding, remedy=remedy, command=None)
