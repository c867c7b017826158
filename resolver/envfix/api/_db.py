"""db"""

from dataclasses import dataclass
from typing import Any

from envfix.api._arguments import PathLike
from envfix.api._results import SCHEMA, workflow
from envfix.knowledge import database
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.reference import sections

_LISTED = ("id", "cause", "severity", "confidence", "summary")


@dataclass(frozen=True)
class AdvisoryList:
    """`edition` is the date of the database."""

    edition: str
    advisories: tuple[Advisory, ...]
    schema = SCHEMA

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        rows = [{key: getattr(advisory, key) for key in _LISTED} for advisory in self.advisories]
        return {"schema": self.schema, "edition": self.edition, "advisories": rows}


@dataclass(frozen=True)
class Explanation:
    """An advisory or a cause in words. `sections` holds lines under their titles."""

    id: str
    summary: str
    sections: dict[str, list[str]]


@dataclass(frozen=True)
class UpdateResult:
    """`edition` is the one now in use. `installed` is False if that was so before."""

    edition: str
    installed: bool


@workflow
def db_list() -> AdvisoryList:
    """Every advisory: the database's, the site's, and what envfix observes by itself."""
    db = database.current()
    return AdvisoryList(db.about.edition, tuple(db.advisories.values()))


@workflow
def db_show(id: str) -> Explanation:
    """Explains the `id` or the `cause` of any finding."""
    db = database.current()
    if id in db.causes.causes and id not in db.advisories:
        known = [advisory for advisory in db.advisories.values() if advisory.cause == id]
        lines = [f"{advisory.id}: {advisory.summary}" for advisory in known]
        return Explanation(id, db.causes[id].meaning, {"Advisories with this cause": lines})
    advisory = db.advisory(id)
    return Explanation(id, advisory.summary, sections(advisory))


@workflow
def db_update(url: PathLike) -> UpdateResult:
    """Installs the tar archive of a compat/ folder at `url`, if that is newer and valid."""
    from envfix.knowledge.updates import update  # requests is slow to import

    result = update(str(url))
    return UpdateResult(result.edition, result.installed)
