"""Which two packages disagree, as far as the traceback of a failed import tells."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from envfix.burnin.requirements.exercises import exercised_modules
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
_EXERCISED = [module.replace("_", "-") for module in exercised_modules()]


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
    if module := names_a_module(error):
        is_standard = module.partition(".")[0] in _STANDARD_LIBRARY
        owner = environment.named("python") if is_standard else environment.owner_of(module)
        if owner:
            yield owner, ""
        return
    for package in packages_named_in(environment, error, owners[-1]):
        yield package, ""
    yield owners[-1], ""


def names_a_module(error: ImportException) -> str | None:
    """The module that is missing, or that lacks a name."""
    found = _NAMES_A_MODULE.search(error.message)
    return found[1] if found else None


def packages_named_in(
    environment: Environment, error: ImportException, speaker: InstalledPackage
) -> list[InstalledPackage]:
    """As in "tokenizers>=0.11,<0.14 is required" and "pyarrow requires NumPy 2.0 or newer"."""
    text = error.message.lower().replace("_", "-")
    with_version = set(re.findall(r"([\w-]+)`? ?[<>=]=? ?[0-9]", text))
    found = []
    for word in sorted(set(re.findall(r"[\w-]+", text))):
        package = environment.providing(word)
        if not package or not package.modules:
            continue
        if word in with_version or not _is_plain_word(environment, package, speaker):
            found.append(package)
    return found


def _is_plain_word(
    environment: Environment, package: InstalledPackage, speaker: InstalledPackage
) -> bool:
    """Packages have names such as `requests` and `future`. Only one that is in use can be meant."""
    needed = environment.dependencies_of(speaker)
    return package not in needed and package.name not in ("numpy", *TORCH_NAMES, *_EXERCISED)
