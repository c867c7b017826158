"""What a project says of its PyPI packages' origins, in the forms that uv takes."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from urllib.parse import quote

from envfix.network.sites import Indexes
from envfix.network.uv import TYING_PROJECT
from envfix.project.model import NamedIndex


@dataclass(frozen=True)
class ProjectIndexes(Indexes):
    """pip's indexes, and what else the project says of where files come from."""

    # Under a name and a marker: the only index that may serve the package.
    bound: Mapping[tuple[str, str], NamedIndex] = field(default_factory=dict)
    first_index_wins: bool = False
    no_binary: frozenset[str] = frozenset()
    only_binary: frozenset[str] = frozenset()

    def addresses(self) -> list[str]:
        """Of all indexes, with the credentials that uv would use for them."""
        places = [self.default or "", *self.extra, *self.find_links]
        places += [f"{index.name}={index.url}" for index in self.bound.values()]
        return [_with_credentials(place) for place in places]


def _with_credentials(place: str) -> str:
    """Those of an index that is written as NAME=ADDRESS may be in variables."""
    named = re.fullmatch(r"([\w.-]+)=(https?://)([^@]*)", place)
    if not named:
        return place
    stem = "UV_INDEX_" + re.sub(r"\W", "_", named[1]).upper()
    user = quote(os.environ.get(f"{stem}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{stem}_PASSWORD", ""), safe="")
    if not user and not password:
        return place
    return f"{named[2]}{user}:{password}@{named[3]}"


def binding_project(bound: Mapping[tuple[str, str], NamedIndex], names: Collection[str]) -> str:
    """A pyproject.toml, the only place where uv lets a package be tied to an index."""
    dependencies = []
    markers: dict[str, dict[str, list[str]]] = {}  # under the names of package and index
    for (name, marker), index in bound.items():
        if name in names:
            dependencies.append(f"{name}; {marker}" if marker else name)
            markers.setdefault(name, {}).setdefault(index.name, []).append(marker)
    indexes = {
        index.name: _inline_table(asdict(index) | {"explicit": True, "default": False})
        for index in bound.values()
    }
    lines = [
        "[project]",
        f'name = "{TYING_PROJECT}"',
        'version = "0"',
        f"dependencies = {json.dumps(dependencies)}",
        "[tool.uv]",
        f"index = [{', '.join(indexes.values())}]",
        "[tool.uv.workspace]",  # so that uv looks for none in the folders above
        "[tool.uv.sources]",
        *(f"{name} = {_sources(by_index)}" for name, by_index in markers.items()),
    ]
    return "\n".join(lines)


def _sources(markers: Mapping[str, list[str]]) -> str:
    """One for each index, since uv refuses sources whose markers overlap."""
    tables = []
    for index, alternatives in markers.items():
        source = {"index": index}
        if all(alternatives):
            source["marker"] = " or ".join(f"({marker})" for marker in alternatives)
        tables.append(_inline_table(source))
    return f"[{', '.join(tables)}]"


def _inline_table(values: Mapping[str, object]) -> str:
    pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    return "{" + ", ".join(pairs) + "}"
