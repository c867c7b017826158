"""What an environment's Python would really import: its own packages, and others' in their way."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envfix.environment.distributions import Distribution, distributions_at, text_of
from envfix.environment.prefix import read_packages, stated_version, with_build_facts
from envfix.environment.search_path import PathOrigin, Place, search_path
from envfix.packages.stack import PYPI, Package, Stack, normalised
from envfix.packages.versions import is_version, major_minor

# A checkout of one of these is imported although it has no metadata.
_BARE = ("torch", "torchvision", "torchaudio", "numpy")
_CONDA_NAMES = {"torch": "pytorch"}


@dataclass(frozen=True)
class Survey:
    prefix: Path
    own: Stack  # what is installed in the prefix
    places: tuple[Place, ...]
    found: tuple[Distribution, ...]  # the first of each name is the one that is imported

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
        names = (outside.name, _CONDA_NAMES.get(outside.name))
        return [package for package in self.own.packages if normalised(package.name) in names]

    @cached_property
    def stack(self) -> Stack:
        hidden = {package for each in self.from_outside for package in self.hides(each)}
        staying = (package for package in self.own.packages if package not in hidden)
        return Stack((*staying, *map(_as_package, self.from_outside)))

    @property
    def python(self) -> str | None:
        return next((package.version for package in self.own.named("python")), None)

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
    own = read_packages(prefix)
    pythons = [package.version for package in own.named("python") if is_version(package.version)]
    series = "{}.{}".format(*major_minor(pythons[0])) if pythons else "3"
    places = search_path(prefix, series, environ, user_site_last=user_site_last)
    is_conda = (prefix / "conda-meta").is_dir()
    found: list[Distribution] = []
    for place in places:
        is_own = place.source is PathOrigin.OWN
        here = list(distributions_at(place, beside_conda=is_conda and is_own))
        found += sorted(here, key=lambda each: each.is_conda)  # pip's lie on top
        if not is_own:
            found += _checkouts(place, {each.name for each in here})
    return Survey(prefix, own, tuple(places), tuple(found))


def _checkouts(place: Place, with_metadata: Collection[str]) -> Iterator[Distribution]:
    for name in _BARE:
        folder = place.folder / name
        if name not in with_metadata and text_of(folder / "__init__.py"):
            yield Distribution(name, stated_version(folder) or "0", folder, place)


def _as_package(distribution: Distribution) -> Package:
    package = Package(distribution.name, distribution.version, origin=PYPI)
    if package.name == "torch":
        return with_build_facts(package, distribution.place.folder / "torch")
    return package
