"""pyproject.toml: the [project] table, and the git and path sources that uv keeps beside it."""

import re
from collections.abc import Sequence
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
    text = "\n".join(
        "" if pip_file.PROMPT.fullmatch(line) else line for line in read_input(path, "pyproject.toml").splitlines()
    )
    try:
        document = toml.loads(text)
        if not isinstance(document.get("project"), dict):
            raise ValueError("it has no [project] table; for Poetry, give what `poetry export` writes")
        keys = {key.lower().replace("-", "_"): value for key, value in document["project"].items()}
        table = records.load(_Table, keys, ignore_unknown=True)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: {error}") from None
    if "dependencies" in table.dynamic:
        raise BadInput(f"{path}: its dependencies are dynamic", hint="give the file that they are read from with -f")

    def where(entry: str) -> str:
        return f"{path}, line {text.count(chr(10), 0, max(0, text.find(entry))) + 1}"

    if table.requires_python:
        project.conda.append(Pin(f"python {table.requires_python.replace(' ', '')}", where("requires-python")))
    optional = {normalised(name): entries for name, entries in table.optional_dependencies.items()}
    seen: set[str] = set()
    entries = [*table.dependencies, *(f"{table.name or 'self'}[{extra}]" for extra in extras)]
    for entry in entries:  # grows as extras name further extras
        parts = re.match(r"\s*([\w.-]*)\s*(?:\[(.*?)\])?", entry)
        assert parts is not None
        if normalised(parts[1]) != normalised(table.name or "self"):
            source = _source(document, parts[1])
            if "path" in source:
                pip_file.add_requirement(
                    f"./{source['path']}", path.parent, where(entry), project, editable=bool(source.get("editable"))
                )
            else:
                pip_file.add_requirement(_from_git(parts[0], source) or entry, path.parent, where(entry), project)
            continue
        for extra in {normalised(name.strip()) for name in (parts[2] or "").split(",")} - seen - {""}:
            if extra not in optional:
                raise BadInput(f"{path} has no extra {extra}", hint=f"it has {join_names(optional) or 'none'}")
            seen.add(extra)
            entries += optional[extra]


def _source(document: dict[str, Any], name: str) -> dict[str, Any]:
    table: Any = document
    for key in ("tool", "uv", "sources", name):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _from_git(name: str, source: dict[str, Any]) -> str | None:
    if "git" not in source:
        return None
    revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{name} @ git+{source['git']}{revision}{inside}"
