"""Pipenv's Pipfile."""

from dataclasses import dataclass, replace

from envfix.network.sites import Indexes
from envfix.project import requirement
from envfix.project.model import Extras, Pin, Project
from envfix.project.toml_file import TomlFile


@dataclass(frozen=True)
class _Entry:
    version: str = "*"
    extras: tuple[str, ...] = ()
    markers: str = ""
    git: str = ""
    ref: str = ""
    file: str = ""
    path: str = ""
    editable: bool = False
    index: str = ""


@dataclass(frozen=True)
class _Source:
    url: str
    name: str = ""


def read(toml: TomlFile, project: Project, extras: Extras) -> None:
    """Its development packages are the extra `dev`."""
    sources = toml.record(tuple[_Source, ...], toml.document.get("source", []), "[[source]]")
    own = [each for each in sources if each.name != "pypi"]
    if own and own[0] is sources[0]:
        project.indexes = project.indexes.then(Indexes(default=own[0].url))
    if python := toml.table("requires").get("python_version"):
        project.conda.append(requirement.python_pin(f"{python}.*", str(toml.path)))
    for table in ("packages", *(["dev-packages"] if extras.among(["dev"]) else [])):
        for name, value in toml.table(table).items():
            where = toml.where((table,), name)
            fields = value if isinstance(value, dict) else {"version": value}
            entry = toml.record(_Entry, fields, f"the package {name}")
            line = requirement.with_marker(_line(name, entry), entry.markers)
            found = requirement.parse(
                line, toml.path.parent, where, project, editable=entry.editable
            )
            source = next((each for each in own if each.name == entry.index), None)
            if source and isinstance(found, Pin):
                found = replace(found, index=requirement.index_at(source.url))
            requirement.add(found, project)


def _line(name: str, entry: _Entry) -> str:
    extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
    if entry.path:
        return f"./{entry.path}{extras}"
    if entry.git:
        return f"{name}{extras} @ {requirement.git_address(entry.git)}@{entry.ref}".removesuffix(
            "@"
        )
    if entry.file:
        return f"{name}{extras} @ {entry.file}"
    return f"{name}{extras}{'' if entry.version == '*' else entry.version}"
