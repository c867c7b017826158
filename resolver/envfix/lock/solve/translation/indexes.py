"""A project's package indexes. PyTorch's own becomes a preference for an accelerator."""

import re

from packaging.requirements import Requirement as Pep508

from envfix.base.errors import BadInput
from envfix.lock.backends.uv_project import ProjectIndexes
from envfix.lock.solve.translation.changes import VARIANT, TranslationNotes
from envfix.network.sites import Indexes
from envfix.packages.accelerator import UNKNOWN, Accelerator, accelerator_in
from envfix.project.model import NamedIndex, Pin, Project

_TORCH_INDEX = re.compile(
    rf"/whl(?:/(?:nightly|test|lts/[0-9.]+))?(?:/({VARIANT}))?(?:/torch(?:_\w+\.html)?)?/?$"
)
_TORCH_FILE = re.compile(rf"/whl/({VARIANT})/[^/]*\.whl")


class IndexChoices:
    def __init__(self, changes: TranslationNotes) -> None:
        self._changes = changes
        self._bound: dict[tuple[str, str], NamedIndex] = {}
        self._index_addresses: dict[str, str] = {}
        self._torch_indexes: set[str] = set()

    def bind(self, pin: Pin, index: NamedIndex, parsed: Pep508) -> None:
        key = (parsed.name, str(parsed.marker or ""))
        if self._bound.setdefault(key, index).url != index.url:
            raise BadInput(f"{pin.where}: another file gives {parsed.name} another index")
        if self._index_addresses.setdefault(index.name, index.url) != index.url:
            raise BadInput(f"{pin.where}: another file has another index named {index.name}")

    def prefer(self, place: str) -> bool:
        """Whether it is PyTorch's index, which then becomes a preference."""
        found = _TORCH_INDEX.search(place)
        if not found:
            return False
        if found[0] not in self._torch_indexes:
            self._torch_indexes.add(found[0])
            accelerator: Accelerator = UNKNOWN
            # A pin says more of the project than an index does.
            if self._changes.accelerator == UNKNOWN:
                accelerator = accelerator_in(found[1] or "")
            self._changes.choose(accelerator, f"PyTorch's index (...{found[0]})")
        return True

    def of_project(self, project: Project) -> Indexes:
        """Without PyTorch's."""
        indexes = project.indexes
        default = indexes.default
        if default and self.prefer(default):
            default = None
        extra = tuple(place for place in indexes.extra if not self.prefer(place))
        links = tuple(place for place in indexes.find_links if not self.prefer(place))
        return ProjectIndexes(
            default=default,
            extra=extra,
            find_links=links,
            trusted_hosts=indexes.trusted_hosts,
            disabled=indexes.disabled,
            bound=self._bound,
            first_index_wins=project.first_index_wins and bool(extra),
            no_binary=frozenset(project.no_binary),
            only_binary=frozenset(project.only_binary),
        )


def has_own_index(project: Project) -> bool:
    """Whether a name may mean another project here than it does on PyPI."""
    places = (project.indexes.default, *project.indexes.extra, *project.indexes.find_links)
    return any(place and not _TORCH_INDEX.search(place) for place in places)


def has_private_source(pin: Pin, parsed: Pep508) -> bool:
    """Whether [tool.uv.sources] takes it from elsewhere than PyTorch's index."""
    if pin.index:
        found = _TORCH_INDEX.search(pin.index.url)
        return not (found and found[1])
    return pin.has_source and not _TORCH_FILE.search(parsed.url or "")
