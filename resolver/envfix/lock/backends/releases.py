"""The releases of PyPI packages: when each came out, and which Pythons it has wheels for.

This only guides the search. What goes into a lock is always uv's decision.
"""

import bisect
import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from envfix.lock.backends.index_pages import Listed, Pages
from envfix.lock.backends.uv_project import ProjectIndexes
from envfix.lock.backends.web import Web
from envfix.network import uv
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.packages.versions import major_minor
from envfix.project import markers

_PARALLEL = 8
_SOURCE = re.compile(r"(.+?)-([0-9][^-]*)\.(?:tar\.gz|zip|tar\.bz2|tgz)")
_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-[0-9][^-]*)?-([^-]+-[^-]+-[^-]+)\.whl")
_OLD_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}


@dataclass(frozen=True)
class PypiFile:
    """A source archive, or a wheel that suits the target's platform."""

    listed: Listed
    tags: frozenset[tags.Tag]  # empty for a source archive

    @property
    def uploaded(self) -> date | None:
        with contextlib.suppress(ValueError):
            return date.fromisoformat(self.listed.uploaded)
        return None


@dataclass(frozen=True, eq=False)
class PypiRelease:
    version: Version
    files: tuple[PypiFile, ...]

    @cached_property
    def uploaded(self) -> date | None:
        """Of its first file. None if its index does not say."""
        return min(filter(None, (file.uploaded for file in self.files)), default=None)

    @cached_property
    def has_wheels(self) -> bool:
        return any(file.tags for file in self.files)

    @property
    def is_compiled(self) -> bool:
        return any(tag.platform != "any" for file in self.files for tag in file.tags)

    @property
    def is_regular(self) -> bool:
        """Whether a solver takes it without being asked for this very version."""
        is_yanked = all(file.listed.is_yanked for file in self.files)
        return not (self.version.is_prerelease or is_yanked)


class PypiReleases:
    """What the indexes of one request have, for one target. An index that fails shows nothing."""

    def __init__(
        self, platform: str, glibc: str, indexes: Indexes | None = None, *, offline: bool = False
    ) -> None:
        if not isinstance(indexes, ProjectIndexes):
            indexes = ProjectIndexes(**vars(indexes or Indexes()))
        self._indexes = indexes
        self.web = Web(indexes.addresses(), indexes.trusted_hosts)
        self._pages = Pages(self.web, offline=offline)
        self._platforms = _platform_tags(platform, glibc)
        self._target = f"{platform} with glibc {glibc}"
        self._unread: set[str] = set()  # the packages for which an index did not answer
        self._known: dict[str, list[PypiRelease]] = {}
        self._private: dict[str, bool] = {}
        self._read_afresh: set[str] = set()

    @cached_property
    def places(self) -> Indexes:
        """All that uv will look in."""
        return uv.places(self._indexes)

    def of(self, name: str) -> list[PypiRelease]:
        """The lowest version first."""
        name = normalised(name)
        if name not in self._known:
            self._known[name] = self._releases(name, self._listed(name))
        return self._known[name]

    def read_ahead(self, names: Iterable[str]) -> None:
        if unread := {normalised(name) for name in names if name} - self._known.keys():
            self.places  # noqa: B018 - found once, and not by each thread
            with ThreadPoolExecutor(_PARALLEL) as pool:
                list(pool.map(self.of, unread))

    def matching(self, name: str, versions: SpecifierSet) -> list[PypiRelease]:
        """If there is none, the index is asked once more: it may have been uploaded just now."""
        found = [each for each in self.of(name) if versions.contains(each.version, True)]
        if found or name in self._read_afresh:
            return found
        self._read_afresh.add(name)
        self._known[name] = self._releases(name, self._listed(name, afresh=True))
        return self.matching(name, versions)

    def at_index(
        self, index: str, name: str, absent: Collection[int] = (404,)
    ) -> list[PypiRelease] | None:
        """Those of one index, which need not be among `places`. None if it cannot be read."""
        listed = self._pages.read(below(index, f"{name}/"), absent=absent)
        return None if listed is None else self._releases(name, listed)

    def on_page(self, address: str, name: str) -> list[PypiRelease]:
        """Those on a page of links, which need not be among `places`."""
        return self._releases(name, self._pages.read(address) or ())

    def is_absent(self, name: str) -> bool:
        """Whether all indexes have answered, and none has any file of it."""
        return not self._listed(name) and name not in self._unread

    def platform_problem(self, name: str) -> str | None:
        """Says so if it has files, but all are for other platforms."""
        if self.of(name) or not self._listed(name) or name in self._unread:
            return None
        return f"{name} has no file for {self._target}"

    def suits(self, wheel_tags: str, python: str) -> bool:
        """For the end of a wheel's name, such as cp310-abi3-linux_x86_64."""
        supported = _supported_tags(major_minor(python), self._platforms)
        return not supported.isdisjoint(_fitting_tags(wheel_tags, self._platforms))

    def wheels(
        self, release: PypiRelease, python: str, hashes: Collection[str] = ()
    ) -> list[PypiFile]:
        """Those that this Python can use. With `hashes`, not those known to have another."""
        supported = _supported_tags(major_minor(python), self._platforms)
        return [
            file
            for file in release.files
            if not file.tags.isdisjoint(supported)
            and _allows(file.listed.requires_python, python)
            and (not hashes or file.listed.sha256 in ("", *hashes))
        ]

    def ready_files(self, name: str, release: PypiRelease, python: str) -> list[PypiFile]:
        """Those that this Python can install without a compiler."""
        wheels = self.wheels(release, python)
        if wheels or self._needs_compiler(name, release):
            return wheels
        return [
            file
            for file in release.files
            if not file.tags and _allows(file.listed.requires_python, python)
        ]

    def is_private(self, name: str) -> bool:
        """Whether an index that gives no upload times has a release of its own."""
        if name not in self._private:
            is_listed = name in self._known or bool(self._listed(name, beside_default=True))
            self._private[name] = is_listed and any(
                not each.uploaded and not each.version.local for each in self.of(name)
            )
        return self._private[name]

    def may_come_from_any_index(self, name: str) -> bool:
        """False if the project ties it to one index, so that `places` may have a stranger's."""
        return all(bound != name for bound, _ in self._indexes.bound)

    def private_among(self, names: Sequence[str]) -> list[str]:
        if not self.places.extra and not self.places.find_links and not self._indexes.bound:
            return []
        with ThreadPoolExecutor(_PARALLEL) as pool:
            return list(itertools.compress(names, pool.map(self.is_private, names)))

    def ready_since(self, name: str, release: PypiRelease, python: str) -> date | None:
        uploads = (file.uploaded for file in self.ready_files(name, release, python))
        return min(filter(None, uploads), default=None)

    def _needs_compiler(self, name: str, release: PypiRelease) -> bool:
        """A release with only a source archive is taken to be like the next one with wheels."""
        known = self.of(name)
        place = bisect.bisect_left(known, release.version, key=lambda each: each.version)
        nearest = (each for each in (*known[place:], *reversed(known[:place])) if each.has_wheels)
        return next((each.is_compiled for each in nearest), False)

    def _listed(
        self, name: str, *, afresh: bool = False, beside_default: bool = False
    ) -> list[Listed]:
        places = self.places
        files = [
            file
            for link in places.find_links
            for file in self._pages.read(link) or ()
            if normalised(file.file_name).startswith(f"{name}-")
        ]
        indexes = [index.url for (bound, _), index in self._indexes.bound.items() if bound == name]
        if not indexes and not places.disabled:
            indexes = list(places.extra)
            if places.default and not beside_default:
                indexes.append(places.default)
        for index in indexes:
            listed = self._pages.read(below(index, f"{name}/"), afresh=afresh)
            files += listed or ()
            if listed is None:
                self._unread.add(name)
            # A private package's name is not told to an index that uv would not ask either.
            if listed != [] and self._indexes.first_index_wins:
                break
        return files

    def _releases(self, name: str, listed: Sequence[Listed]) -> list[PypiRelease]:
        by_number: dict[str, list[PypiFile]] = {}
        for each in listed:
            found = _WHEEL.fullmatch(each.file_name) or _SOURCE.fullmatch(each.file_name)
            if not found or not _is_named(found[1], name):
                continue
            if not each.file_name.endswith(".whl"):
                by_number.setdefault(found[2], []).append(PypiFile(each, frozenset()))
            elif fitting := _fitting_tags(found[3], self._platforms):
                by_number.setdefault(found[2], []).append(PypiFile(each, fitting))
        by_version: dict[Version, list[PypiFile]] = {}
        for number, files in by_number.items():
            with contextlib.suppress(InvalidVersion):
                by_version.setdefault(Version(number), []).extend(files)
        return [PypiRelease(each, tuple(by_version[each])) for each in sorted(by_version)]


@functools.cache
def _is_named(spelling: str, name: str) -> bool:
    return normalised(spelling) == name


def below(index: str, path: str) -> str:
    """An address below an index's, with the same query."""
    address, mark, query = index.partition("?")
    return f"{address.rstrip('/')}/{path}{mark}{query}"


def _platform_tags(platform: str, glibc: str) -> tuple[str, ...]:
    minors = range(5, major_minor(glibc)[1] + 1)
    names = [f"manylinux_2_{minor}" for minor in minors]
    names += [_OLD_MANYLINUX[minor] for minor in minors if minor in _OLD_MANYLINUX]
    return tuple(f"{name}_{markers.machine_of(platform)}" for name in (*names, "linux"))


@functools.cache
def _fitting_tags(text: str, platforms: tuple[str, ...]) -> frozenset[tags.Tag]:
    with contextlib.suppress(ValueError):
        return frozenset(tag for tag in tags.parse_tag(text) if tag.platform in (*platforms, "any"))
    return frozenset()


@functools.cache
def _supported_tags(python: tuple[int, int], platforms: tuple[str, ...]) -> frozenset[tags.Tag]:
    interpreter = "cp{}{}".format(*python)
    abi = f"{interpreter}m" if python < (3, 8) else interpreter
    return frozenset(
        [
            *tags.cpython_tags(python, [abi], platforms),
            *tags.compatible_tags(python, interpreter, platforms),
        ]
    )


@functools.cache
def _allows(requires_python: str, python: str) -> bool:
    """A series stands for its latest patch release. Like uv, this ignores upper limits."""
    try:
        floors = [each for each in SpecifierSet(requires_python) if each.operator != "<"]
    except InvalidSpecifier:
        return True
    latest = "{}.{}.99".format(*major_minor(python))
    return all(each.contains(latest) for each in floors if each.operator in (">=", ">", "~="))
