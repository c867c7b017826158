"""What an environment's Python would really import: its own packages, and others' in their way."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envfix.environment.distributions import Distribution, distributions_at
from envfix.environment.package import as_package
from envfix.environment.reader import Environment
from envfix.environment.search_path import PathOrigin, Place, search_path, text_of
from envfix.packages.names import plain_name
from envfix.packages.stack import Package, Stack

# A checkout of one of these is imported although it has no metadata.
_BARE = ("torch", "torchvision", "torchaudio", "numpy")


@dataclass(frozen=True)
class Survey:
    """An environment as Python sees it along sys.path."""

    environment: Environment
    places: tuple[Place, ...]
    found: tuple[Distribution, ...]  # the first of each name is the one that is imported

    @property
    def prefix(self) -> Path:
        return self.environment.prefix

    @property
    def own(self) -> Stack:
        """What is installed in the prefix."""
        return self.environment.stack

    @cached_property
    def in_effect(self) -> dict[str, Distribution]:
        first: dict[str, Distribution] = {}
        for each in self.found:
            first.setdefault(each.name, each)
        return first

    @cached_property
    def from_outside(self) -> list[Distribution]:
        return [each for each in self.in_effect.values() if each.place.source is not PathOrigin.OWN]

    @cached_property
    def intruders(self) -> list[Distribution]:
        """Those from outside that were not meant for this environment, or hide a package of it."""
        uninvited = (PathOrigin.PYTHONPATH, PathOrigin.USER_SITE)
        return [
            each for each in self.from_outside if each.place.source in uninvited or self.hides(each)
        ]

    def hides(self, outside: Distribution) -> list[Package]:
        return [each for each in self.own.packages if plain_name(each.name) == outside.name]

    @cached_property
    def stack(self) -> Stack:
        hidden = {package for each in self.from_outside for package in self.hides(each)}
        staying = (package for package in self.own.packages if package not in hidden)
        return Stack((*staying, *map(as_package, self.from_outside)))

    @property
    def python(self) -> str | None:
        return self.environment.python

    @property
    def site(self) -> Path | None:
        return next((place.folder for place in self.places if place.source is PathOrigin.OWN), None)

    def without(self, folders: Collection[Path]) -> "Survey":
        """As if Python did not look there."""
        return replace(
            self,
            places=tuple(place for place in self.places if place.folder not in folders),
            found=tuple(each for each in self.found if each.place.folder not in folders),
        )


def survey(prefix: Path, environ: Mapping[str, str], *, user_site_last: bool = False) -> Survey:
    environment = Environment.read(prefix)
    places = search_path(prefix, environment.series, environ, user_site_last=user_site_last)
    found: list[Distribution] = []
    for place in places:
        if place.source is PathOrigin.OWN:
            found += (each for each in environment.distributions if each.place == place)
        else:
            here = list(distributions_at(place))
            found += [*here, *_checkouts(place, {each.name for each in here})]
    return Survey(environment, tuple(places), tuple(found))


def _checkouts(place: Place, with_metadata: Collection[str]) -> Iterator[Distribution]:
    for name in _BARE:
        folder = place.folder / name
        if name not in with_metadata and text_of(folder / "__init__.py"):
            yield Distribution(name, _stated_version(folder) or "0", folder, place)


def _stated_version(folder: Path) -> str | None:
    """Of a package whose build writes a version.py, as torch's and NumPy's do."""
    text = text_of(folder / "version.py")
    found = re.search(r"""^(?:__version__|version)\b.*= *["']([0-9][\w.+]*)""", text, re.MULTILINE)
    return found[1] if found else None
