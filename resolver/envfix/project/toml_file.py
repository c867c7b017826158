"""A project's TOML file, whose values are checked where they are used."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from envfix.base import records, toml
from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.project import pip_file

T = TypeVar("T")

_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"?|'([^']*)'?|#.*""")
_KEY = re.compile(r"""\s*["']?([\w.-]+)["']?\s*=""")


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        # Pasted prompts are blanked, so that the other lines keep their numbers.
        self._lines = [
            "" if pip_file.PROMPT.fullmatch(line) else line for line in text.splitlines()
        ]
        self.text = "\n".join(self._lines)
        try:
            self.document: dict[str, Any] = toml.loads(self.text)
        except (ValueError, RecursionError) as error:
            if re.search("^<<<<<<< ", text, re.MULTILINE):
                hint = "edit it so that it has what both sides want, and run the command again"
                raise BadInput(f"{path} has a merge conflict", hint=hint) from None
            raise BadInput(f"{path}: {error}") from None

    @classmethod
    def read(cls, path: Path) -> "TomlFile":
        return cls(path, read_input(path, "project file"))

    def table(self, *keys: str) -> dict[str, Any]:
        """The table below these keys; an empty one if there is none."""
        table = self.document
        for count, key in enumerate(keys, 1):
            table = table.get(key, {})
            if not isinstance(table, dict):
                raise BadInput(f"{self.path}: {'.'.join(keys[:count])}: expected a table")
        return table

    def record(self, kind: type[T], data: object, subject: str) -> T:
        """`data` as a record, whose fields are its keys with _ for -. Other keys are ignored."""
        if isinstance(data, dict):
            data = {key.lower().replace("-", "_"): value for key, value in data.items()}
        try:
            return records.load(kind, data, ignore_unknown=True)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{self.path}: {subject}: {error}") from None

    def where(self, table: Sequence[str], key: str) -> str:
        """The line of a key below a table's heading. The TOML parser keeps no positions."""
        number = self._lines_of_keys.get(".".join([*table, key]))
        return f"{self.path}, line {number}" if number else str(self.path)

    @functools.cached_property
    def _lines_of_keys(self) -> dict[str, int]:
        numbers: dict[str, int] = {}
        heading = ""
        for number, line in enumerate(self._lines, 1):
            if found := re.match(r"\s*\[([^=#]*)\]", line):
                heading = re.sub(r"""[\s"'\[\]]""", "", found[1])
                numbers.setdefault(heading, number)
            elif found := _KEY.match(line):
                numbers.setdefault(f"{heading}.{found[1]}".lstrip("."), number)
        return numbers


def lines_of_strings(text: str, *, after: str = "") -> dict[str, int]:
    """The line in which each quoted string first stands, of those that start with `after`."""
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.startswith(after):
            continue
        for basic, literal in _STRING.findall(line):
            lines.setdefault(literal or basic.replace('\\"', '"'), number)
    return lines
