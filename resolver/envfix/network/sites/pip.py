"""pip's settings, found and merged as pip does."""

import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from envfix.base.errors import BadInput

_SECTIONS = ("global", "install")
_TRUE = ("1", "true", "t", "yes", "y", "on")


@dataclass(frozen=True)
class Indexes:
    """Where PyPI packages come from, as pip's options name it."""

    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    disabled: bool = False

    def then(self, other: "Indexes") -> "Indexes":
        """These settings followed by `other`: its default index wins, and the lists add up."""
        return Indexes(
            default=other.default or self.default,
            extra=self.extra + other.extra,
            find_links=self.find_links + other.find_links,
            trusted_hosts=self.trusted_hosts + other.trusted_hosts,
            disabled=self.disabled or other.disabled,
        )


def pip_indexes() -> Indexes:
    """The indexes that pip would use at this site."""
    found = settings()
    return Indexes(
        default=found.get("index-url"),
        extra=_usable_places(found.get("extra-index-url", "")),
        find_links=_usable_places(found.get("find-links", "")),
        trusted_hosts=tuple(found.get("trusted-host", "").split()),
        disabled=found.get("no-index", "").lower() in _TRUE,
    )


def _usable_places(setting: str) -> tuple[str, ...]:
    """pip passes over a local folder that does not exist."""
    places = []
    for place in map(os.path.expanduser, setting.split()):
        path = place
        if place.startswith("file://"):
            path = unquote(place.removeprefix("file://"))
        if place.lower().startswith(("http://", "https://")) or os.path.exists(path):
            places.append(place)
    return tuple(places)


def settings() -> dict[str, str]:
    """Those that apply to an install. Any file's [install] overrides every file's [global]."""
    files = [_parse(path, _text(path)) for path in _paths()]
    layers = []
    for section in _SECTIONS:
        layers.append({name: value for file in files for name, value in file[section].items()})
    variables = {}
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            variables[_option(name.removeprefix("PIP_"))] = value
    layers.append(variables)
    # An empty value cancels an earlier file's in the same section, and nothing else.
    return {name: value for layer in layers for name, value in layer.items() if value}


def _option(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _paths() -> list[str]:
    """A later file overrides an earlier one."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:  # pip's way to turn off all files
        return []
    system_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    paths = [*(f"{folder}/pip/pip.conf" for folder in system_folders), "/etc/pip.conf"]
    if not os.path.exists(chosen):
        home = os.path.expanduser("~")
        user_folder = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        paths += [f"{home}/.pip/pip.conf", f"{user_folder}/pip/pip.conf"]
    # The environment whose pip the user would get by typing `pip`.
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    paths += [f"{prefix}/pip.conf", chosen]
    return [path for path in paths if os.path.exists(path)]


def _text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError:  # pip, too, passes over a file that it cannot open
        return ""
    except UnicodeDecodeError:
        raise BadInput(
            f"{path} is not a valid pip configuration: it is not UTF-8 text",
            hint=f"save it as UTF-8, or set PIP_CONFIG_FILE={os.devnull} to use no such file",
        ) from None


@functools.lru_cache(maxsize=16)
def _parse(path: str, text: str) -> dict[str, dict[str, str]]:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text, source=path)
    # Before Python 3.13, an indented line after a faulty one may raise AttributeError.
    except (configparser.Error, AttributeError):
        # The error's own text would quote the line, which may hold a password.
        raise BadInput(f"{path} is not a valid pip configuration") from None
    sections: dict[str, dict[str, str]] = {section: {} for section in _SECTIONS}
    for section in filter(parser.has_section, _SECTIONS):
        sections[section] = {_option(name): value for name, value in parser.items(section)}
    return sections
