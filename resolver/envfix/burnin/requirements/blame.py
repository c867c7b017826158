"""Which two packages disagree, as far as the traceback of a failed import tells."""

import builtins
import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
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
_MISUSED = re.compile(
    r"(?:type object )?'?(?P<owner>\w+)(?:'(?: object)? has no attribute|\.\w+\(\) )"
    r"|(?P<function>\w+)\(\) (?:got|missing|takes)"
)
ASKS_FOR_A_VERSION = re.compile(
    r"(?P<name>[\w-]+)`?(?: version)? ?(?:[<>=]=? ?|to at least v)(?P<version>[0-9]+\.[0-9]+)"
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


def involved(
    db: Database, environment: Environment, failure: ImportFailure
) -> list[InstalledPackage]:
    """The packages of which another release might mend it, the likeliest first."""
    if failure.root is None:
        return []
    found: list[InstalledPackage] = []
    for error in failure.chain[failure.chain.index(failure.root) :][:2]:
        owners = list(filter(None, map(environment.owner_of, error.modules)))
        callers = list(dict.fromkeys(reversed(owners)))
        if module := names_a_module(error):
            found += [*filter(None, [environment.owner_of(module)]), *callers[:2]]
            continue
        found += _defining(environment, error, callers)
        if owners:
            found += [package for package, _ in _suspects(db, environment, error, owners)]
        found += callers[:3]
    return list(dict.fromkeys(found))


def _defining(
    environment: Environment, error: ImportException, callers: list[InstalledPackage]
) -> list[InstalledPackage]:
    """A class or function that is used wrongly has no frame in the traceback, only its name."""
    found = _MISUSED.match(error.message)
    name = found and (found["owner"] or found["function"])
    if name == "__init__":  # before Python 3.10
        name = ["", *re.findall(r"(\w+)\(", error.line)][-1]
    if not name or hasattr(builtins, name) or name == "NoneType":
        return []
    definition = re.compile(rf"^ *(?:class|def) {name}\b".encode(), re.MULTILINE)
    needed = [each for caller in callers[:1] for each in environment.dependencies_of(caller)]
    exercised = filter(None, map(environment.providing, _EXERCISED))
    # Among all packages, a common name would be anybody's.
    others = [] if callers else environment.packages
    defining = (
        package
        for package in dict.fromkeys([*exercised, *needed, *others])
        if package not in callers[:1] and _has_in_source(package, name.encode(), definition)
    )
    return list(itertools.islice(defining, 2))


def _has_in_source(package: InstalledPackage, word: bytes, pattern: re.Pattern[bytes]) -> bool:
    for path in package.paths:
        with contextlib.suppress(OSError):
            text = (package.prefix / path).read_bytes() if path.endswith(".py") else b""
            if word in text and pattern.search(text):
                return True
    return False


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

    def installed(words: Iterable[str]) -> list[InstalledPackage]:
        packages = map(environment.providing, sorted(set(words)))
        return [each for each in packages if each and each.modules]

    return installed(found["name"] for found in ASKS_FOR_A_VERSION.finditer(text)) or [
        each
        for each in installed(re.findall(r"[\w-]+", text))
        if not _is_plain_word(environment, each, speaker)
    ]


def _is_plain_word(
    environment: Environment, package: InstalledPackage, speaker: InstalledPackage
) -> bool:
    """Packages have names such as `requests` and `future`. Only one that is in use can be meant."""
    needed = environment.dependencies_of(speaker)
    return package not in needed and package.name not in ("numpy", *TORCH_NAMES, *_EXERCISED)
