"""compat/modules.toml: which package provides a module.

It says where packages come from, so it is always this release's, whatever `db update` has brought.
"""

import functools
from dataclasses import dataclass

from envfix.base import records, toml
from envfix.knowledge.database import BUNDLED
from envfix.packages.names import name_in
from envfix.packages.stack import normalised


@dataclass(frozen=True)
class GitProject:
    package: str
    repository: str
    subdirectory: str = ""
    conda: str = ""

    @property
    def requirement(self) -> str:
        place = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"{self.package} @ git+{self.repository}{place}"


@dataclass(frozen=True)
class PackageVariant:
    imports: tuple[str, ...]
    requirement: str


@dataclass(frozen=True)
class ModuleTable:
    only_if_needed: tuple[str, ...]
    same_name: tuple[str, ...]
    pypi: dict[str, str]
    conda: dict[str, str]
    git: dict[str, GitProject]
    programs: dict[str, tuple[str, ...]]  # by package
    removed: dict[str, str]
    variants: tuple[PackageVariant, ...]

    @functools.cached_property
    def packages(self) -> frozenset[str]:
        """All that it knows on PyPI."""
        return frozenset(normalised(name_in(x)) for x in (*self.same_name, *self.pypi.values()))

    @functools.cached_property
    def _same_name(self) -> frozenset[str]:
        return frozenset(self.same_name)

    def on_pypi(self, module: str) -> str | None:
        """The requirement that supplies a module, or the package around it."""
        parts = module.split(".")
        for name in (".".join(parts[:2]), parts[0]):
            if name in self.pypi:
                return self.pypi[name]
        return normalised(parts[0]) if parts[0] in self._same_name else None

    def knows(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top in self.conda or top in self.git or self.on_pypi(module) is not None

    def git_project(self, package: str) -> GitProject | None:
        return next((each for each in self.git.values() if each.package == package), None)


@functools.cache
def module_table() -> ModuleTable:
    return records.load(ModuleTable, toml.loads((BUNDLED / "modules.toml").read_text("utf-8")))
