"""A short fingerprint of what a project's files ask for.

Released locks hold it. So what is new in it is added only for the projects that use it.
"""

import hashlib
import re
from collections.abc import Mapping

from envfix.base.text import redact
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project.local_digest import local_digest
from envfix.project.model import Pin, Project


def digest(project: Project) -> str:
    """Equal for files that differ only in spelling, order and comments."""
    groups = (project.conda, project.pypi, project.constraints)
    pins = [sorted({_pin_text(pin, project.spellings) for pin in group}) for group in groups]
    local = _locals(project)
    has_hashes = project.requires_hashes or any(pin.hashes for group in groups for pin in group)
    spellings = project.spellings if local or has_hashes else {}
    indexes = _indexes_text(project.indexes, spellings)
    text = f"[{pins!r}, {local!r}, {project.channels!r}, {indexes}]"
    if project.requires_hashes:
        text += " --require-hashes"
    return hashlib.sha256(redact(text).lower().encode()).hexdigest()[:16]


def _pin_text(pin: Pin, spellings: Mapping[str, str]) -> str:
    text = re.sub(r"\s", "", normalised(redact(pin.text)))
    if pin.index:
        text += f" from {redact(spellings.get(pin.index.url, pin.index.url))}"
    return " ".join([text, *sorted(set(pin.hashes))])


def _locals(project: Project) -> list[str]:
    contents = {
        path: local_digest(path) for path in {x.path for x in project.local if not x.is_own}
    }
    texts = set()
    for local in project.local:
        spelling = project.spellings.get(str(local.path), "")
        parts = [spelling, local.editable, local.extras, local.marker, sorted(local.hashes)]
        texts.add(repr([*parts, contents.get(local.path)]))
    return sorted(texts)


def _indexes_text(indexes: Indexes, spellings: Mapping[str, str]) -> str:
    """The first release's repr of Indexes, spelt out so that the class is free to change."""
    default = indexes.default and spellings.get(indexes.default, indexes.default)
    extra = tuple(spellings.get(place, place) for place in indexes.extra)
    links = tuple(spellings.get(place, place) for place in indexes.find_links)
    return (
        f"Indexes(default={default!r}, extra={extra!r}, find_links={links!r},"
        f" trusted_hosts={indexes.trusted_hosts!r}, disabled={indexes.disabled!r})"
    )
