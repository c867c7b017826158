"""A project's settings: [tool.envfix] in its pyproject.toml, or the same keys in envfix.toml."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_type_hints

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.base.text import join_names
from envfix.packages.versions import MOST_GPUS
from envfix.project import editing
from envfix.project.toml_file import TomlFile

OWN_FILE = "envfix.toml"
PYPROJECT = "pyproject.toml"
DEFAULT_TARGET = "default"  # what --target calls the one without a name
_TABLE = ("tool", "envfix")
_FIRST_LINE = "# What this project wants. After an edit, run `envfix up`.\n"
_MOST_TARGETS = 16


@dataclass(frozen=True)
class TargetSettings:
    """One kind of machine. Each key is the option of its name."""

    gpus: int | None = None
    host: tuple[str, ...] = ()
    gpu_model: tuple[str, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    platform: str | None = None
    profiles: str | None = None  # JSON, as in a lock's header, for hosts that are in no file

    def __post_init__(self) -> None:
        if not 0 <= (self.gpus or 0) <= MOST_GPUS:
            raise ValueError(f"gpus: {self.gpus} is not a number of GPUs")


@dataclass(frozen=True)
class ProjectSettings:
    """Paths are relative to the project's folder."""

    packages: tuple[str, ...] = ()  # from conda, unless they have to follow a wheel of torch
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    # If `file` is None, envfix looks for one. It then fills these three where they are None.
    file: tuple[str, ...] | None = None
    extra: tuple[str, ...] | None = None
    editable: tuple[str, ...] | None = None
    local: tuple[str, ...] = ()  # folders and wheels that are installed as copies
    python: str | None = None
    torch: str | None = None
    torch_from: Literal["conda-forge", "wheels"] | None = None
    as_of: str | None = None
    relax: bool = False
    channel: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    prefix: str | None = None
    smoke: str | None = None
    source: str | None = None  # the folder with the project's code, where its files do not tell
    entry_points: tuple[str, ...] | None = None  # None for those that envfix finds
    inferred: dict[str, str] = field(default_factory=dict)  # see inferred.py
    # The keys of the default target stand beside the others in the file.
    targets: dict[str, TargetSettings] = field(default_factory=dict)

    @property
    def named_targets(self) -> list[str]:
        return [name for name in self.targets if name != DEFAULT_TARGET]


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    settings: ProjectSettings | None = None  # None until it is written

    @property
    def table(self) -> tuple[str, ...]:
        return _TABLE if self.path.name == PYPROJECT else ()

    def text_for(self, old: ProjectSettings, new: ProjectSettings, text: str | None = None) -> str:
        """The file's text, or `text`, with the keys in which `new` differs from `old`."""

        def edit(document: Any) -> None:
            table = editing.table_at(document, self.table)
            editing.set_values(table, _differences(old, new))
            for name, target in new.targets.items():
                changed = _differences(old.targets.get(name, TargetSettings()), target)
                # Beside named targets, the default one needs a table if it has no key.
                needs_table = new.named_targets and name not in old.targets and not changed
                has_table = name != DEFAULT_TARGET or name in table.get("targets", ())
                keys = ("targets", name) if has_table or needs_table else ()
                editing.set_values(editing.table_at(table, keys), changed)

        if text is None:
            text = _FIRST_LINE if self.settings is None else editing.exact_text(self.path)
        return editing.edited(self.path, text, edit)


def read_settings(folder: Path) -> SettingsFile:
    own, pyproject = folder / OWN_FILE, folder / PYPROJECT
    has_table = False
    if os.path.isfile(pyproject) and b"envfix" in pyproject.read_bytes().replace(b"\0", b""):
        toml = TomlFile.read(pyproject)
        has_table = "envfix" in toml.table("tool")
    if has_table and os.path.isfile(own):
        raise BadInput(
            f"both {own} and [tool.envfix] in {pyproject} hold settings",
            hint="move the keys of one into the other, and delete it",
        )
    if has_table:
        return SettingsFile(pyproject, _parsed(toml, _TABLE))
    if os.path.isfile(own):
        return SettingsFile(own, _parsed(TomlFile.read(own), ()))
    return SettingsFile(own)


def check_target_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise BadInput(
            f"{name[:60]!r} cannot be the name of a target",
            hint="it goes into a file's name, so use up to 40 letters, digits, - and _",
        )


def _parsed(toml: TomlFile, table: tuple[str, ...]) -> ProjectSettings:
    values = dict(toml.table(*table))
    named = toml.table(*table, "targets")
    values.pop("targets", None)
    if len(named) > _MOST_TARGETS:
        raise BadInput(f"{toml.path} has more than {_MOST_TARGETS} targets, the limit")
    of_target = {key: values.pop(key) for key in _keys(TargetSettings) if key in values}
    targets = {}
    if of_target:
        targets[DEFAULT_TARGET] = TargetSettings(**_values(toml, table, of_target, TargetSettings))
    for name in named:
        check_target_name(name)
        place = (*table, "targets", name)
        if name == DEFAULT_TARGET and of_target:
            message = f"{toml.where(table, next(iter(of_target)))}: the default target has a table"
            raise BadInput(message, hint=f"move this key below [{'.'.join(place)}]")
        targets[name] = TargetSettings(**_values(toml, place, toml.table(*place), TargetSettings))
    return ProjectSettings(**_values(toml, table, values, ProjectSettings), targets=targets)


def _values(
    toml: TomlFile, table: tuple[str, ...], written: Mapping[str, object], kind: type
) -> dict[str, Any]:
    """The fields of `kind`, each checked."""
    values, types = {}, get_type_hints(kind)
    for key, value in written.items():
        where = f"{toml.where(table, key)}: {'.'.join([*table, key])}"
        if key not in _keys(kind):
            known = (
                _keys(kind) if kind is TargetSettings else [*_keys(kind), *_keys(TargetSettings)]
            )
            close = get_close_matches(key.lower(), [*known, "targets"], n=1)
            hint = f"did you mean {close[0]}?" if close else f"there are {join_names(known, 30)}"
            if key in _keys(ProjectSettings):
                hint = "it holds for all targets, so move it above the first target's table"
            raise BadInput(f"{where} is not a setting", hint=hint)
        name = key.replace("-", "_")
        if isinstance(value, str) and "tuple" in str(types[name]):
            value = [value]
        if (key == "driver" and type(value) is int) or (key == "as-of" and hasattr(value, "day")):
            value = str(value)
        try:
            values[name] = records.load(types[name], value)
            kind(**values)
        except ValueError as error:
            way = "put a version in quotes" if isinstance(value, float) else None
            raise BadInput(f"{where}: {str(error).removeprefix(f'{key}: ')}", hint=way) from None
    return values


def _keys(kind: type) -> list[str]:
    return [each.name.replace("_", "-") for each in fields(kind) if each.name != "targets"]


def _differences(
    old: ProjectSettings | TargetSettings, new: ProjectSettings | TargetSettings
) -> dict[str, Any]:
    """By key. None stands for a value that need not be written."""
    found = {}
    for each in fields(new):
        value = getattr(new, each.name)
        if each.name != "targets" and value != getattr(old, each.name):
            found[each.name.replace("_", "-")] = None if value in (each.default, {}) else value
    return found
