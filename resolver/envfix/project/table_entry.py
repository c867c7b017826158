"""A PyPI requirement that is written as a table, as Poetry and pixi do."""

from dataclasses import dataclass
from pathlib import Path

from envfix.project import requirement
from envfix.project.model import Local, Pin, Project


@dataclass(frozen=True)
class TableEntry:
    version: str = ""
    extras: tuple[str, ...] = ()
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""
    editable: bool = False

    @property
    def has_place(self) -> bool:
        return bool(self.git or self.url or self.path)

    def as_requirement(
        self, name: str, marker: str, folder: Path, where: str, project: Project
    ) -> Pin | Local:
        """`version` has to be in the syntax of PEP 440. A path is relative to `folder`."""
        extras = ""
        if self.extras:
            extras = f"[{','.join(self.extras)}]"
        if self.path:
            path = requirement.absolute(self.path, folder, project)
            return Local(path, self.editable, extras=extras, marker=marker, where=where)
        text = f"{name}{extras}{self.version}"
        if self.has_place:
            text = f"{name}{extras} @ {self._address()}"
        text = requirement.with_marker(text, marker)
        requirement.pep508(text, where)  # or an odd name could pass for a path
        return requirement.parse(text, folder, where, project)

    def _address(self) -> str:
        address = self.url
        if self.git:
            address = requirement.git_address(self.git)
            if reference := self.rev or self.tag or self.branch:
                address += f"@{reference}"
        if self.subdirectory:
            address += f"#subdirectory={self.subdirectory}"
        return address
