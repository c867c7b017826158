"""The lists of a pyproject.toml that `add` and `remove` edit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfix.packages.names import PYPI_MARK, name_in, plain_name
from envfix.packages.stack import normalised
from envfix.project import editing, poetry_file
from envfix.project.settings import PYPROJECT
from envfix.project.toml_file import TomlFile

_MAIN = ("project", "dependencies")
_OF_GROUPS = (("dependency-groups",), ("project", "optional-dependencies"))


@dataclass
class DependencyLists:
    path: Path
    text: str  # exact, with the edits so far

    @classmethod
    def among(cls, files: Sequence[Path]) -> "DependencyLists | None":
        """Of the first file with a [project] table that lists its own dependencies."""
        for path in files:
            if path.name == PYPROJECT and path.is_file():
                toml = TomlFile.read(path)
                table = toml.table("project")
                is_poetrys = poetry_file.lists_dependencies(toml) and not table.get("dependencies")
                if table and "dependencies" not in table.get("dynamic", ()) and not is_poetrys:
                    return cls(path, editing.exact_text(path))
        return None

    def add(self, line: str, group: str | None) -> None:
        """A mere name leaves a requirement of that name as it is. Any other line replaces it."""

        def edit(document: Any) -> None:
            *keys, last = _place_of(document, group)
            array = editing.table_at(document, keys).setdefault(last, [])
            same = [
                index
                for index, old in enumerate(array)
                if _name(old) == _name(line) and _marker(old) == _marker(line)
            ]
            if not same:
                editing.insert(array, _position(array, line), line)
            elif normalised(line) != _name(line):
                array[same[0]] = line

        self.text = editing.edited(self.path, self.text, edit)

    def remove(self, name: str, groups: Collection[str | None]) -> bool:
        """From these groups; None is the main list. Returns whether any had it."""
        before = self.text

        def edit(document: Any) -> None:
            for group in groups:
                array = _array_at(document, _place_of(document, group))
                for index in reversed(range(len(array))):
                    if _name(array[index]) == _name(name):
                        del array[index]

        self.text = editing.edited(self.path, self.text, edit)
        return self.text != before


def _place_of(document: Any, group: str | None) -> tuple[str, ...]:
    """A group or an extra of that name, or else a new group."""
    if group is None:
        return _MAIN
    for keys in _OF_GROUPS:
        for name in _array_at(document, keys):
            if normalised(name) == normalised(group):
                return (*keys, name)
    return (*_OF_GROUPS[0], group)


def _array_at(document: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        document = document.get(key, {})
    return document


def _position(array: Sequence[object], line: str) -> int:
    """A sorted list stays sorted, so that two branches seldom change the same lines."""
    names = [_name(each) for each in array]
    return sum(name < _name(line) for name in names) if names == sorted(names) else len(names)


def _name(entry: object) -> str:
    return (
        plain_name(name_in(PYPI_MARK + entry.removeprefix(PYPI_MARK)))
        if isinstance(entry, str)
        else ""
    )


def _marker(entry: str) -> str:
    return "".join(entry.partition(";")[2].split()).replace("'", '"')
