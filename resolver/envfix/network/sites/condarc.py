"""conda's settings, found and merged as conda does."""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix.base.errors import BadInput


@dataclass(frozen=True)
class Settings:
    """The settings that envfix uses, under conda's names. `mirrored_channels` is mamba's."""

    channel_alias: str = ""
    channels: list[str] = field(default_factory=list)
    default_channels: list[str] = field(default_factory=list)
    custom_channels: dict[str, str] = field(default_factory=dict)
    custom_multichannels: dict[str, list[str]] = field(default_factory=dict)
    mirrored_channels: dict[str, list[str]] = field(default_factory=dict)
    proxy_servers: dict[str, str] = field(default_factory=dict)
    ssl_verify: str = "true"
    add_anaconda_token: str = "true"
    repodata_use_shards: str = "true"


# Each setting's type, followed by that of its members.
_SHAPES: dict[str, tuple[type, ...]] = {
    "channel_alias": (str,),
    "channels": (list, str),
    "default_channels": (list, str),
    "custom_channels": (dict, str),
    "custom_multichannels": (dict, list, str),
    "mirrored_channels": (dict, list, str),
    "proxy_servers": (dict, str),
    "ssl_verify": (str,),
    "add_anaconda_token": (str,),
    "repodata_use_shards": (str,),
}
_OTHER_NAMES = {
    "channel": "channels",
    "verify_ssl": "ssl_verify",
    "add_binstar_token": "add_anaconda_token",
}
_FINAL = re.compile(r"\s#!?final\s*$")


@dataclass(frozen=True)
class _Value:
    """What one source says. A table's members are values of their own."""

    content: "str | list[str] | dict[str, _Value]"
    is_final: bool = False


def is_off(setting: str) -> bool:
    return setting.strip().lower() in ("false", "off", "no", "n", "non", "none", "0")


def settings() -> Settings:
    sources = [_parse(str(path), _text(path)) for path in _paths()]
    sources.append(_variables())
    return Settings(**_merged([_Value(source) for source in sources]))


def _merged(values: Sequence[_Value]) -> Any:
    """A later value overrides an earlier one, unless that is final. Tables and lists add up."""
    contents: list[Any] = []
    for value in values:
        contents.append(value.content)
        if value.is_final:
            break
    if isinstance(contents[-1], str):
        return os.path.expandvars(contents[-1])
    if isinstance(contents[-1], list):
        return [os.path.expandvars(item) for items in reversed(contents) for item in items]
    members: dict[str, list[_Value]] = {}
    for table in contents:
        for name, value in table.items():
            members.setdefault(name, []).append(value)
    return {name: _merged(found) for name, found in members.items()}


def _variables() -> dict[str, _Value]:
    values = {}
    for spelling in (*_OTHER_NAMES, *_SHAPES):
        name = _OTHER_NAMES.get(spelling, spelling)
        text = os.environ.get(f"CONDA_{spelling.upper()}", "").strip()
        if text and _SHAPES[name][0] is str:
            values[name] = _Value(text)
        elif text and _SHAPES[name][0] is list:
            values[name] = _Value([item.strip() for item in text.split(",")])
    return values


def _paths() -> list[Path]:
    """The files that exist. A later one overrides an earlier one."""
    paths = []
    for place in _search_path():
        if os.path.isfile(place):
            paths.append(place)
        elif os.path.isdir(place):
            files = sorted([*place.glob("*.yml"), *place.glob("*.yaml")])
            paths += filter(os.path.isfile, files)
    return list(dict.fromkeys(paths))


def _search_path() -> Iterator[Path]:
    home = Path(os.path.expanduser("~"))
    folders = [Path("/etc/conda"), Path("/var/lib/conda"), *_installations()]
    if config := os.environ.get("XDG_CONFIG_HOME"):
        folders.append(Path(config, "conda"))
    for folder in (*folders, home / ".config/conda", home / ".conda"):
        yield from _places_in(folder)
    yield home / ".condarc"
    yield home / ".mambarc"
    if prefix := os.environ.get("CONDA_PREFIX"):
        yield from _places_in(Path(prefix))
    for variable in ("CONDARC", "MAMBARC"):
        if chosen := os.environ.get(variable):
            yield Path(os.path.expanduser(chosen))


def _places_in(folder: Path) -> list[Path]:
    return [folder / name for name in (".condarc", "condarc", "condarc.d", ".mambarc")]


def _installations() -> Iterator[Path]:
    """conda sets CONDA_ROOT only inside itself, so its program must usually show the way."""
    if root := os.environ.get("MAMBA_ROOT_PREFIX"):
        yield Path(root)
    if root := os.environ.get("CONDA_ROOT"):
        yield Path(root)
    elif program := os.environ.get("CONDA_EXE") or shutil.which("conda"):
        yield Path(os.path.realpath(program)).parent.parent


def _text(path: Path) -> str:
    try:
        # A comment in another encoding does no harm.
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(
            f"cannot read conda's settings in {path}: {error.strerror}",
            hint="make it readable: it may name the mirror that this site must use",
        ) from None


@functools.lru_cache(maxsize=32)
def _parse(path: str, text: str) -> dict[str, _Value]:
    import yaml

    try:
        document = dict(yaml.safe_load(text) or {})
        final = set(_final_keys(yaml.compose(text, yaml.SafeLoader), text.splitlines()))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        # The error's own text would quote the line, which may hold a password.
        where = path
        if mark := getattr(error, "problem_mark", None):
            where += f", line {mark.line + 1}"
        raise BadInput(
            f"{where}: not valid conda settings", hint="it must be a YAML table, in UTF-8"
        ) from None
    values = {}
    for spelling, content in document.items():
        name = _OTHER_NAMES.get(spelling, spelling)
        if name in _SHAPES and content not in (None, [], {}):
            try:
                values[name] = _value(content, _SHAPES[name], (spelling,), final)
            except TypeError:
                raise BadInput(f"{path}: {spelling} has the wrong form") from None
    return values


def _final_keys(node: Any, lines: list[str], above: tuple[str, ...] = ()) -> Iterator[Any]:
    """Settings and members of tables that are marked `#!final`. The parser drops comments."""
    if node is None or node.id != "mapping" or len(above) == 2:
        return
    for key, value in node.value:
        keys = (*above, str(key.value))
        if _FINAL.search(lines[key.start_mark.line]):
            yield keys
        yield from _final_keys(value, lines, keys)


def _value(
    content: Any, shape: tuple[type, ...], keys: tuple[str, ...], final: set[tuple[str, ...]]
) -> _Value:
    if shape[0] is dict:
        if not isinstance(content, dict):
            raise TypeError
        members = {
            str(name): _value(member, shape[1:], (*keys, str(name)), final)
            for name, member in content.items()
        }
        return _Value(members, keys in final)
    if shape[0] is list:
        if not isinstance(content, list):
            content = [content]
        return _Value([_scalar(item) for item in content if item], keys in final)
    return _Value(_scalar(content), keys in final)


def _scalar(content: object) -> str:
    if isinstance(content, (list, dict)):
        raise TypeError
    if content is None:
        return ""
    return str(content)
