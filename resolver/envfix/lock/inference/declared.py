"""Which packages a project's files name already, under whatever name."""

import re
from collections.abc import Iterator

from envfix.knowledge.database import Database
from envfix.knowledge.modules import module_table
from envfix.network.sites import Indexes
from envfix.packages.names import PYPI_MARK, name_in, plain_name
from envfix.project.model import Project

_VARIANT = re.compile(r"-(full|lite|[cg]pu|cu(da)?\d+x?|headless|nightly|binary|base|simd|py)$")
_ONE_RELEASE = re.compile(r"(?<![<>!])[=~]=? *\d|^[\w.-]+ +\d|@|://")


class Declared:
    def __init__(self, db: Database, project: Project) -> None:
        self._db = db
        self._is_pinned: dict[str, bool] = {}
        for pin in project.conda:
            name = name_in(pin.text)
            self.add(db.pypi_project(name) or name, pin.text)
        for pin in project.pypi:
            name = name_in(PYPI_MARK + pin.text) or repository_name(pin.text)
            # A lock leaves such a line out, unless it says where the package is.
            has_a_place = "://" in pin.text or pin.index or project.indexes != Indexes()
            if has_a_place or plain_name(name) not in db.translations.not_on_pypi:
                self.add(name, pin.text)
        for local in project.local:
            self.add(local.path.name, "@")

    def add(self, name: str, line: str) -> None:
        key = self.key(name)
        self._is_pinned[key] = self._is_pinned.get(key) or bool(_ONE_RELEASE.search(line))

    def key(self, name: str) -> str:
        """The same for packages that stand in for each other, as mmcv and mmcv-full do."""
        known, name = self._db.translations, plain_name(name)
        name = known.stubs.get(name) or known.misnamed.get(name) or name
        groups = (*self._db.imports.stand_ins, *known.one_of)
        name = next((min(group, key=len) for group in groups if name in group), name)
        return _VARIANT.sub("", name)

    def has(self, name: str) -> bool:
        return self.key(name) in self._is_pinned

    def pins(self, name: str) -> bool:
        return self._is_pinned.get(self.key(name), False)

    def provides(self, module: str) -> bool:
        return any(map(self.has, packages_for(module)))


def packages_for(module: str) -> Iterator[str]:
    """The names under which a file or a README would ask for it."""
    table, top = module_table(), module.partition(".")[0]
    if line := table.on_pypi(module) or table.conda.get(top):
        yield name_in(line)
    if top in table.git:
        yield table.git[top].package
        yield repository_name(table.git[top].repository)
    yield top


def repository_name(address: str) -> str:
    last = re.sub("[#; ].*", "", address).rstrip("/").rpartition("/")[2]
    return last.partition("@")[0].removesuffix(".git")
