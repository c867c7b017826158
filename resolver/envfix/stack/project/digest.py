"""A short fingerprint of what a project's files ask for."""

import hashlib
import re

from envfix.stack.model import normalised
from envfix.stack.project.model import Project
from envfix.text import redact


def digest(project: Project) -> str:
    """Equal for files that differ only in spelling, order and comments."""
    pins = [
        sorted({re.sub(r"\s", "", normalised(redact(pin.text))) for pin in group})
        for group in (project.conda, project.pypi, project.constraints)
    ]
    local = [(each.path.name, each.editable, each.extras) for each in project.local]
    text = redact(repr([pins, local, project.channels, project.indexes])).lower()
    return hashlib.sha256(text.encode()).hexdigest()[:16]
