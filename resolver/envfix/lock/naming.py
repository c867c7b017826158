"""The formats of a lock, and the file names that go with them."""

from enum import Enum
from pathlib import Path

from envfix.base.errors import BadInput


class Format(str, Enum):
    EXPLICIT = "explicit"
    CONDA_LOCK = "conda-lock"


def format_for(path: Path | None, chosen: Format | None) -> Format:
    """Installers go by a lock's name. Some silently install nothing if it misleads them."""
    is_yaml = path is not None and path.suffix.lower() in (".yml", ".yaml")
    if chosen is Format.EXPLICIT and is_yaml:
        raise BadInput(
            f"conda and micromamba would take {path} for YAML",
            hint="name an explicit lock env.lock",
        )
    return chosen or (Format.CONDA_LOCK if is_yaml else Format.EXPLICIT)


def misleads_micromamba(path: Path, form: Format) -> bool:
    return form is Format.CONDA_LOCK and not path.name.endswith(("-lock.yml", "-lock.yaml"))
