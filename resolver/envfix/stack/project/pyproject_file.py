"""pyproject.toml: the [project] table, and the git and path sources that uv keeps beside it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix import records, toml
from envfix.errors import BadInput
from envfix.files import read_input
from envfix.stack.model import normalised
from envfix.stack.project import pip_file
from envfix.stack.project.model import Pin, Project
from envfix.text import join_names


@dataclass(frozen=True)
class _Table:
    name: str = ""
    requires_python: str | None = None
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dynamic: tuple[str, ...] = ()


def read(path: Path, project: Project, extras: Sequence[str]) -> None:
    """Adds to `project` the file's Python version, its dependencies and those of `extras`."""
    text = _without_prompts(read_input(path, "pyproject.toml"))
    document, table = _parse(text, path)

    def where(entry: str) -> str:
        position = max(0, text.find(entry))
        number = text.count("\n", 0, position) + 1
        return f"{path}, line {number}"

    if table.requires_python:
        versions = table.requires_python.replace(" ", "")
        project.conda.append(Pin(f"python {versions}", where("requires-python")))
    for entry in _requirements(table, extras, path):
        parts = _name_and_extras(entry)
        source = _source(document, parts["name"])
        if "path" in source:
            requirement = f"./{source['path']}"
            editable = bool(source.get("editable"))
        else:
            requirement = _from_git(parts[0], source) or entry
            editable = False
        pip_file.add_requirement(requirement, path.parent, where(entry), project, editable=editable)


def _without_prompts(text: str) -> str:
    """Pasted prompts are blanked, so that the other lines keep their numbers."""
    lines = text.splitlines()
    for index, line in enumerate(lines):
        if pip_file.PROMPT.fullmatch(line):
            lines[index] = ""
    return "\n".join(lines)


def _parse(text: str, path: Path) -> tuple[dict[str, Any], _Table]:
    """The whole document, and its [project] table."""
    try:
        document = toml.loads(text)
        if not isinstance(document.get("project"), dict):
            raise ValueError(
                "it has no [project] table; for Poetry, give what `poetry export` writes"
            )
        keys = {key.lower().replace("-", "_"): value for key, value in document["project"].items()}
        table = records.load(_Table, keys, ignore_unknown=True)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: {error}") from None
    if "dependencies" in table.dynamic:
        raise BadInput(
            f"{path}: its dependencies are dynamic",
            hint="give the file that they are read from with -f",
        )
    return document, table


def _requirements(table: _Table, extras: Sequence[str], path: Path) -> Iterator[str]:
    """The entries that name other packages. One that names the project stands for its extras."""
    own_name = table.name or "self"
    optional = {normalised(name): entries for name, entries in table.optional_dependencies.items()}
    seen: set[str] = set()
    entries = [*table.dependencies, *(f"{own_name}[{extra}]" for extra in extras)]
    for entry in entries:  # grows as extras name further extras
        parts = _name_and_extras(entry)
        if normalised(parts["name"]) != normalised(own_name):
            yield entry
            continue
        named = {normalised(name.strip()) for name in (parts["extras"] or "").split(",")}
        for extra in named - seen - {""}:
            if extra not in optional:
                raise BadInput(
                    f"{path} has no extra {extra}", hint=f"it has {join_names(optional) or 'none'}"
                )
            seen.add(extra)
            entries += optional[extra]


def _name_and_extras(entry: str) -> re.Match[str]:
    parts = re.match(r"\s*(?P<name>[\w.-]*)\s*(?:\[(?P<extras>.*?)\])?", entry)
    assert parts is not None  # every part of the pattern is optional
    return parts


def _source(document: dict[str, Any], name: str) -> dict[str, Any]:
    """The package's entry in [tool.uv.sources], or an empty one."""
    table = document
    for key in ("tool", "uv", "sources", name):
        if not isinstance(table.get(key), dict):
            return {}
        table = table[key]
    return table


def _from_git(name: str, source: dict[str, Any]) -> str | None:
    if "git" not in source:
        return None
    requirement = f"{name} @ git+{source['git']}"
    for key in ("rev", "tag", "branch"):
        if key in source:
            requirement += f"@{source[key]}"
            break
    if "subdirectory" in source:
        requirement += f"#subdirectory={source['subdirectory']}"
    return requirement
