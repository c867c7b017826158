"""The entries of PYTHONPATH and LD_LIBRARY_PATH that break an environment.

No repair reaches the user's shell. So the rest is judged and proved without these entries, and the
user is told how to drop them.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.check.examination import Examination
from envfix.environment.search_path import PathOrigin
from envfix.knowledge.finding import Finding, errors_among
from envfix.repair.examined import ExaminedPrefix


@dataclass(frozen=True)
class Shell:
    examination: Examination

    def cleaned(self, environ: Mapping[str, str]) -> dict[str, str]:
        changes = self._changes(environ)
        kept = {name: value for name, value in environ.items() if name not in changes}
        return kept | {name: value for name, value in changes.items() if value}

    def suspecting(self, examined: ExaminedPrefix, failing: Collection[str]) -> "Shell | None":
        """As if the entries of PYTHONPATH were harmful from which these packages get anything."""
        below = examined.dependencies.below(*failing)
        folders = frozenset(
            each.place.folder
            for each in examined.survey.intruders
            if each.place.source is PathOrigin.PYTHONPATH and each.name in below
        )
        return Shell(replace(self.examination, proved_harmful=folders)) if folders else None

    def findings(self, environ: Mapping[str, str]) -> list[Finding]:
        """Each with the line that cleans the shell as its workaround."""
        commands = [
            f"export {name}={shlex.quote(value)}" if value else f"unset {name}"
            for name, value in self._changes(environ).items()
        ]
        if not commands:
            return []
        errors = errors_among(self.examination.from_outside)
        return [replace(each, workaround="; ".join(commands)) for each in errors]

    def _changes(self, environ: Mapping[str, str]) -> dict[str, str]:
        libraries = self.examination.foreign_libraries
        harmful = {
            "PYTHONPATH": self.examination.harmful_folders,
            "LD_LIBRARY_PATH": {folder for each, folder in libraries if each.severity == "error"},
        }
        changes = {}
        for name, folders in harmful.items():
            entries = environ.get(name, "").split(":")
            real = set(map(Path.resolve, folders))
            kept = [entry for entry in entries if not entry or Path(entry).resolve() not in real]
            if kept != entries:
                changes[name] = ":".join(kept).strip(":")
        return changes


def unproved(finding: Finding) -> Finding:
    """Only what has passed a burn-in is called a workaround."""
    return replace(finding, workaround=None, remedy=f"{finding.remedy} Try: {finding.workaround}")
