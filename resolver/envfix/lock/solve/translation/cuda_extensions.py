"""Packages that are compiled with nvcc when they are installed, such as flash-attn."""

from collections.abc import Iterable

from envfix.knowledge.translations import Translations
from envfix.lock.solve.requirements import Requirement
from envfix.lock.solve.translation.changes import TranslationNotes
from envfix.packages.stack import normalised
from envfix.project.model import Pin

_TYPED = Pin("").where


def without_cuda_extensions(
    known: Translations, packages: Iterable[Requirement], changes: TranslationNotes
) -> list[Requirement]:
    """For a CPU stack. What is typed on the command line stays."""
    kept = []
    for package in packages:
        name = _name(package)
        if name in known.need_cuda_compiler and package.where != _TYPED:
            changes.leave_out(name, "it is a CUDA extension, and this stack is for the CPU")
        else:
            kept.append(package)
    return kept


def _name(package: Requirement) -> str:
    """A bare address has none, but ends in that of its wheel or, as a rule, of its repository."""
    if package.name:
        return normalised(package.name)
    address = package.text.partition(" ; ")[0].partition("#")[0]
    last = address.rstrip("/").rpartition("/")[2]
    if last.endswith(".whl"):
        return normalised(last.partition("-")[0])
    return normalised(last.partition("@")[0].removesuffix(".git"))
