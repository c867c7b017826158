"""Mends the lines of a pip file that name another project than they mean, or none at all."""

from dataclasses import replace

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from envfix.knowledge.translations import Translations
from envfix.lock.solve.translation.changes import TranslationNotes
from envfix.packages.stack import normalised
from envfix.packages.versions import major_minor
from envfix.project import markers
from envfix.project.model import Pin

_NOT_ON_PYPI = "its makers do not publish it on PyPI, so name its repository"


def as_meant(
    known: Translations, pin: Pin, platform: str, changes: TranslationNotes, *, has_own_index: bool
) -> Pin | None:
    """The line as its writer meant it, or None if nothing is to be installed for it."""
    try:
        parsed = Pep508(pin.text)
    except InvalidRequirement:  # a bare address
        return pin
    if parsed.url or pin.index or pin.has_source:  # it says itself which project it means
        return pin
    pythons = markers.pythons_for(str(parsed.marker or ""), platform, pin.where)
    if not pythons:
        return pin

    name = normalised(parsed.name)
    if why := known.why_unwanted(name, conda=False):
        changes.tell_among(name, why)
        return None
    if name in known.not_on_pypi and not has_own_index:
        changes.leave_out(name, _NOT_ON_PYPI)
        return None
    if name in known.backports:
        return _for_older_pythons(pin, parsed, pythons, known.backports[name], changes)
    if name in known.stubs:
        parsed.name, parsed.specifier, parsed.extras = known.stubs[name], SpecifierSet(), set()
    elif name in known.misnamed:
        parsed.name = known.misnamed[name]
    else:
        return pin
    changes.tell(f"{pin.text} becomes {parsed}, the project that it stands for")
    return replace(pin, text=str(parsed), hashes=())  # they are of the other project's files


def _for_older_pythons(
    pin: Pin,
    parsed: Pep508,
    pythons: markers.Pythons,
    built_in_from: str,
    changes: TranslationNotes,
) -> Pin | None:
    """On later ones a backport can hide the standard library's module, and break its users."""
    older = frozenset(minor for minor in pythons if (3, minor) < major_minor(built_in_from))
    if older == pythons:
        return pin
    changes.tell(f"{parsed.name} is left out from Python {built_in_from} on, which has it built in")
    if not older:
        return None
    parsed.marker = Marker(markers.narrowed(str(parsed.marker or ""), older))
    return replace(pin, text=str(parsed))
