"""Checks the arguments that several functions share, and brings them into one form."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from envfix.api._results import Result
from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.progress import Progress
from envfix.check.machines import TargetOptions
from envfix.environment.prefix import active_prefix
from envfix.host.model import Host
from envfix.host.profile import kinds_of_host, parse_profiles
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.packages.versions import MOST_GPUS
from envfix.project.root import project_folder

T = TypeVar("T", bound=str)

PathLike = str | os.PathLike[str]
# An option that the command line lets you repeat takes one value or several.
Texts = str | Sequence[str] | None
Paths = PathLike | Sequence[PathLike] | None
Hosts = PathLike | Host | Sequence[PathLike | Host] | None

_OF_PROJECTS = (".lock", ".toml", ".txt", ".yml", ".yaml", ".json")


def texts(option: str, value: Texts) -> tuple[str, ...]:
    values = (value,) if isinstance(value, str | int | float) else tuple(value or ())
    return tuple(text(option, item) for item in values)


def text(option: str, value: object) -> str:
    if not isinstance(value, str):
        # As a number, 3.10 would be 3.1.
        raise BadInput(f"{option} takes text, not {value!r}")
    return value


def optional_text(option: str, value: object) -> str | None:
    return None if value is None else text(option, value)


def paths(value: Paths) -> list[Path]:
    if isinstance(value, str | os.PathLike):
        return [Path(value)]
    return [path("a file", item) for item in value or ()]


def path(option: str, value: object) -> Path:
    """A result of `lock` stands for the file that it was written to."""
    if isinstance(value, Result) and hasattr(value, "path"):
        if value.path is None:
            raise BadInput("that lock has no file", hint='call lock with output="env.lock"')
        value = value.path
    if not isinstance(value, str | os.PathLike):
        raise BadInput(f"{option} takes a path, not {type(value).__name__}")
    return Path(value)


def environment(prefix: PathLike | None, environ: Mapping[str, str], progress: Progress) -> Path:
    """For a command that only looks: the named one, the active one, or the project's."""
    if prefix:
        return path("prefix", prefix)
    return of_project(environ, progress) or active_prefix(environ)


def of_project(environ: Mapping[str, str], progress: Progress) -> Path | None:
    """The project's environment, unless another is active."""
    folder = project_folder()
    if folder is None:
        return None
    from envfix.install import which  # slow to import

    return which.to_look_at(folder, environ, progress)


def behind_its_project(db: Database, prefix: Path) -> list[Finding]:
    """Looks closely only if a file of the project is newer than the environment's state."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        notes = prefix / "conda-meta/envfix/state.json"
        lock = Path(json.loads(notes.read_bytes())["lock_file"])
        files = [x for x in lock.parent.iterdir() if x.suffix in _OF_PROJECTS and x.is_file()]
        if any(each.stat().st_mtime_ns > notes.stat().st_mtime_ns for each in files):
            from envfix.install import behind  # slow to import

            return behind.behind_its_project(db, prefix)
    return []


def project_lock(output: PathLike | None, progress: Progress) -> Path:
    """The lock that -o names, or else env.lock, which may be that of a project above."""
    if output and Path(output) != Path("env.lock"):
        return Path(output)
    folder = project_folder() or Path()
    if folder != Path():
        progress.notice(f"Project: {folder.resolve()}")
    return folder / "env.lock"


def specs(values: Iterable[object]) -> tuple[str, ...]:
    """Packages may be given one by one, or as a list."""
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return tuple(text("a package", value) for several in lists for value in several)


def choice(option: str, value: str | None, choices: Iterable[T]) -> T | None:
    if value is None:
        return None
    for known in choices:
        if value == known:
            return known
    raise BadInput(f"{option} is one of {', '.join(choices)}, not {value!r}")


def check_number(option: str, value: object, least: float, most: float = float("inf")) -> None:
    if not isinstance(value, int | float) or not least <= value <= most:
        limits = f"at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise BadInput(f"{option} is a number, {limits}, not {value!r}")


def check_count(option: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise BadInput(f"{option} is a whole number from {least} to {most}, not {value!r}")


def check_gpus(gpus: int | None) -> None:
    if gpus is not None:
        check_count("gpus", gpus, 0, MOST_GPUS)


def target_options(
    hosts: Hosts,
    gpu_models: Texts,
    driver: str | None,
    glibc: str | None,
    platform: str | None,
    *,
    each: bool = False,
) -> TargetOptions:
    """Without `each`, the profiles of a file that are alike to a lock become one."""
    parse = parse_profiles if each else kinds_of_host
    sources = [hosts] if isinstance(hosts, str | os.PathLike | Host | dict) else hosts or ()
    profiles, files = [], []
    for source in sources:
        if isinstance(source, Host):
            profiles.append(source)
        else:
            profiles += parse(read_input(path("host", source), "host profile"), str(source))
            if os.path.isfile(source):  # not a pipe
                files.append(Path(source))
    return TargetOptions(
        profiles=tuple(profiles),
        profile_files=tuple(files) if len(files) == len(sources) else (),
        gpu_models=texts("gpu_model", gpu_models),
        driver=optional_text("driver", driver),
        glibc=optional_text("glibc", glibc),
        platform=optional_text("platform", platform),
    )


def check_smoke(smoke: object) -> None:
    if smoke is not None and not (isinstance(smoke, str) and smoke.strip() and "\0" not in smoke):
        hint = "as in: --smoke 'python train.py --help'"
        raise BadInput(f"--smoke {smoke!r} is not a command", hint=hint)
