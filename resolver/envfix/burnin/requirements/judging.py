"""What a failed import means: a finding, or that it cannot be tried here."""

import re
from collections.abc import Collection, Mapping

from envfix.burnin.requirements.importing import ImportFailure
from envfix.diagnose.signatures import likeliest_first, sightings
from envfix.host.model import Host
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.imports import Need, mentions
from envfix.knowledge.modules import module_table
from envfix.knowledge.observations import observed
from envfix.knowledge.translations import among
from envfix.packages.names import TORCH_NAMES

_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_NAME = (
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
)


def lacking_here(host: Host, environ: Mapping[str, str], *, is_for_gpus: bool) -> set[Need]:
    lacking: set[Need] = {"terminal", "network"}
    if not is_for_gpus:
        lacking |= {"gpu", "cuda-build"}
    if not host.usable_gpus:
        lacking.add("gpu")
    if not environ.get("DISPLAY") and not environ.get("WAYLAND_DISPLAY"):
        lacking.add("display")
    return lacking


def obstacle_in(db: Database, text: str, lacking: Collection[Need]) -> str | None:
    """Why it cannot be tried here, if it asks for something that is indeed not here."""
    for obstacle in db.imports.obstacles:
        if obstacle.need in lacking and mentions(text, obstacle.texts):
            return obstacle.reason
    return None


def missing_module(failure: ImportFailure) -> str | None:
    found = _NO_MODULE.match(failure.root.message) if failure.root else None
    return found[1] if found else None


def supplier_of(db: Database, failure: ImportFailure) -> str | None:
    """PyPI's requirement for a module that is not there at all.

    torch and what is compiled for its GPUs are never simply added.
    """
    module = missing_module(failure) or ""
    table = module_table()
    line = table.on_pypi(module) if "." not in module or module in table.pypi else None
    of_torch = (*TORCH_NAMES, *db.imports.left_to_torch, *db.translations.need_cuda_compiler)
    return None if among(line or "", of_torch) else line


def missing_name(failure: ImportFailure) -> tuple[str, str] | None:
    """A module, and the name that it lacks."""
    for pattern in _NO_NAME:
        if failure.root and (found := pattern.match(failure.root.message)):
            return found["module"], found["name"]
    return None


def removed_from_python(db: Database, failure: ImportFailure) -> tuple[str, str] | None:
    """What it misses of the standard library, and the first series of Python without that."""
    missed = missing_module(failure) or ".".join(missing_name(failure) or ())
    for series, names in db.imports.removed_from_python.items():
        if missed and missed in names:
            return missed, series
    return None


def finding_for(
    db: Database, situation: Situation, package: str, failure: ImportFailure
) -> Finding:
    evidence = [f"{package}: {failure}"]
    if failure.after:  # unless the fault is known, nothing helps but the other order
        return known_finding(db, situation, failure, evidence) or observed(
            "import-order-matters", evidence
        )
    if failure.is_function:
        return observed("function-will-fail", evidence)
    if failure.exit and failure.exit.code is None:
        return observed("requirement-hangs", evidence)
    module = missing_module(failure)
    if (module and "." not in module) or db.imports.library_for(failure.text):
        return observed("requirement-incomplete", evidence)
    if known := known_finding(db, situation, failure, evidence):
        return known
    if failure.is_use:
        return observed("requirement-fails-in-use", evidence, "likely")
    return observed("requirement-fails", evidence, "likely")


def known_finding(
    db: Database, situation: Situation, failure: ImportFailure, evidence: list[str]
) -> Finding | None:
    for sighting in likeliest_first(db, sightings(db, failure.text, situation), situation):
        if sighting.advisory.severity == "error":
            return sighting.advisory.finding(evidence, sighting.signature.confidence)
    return None
