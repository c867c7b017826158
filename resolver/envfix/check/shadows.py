"""What gets loaded from outside an environment, in place of its own packages and libraries."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.environment.distributions import Distribution
from envfix.environment.search_path import PathOrigin, text_of
from envfix.environment.survey import Survey
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import is_version, major_minor

if TYPE_CHECKING:
    from envfix.environment.torch_binary import TorchBinary

_VARIANTS = {PathOrigin.PYTHONPATH: "pythonpath", PathOrigin.PTH_FILE: "pth"}
_MOST_LINES = 6


def harmful_folders(survey: Survey, errors_of: Callable[[Survey], Collection[str]]) -> set[Path]:
    """The folders outside the environment without which some error would be gone."""
    folders = {each.place.folder for each in survey.intruders}
    if not folders or not (errors := set(errors_of(survey))):
        return set()
    alone = {each for each in folders if errors - set(errors_of(survey.without({each})))}
    if alone or errors <= set(errors_of(survey.without(folders))):
        return alone
    return folders  # each stands in for the other


def for_another_python(db: Database, survey: Survey) -> set[Path]:
    """The folders from which torch's own stack gets code that this Python cannot load."""
    if survey.python is None:
        return set()
    own_tag = "cp{}{}".format(*major_minor(survey.python))
    found = set()
    for each in survey.intruders:
        if each.name in {*db.torch_family, "numpy"}:
            tags = re.findall(r"^Tag: (cp[0-9]+)-cp", text_of(each.metadata / "WHEEL"), re.M)
            if tags and own_tag not in tags:
                found.add(each.place.folder)
    return found


def shadow_findings(db: Database, survey: Survey, harmful: Collection[Path]) -> Iterator[Finding]:
    for folder in dict.fromkeys(each.place.folder for each in survey.intruders):
        here = [each for each in survey.intruders if each.place.folder == folder]
        telling = [each for each in here if _changes_the_stack(db, survey, each)]
        if folder not in harmful and not telling:
            continue
        evidence = [_in_words(survey, each) for each in (telling or here)[:_MOST_LINES]]
        finding = observed(
            "package-shadowed", evidence, variant=_VARIANTS.get(here[0].place.source)
        )
        yield finding if folder in harmful else finding.at_most_warning()


def _changes_the_stack(db: Database, survey: Survey, outside: Distribution) -> bool:
    matters = outside.name in {*db.torch_family, "numpy"} or db.extensions.named(outside.name)
    return bool(matters) and outside.version not in [each.version for each in survey.hides(outside)]


def _in_words(survey: Survey, outside: Distribution) -> str:
    text = f"{outside} is imported from {outside.place}"
    if hidden := survey.hides(outside):
        return f"{text}, in place of the environment's {hidden[0].version}"
    return text


def foreign_libraries(
    db: Database, survey: Survey, binary: "TorchBinary", environ: Mapping[str, str]
) -> Iterator[tuple[Finding, Path]]:
    """Each with the entry of LD_LIBRARY_PATH that it is about."""
    homes = (survey.prefix.resolve(), binary.folder.parent)
    for name, path in binary.cuda_libraries_from(environ.get("LD_LIBRARY_PATH", "")).items():
        real, stem = path.resolve(), name.removeprefix("lib").partition(".so")[0].lower()
        own = _package_with(survey.stack, stem)
        if own is None or any(map(real.is_relative_to, homes)):
            continue  # a torch that brings no such library is meant to use the system's
        number = real.name.partition(".so.")[2]
        is_known = "." in number and is_version(number) and is_version(own.version)
        if is_known and major_minor(number) == major_minor(own.version):
            continue
        finding = observed(
            "library-from-outside", [f"{real} is loaded in place of {own}"], "likely"
        )
        is_older = is_known and major_minor(number) < major_minor(own.version)
        is_fatal = is_older and stem.startswith(db.ecosystem.must_not_be_older)
        yield (finding if is_fatal else finding.at_most_warning()), path.parent


def _package_with(stack: Stack, stem: str) -> Package | None:
    name = {"cudart": "(runtime|cudart)", "cublaslt": "cublas"}.get(stem, stem.partition("_")[0])
    pattern = re.compile(rf"(nvidia-|lib)?(cuda-)?{name}(-cu[0-9]+)?")
    return next((package for package in stack.packages if pattern.fullmatch(package.name)), None)
