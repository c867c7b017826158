"""Which environment a command means, when -p names none."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable
from envfix.base.files import write_atomically
from envfix.base.progress import Progress
from envfix.environment.prefix import active_prefix
from envfix.environment.search_path import text_of
from envfix.install.state import has_packages, read_state
from envfix.lock import on_disk
from envfix.project.settings import OWN_FILE, SettingsFile, read_settings

USUAL = Path("env")
_LAST_NAMED = "prefix"  # in the project's own folder: the path that -p gave last


def installed_from(prefix: Path) -> Path | None:
    """The lock file, if envfix has installed the environment from one."""
    try:
        name = read_state(prefix).lock_file
    except OSError:
        return None
    return Path(name) if name else None


def to_change(file: SettingsFile, environ: Mapping[str, str], progress: Progress) -> Path:
    """The active environment if it is from this project, and otherwise the project's."""
    active, own = _active(environ), of_project(file, environ)
    if active and _is_of(active, file) and active.resolve() != own.resolve():
        progress.notice(f"Environment: {active}, which is active")
        return active
    if active and not _is_base(active) and not own.exists() and not _is_of(active, file):
        progress.notice(f"Environment: {own}. The active {active} is not from this project.")
    elif own != USUAL:
        progress.notice(f"Environment: {own}")
    return own


def to_look_at(folder: Path, environ: Mapping[str, str], progress: Progress) -> Path | None:
    """The project's environment, if none but conda's base is active. None leaves it to that."""
    active = _active(environ)
    if active and not _is_base(active):
        return None
    try:
        file = read_settings(folder)
    except (
        BadInput
    ) as error:  # as during a merge, which is no reason to run a job in another Python
        progress.warning(f"the settings are not used: {error.message}")
        file = SettingsFile(folder / OWN_FILE)
    own = of_project(file, environ)
    is_a_project = file.settings is not None or any(folder.glob("env*.lock"))
    if not is_a_project or not os.path.isdir(own / "conda-meta"):
        if file.settings:
            progress.warning(
                f"the project's environment {own} does not exist; `envfix up` makes it"
            )
        return None
    progress.notice(f"Environment: {own}, the project's")
    return own


def of_project(file: SettingsFile, environ: Mapping[str, str]) -> Path:
    folder = file.path.parent
    text = text_of(folder / on_disk.OWN_FOLDER / _LAST_NAMED)
    last = Path(text) if text and _is_of(Path(text), file) else None
    is_usual_ours = has_packages(_usual(folder))
    if file.settings and file.settings.prefix:
        try:
            return folder / _expanded(file.settings.prefix, file.path, environ)
        except BadInput:  # this machine lacks the variable, and -p has named another place
            if not (last or _is_of(_usual(folder), file)):
                raise
    return last if last and not is_usual_ours else _usual(folder)


def _usual(folder: Path) -> Path:
    """./env, also for a lock elsewhere that -o names, unless the project is above."""
    return folder / USUAL if set(folder.parts) == {os.pardir} else USUAL


def remember(prefix: Path, file: SettingsFile, progress: Progress) -> None:
    """Not in the settings, since the path may exist on this machine alone."""
    folder = file.path.parent
    usual, note = _usual(folder), folder / on_disk.OWN_FOLDER / _LAST_NAMED
    if prefix == usual.resolve() or text_of(note) == str(prefix):
        return
    with contextlib.suppress(OSError, Unavailable):
        on_disk.own_folder(folder)
        write_atomically(note, str(prefix))
    if has_packages(usual) and not (file.settings and file.settings.prefix):
        progress.notice(f"Commands without -p still mean {usual}, until you delete it.")


def _expanded(text: str, path: Path, environ: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if not environ.get(name):
            message = f"{path}: prefix uses ${name}, which is not set"
            raise BadInput(message, hint="set it, or run `envfix up -p env` once on this machine")
        return environ[name]

    return os.path.expanduser(re.sub(r"\$(?:(\w+)|\{(\w+)\})", value, text))


def _active(environ: Mapping[str, str]) -> Path | None:
    try:
        return active_prefix(environ)
    except BadInput:
        return None


def _is_base(prefix: Path) -> bool:
    return os.path.isdir(prefix / "condabin")


def _is_of(prefix: Path, file: SettingsFile) -> bool:
    lock = installed_from(prefix)
    is_a_targets = lock and re.fullmatch(r"env(\.[\w-]+)?\.lock", lock.name)
    return bool(lock and is_a_targets and lock.parent == file.path.parent.resolve())
