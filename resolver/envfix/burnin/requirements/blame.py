"""Which two packages disagree, as far as the traceback of a failed import tells."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from envfix.burnin.requirements.importing import ImportException, ImportFailure
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.knowledge.imports import mentions
from envfix.packages.names import TORCH_NAMES

_NAMES_A_MODULE = re.compile(
    r"(?:No module named|cannot import name '\w+' from|^module) ['\"]([\w.]+)['\"]"
)
# Of Pythons later than the one that envfix may be running on.
_STANDARD_LIBRARY = sys.stdlib_module_names | {"imp", "distutils", "cgi", "audioop", "imghdr"}


@dataclass(frozen=True)
class ImportBlame:
    importer: InstalledPackage  # whose code expected something
    culprit: InstalledPackage  # which does not have it
    versions: str = ""  # of the culprit, if the database knows which would do


def blames(
    db: Database, environment: Environment, requirement: InstalledPackage, failure: ImportFailure
) -> list[ImportBlame]:
    """The likeliest first."""
    if failure.root is None:
        return []
    # After `try: import new; except ImportError: import old`, to have either would do.
    errors = failure.chain[failure.chain.index(failure.root) :]
    found: dict[tuple[InstalledPackage, InstalledPackage], ImportBlame] = {}
    for error in errors:
        owners = [requirement, *filter(None, map(environment.owner_of, error.modules))]
        for culprit, versions in _suspects(db, environment, error, owners):
            importer = next((each for each in reversed(owners) if each is not culprit), None)
            if importer:
                found.setdefault((importer, culprit), ImportBlame(importer, culprit, versions))
    return list(found.values())


def _suspects(
    db: Database, environment: Environment, error: ImportException, owners: list[InstalledPackage]
) -> Iterator[tuple[InstalledPackage, str]]:
    for row in db.imports.culprits:
        if mentions(error.message, row.texts) and (package := environment.providing(row.package)):
            yield package, row.versions
            return
    if named := _NAMES_A_MODULE.search(error.message):
        is_standard = named[1].partition(".")[0] in _STANDARD_LIBRARY
        owner = environment.named("python") if is_standard else environment.owner_of(named[1])
        if owner:
            yield owner, ""
        return
    # As in "tokenizers>=0.11,<0.14 is required" and "pyarrow requires NumPy 2.0 or newer".
    words = set(re.findall(r"[\w-]+", error.message.lower().replace("_", "-")))
    for word in sorted(words):
        package = environment.providing(word)
        if package and package.modules and not _is_plain_word(environment, package, owners[-1]):
            yield package, ""
    yield owners[-1], ""


def _is_plain_word(
    environment: Environment, package: InstalledPackage, speaker: InstalledPackage
) -> bool:
    """Packages have names such as `requests` and `future`. Only one that is in use can be meant."""
    needed = environment.dependencies_of(speaker)
    return package not in needed and package.name not in ("numpy", *TORCH_NAMES)
