"""Names the compiled extension that an error comes from, with what is known of it."""

import re
from dataclasses import replace

from envfix.check.extension_fit import torch_misfits
from envfix.check.fit import build_in
from envfix.diagnose.logs.clues import Clue
from envfix.knowledge.database import Database
from envfix.knowledge.extensions import Extension
from envfix.knowledge.finding import Finding
from envfix.packages.stack import Stack

_OF_A_BINARY = re.compile(r"undefined symbol|no kernel image|only supports|not compiled with", re.I)


def with_extension(db: Database, finding: Finding, root: Clue, stack: Stack | None) -> Finding:
    frames = root.raised.frames[-3:] if root.raised else []
    text = "\n".join(
        [root.raised.text if root.raised else root.quote, *(each.file for each in frames)]
    )
    extension = _named_in(db, text) if _OF_A_BINARY.search(text) else None
    if extension is None:
        return finding
    evidence = []
    build = build_in(db, stack, "linux-64") if stack else None
    if stack and build:
        evidence = [
            each.evidence for each in torch_misfits(db, stack, build) if each.extension is extension
        ]
    remedy = (
        f"It comes from {extension.name}, which must be built for this torch and GPU:"
        f" `envfix add pypi:{extension.name}` finds such a build, or makes one. {finding.remedy}"
    )
    if extension.name in db.translations.not_on_pypi:
        remedy = remedy.replace(f"pypi:{extension.name}", f"'pypi:{extension.name} @ git+ADDRESS'")
    return replace(finding, evidence=(*finding.evidence, *evidence), remedy=remedy)


def _named_in(db: Database, text: str) -> Extension | None:
    """By a file in site-packages that starts with its module's name, as flash_attn_2_cuda does."""
    for folder in re.findall(r"-packages/(\w+)", text):
        for extension in db.extensions.extensions:
            if any(folder.startswith(module.partition(".")[0]) for module in extension.modules):
                return extension
    return None
