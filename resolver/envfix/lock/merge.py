"""Joins what is typed to the request that a lock records. Nothing here reads a file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from envfix.base.errors import BadInput
from envfix.base.text import join_names
from envfix.check.machines import TargetOptions, named_platform
from envfix.knowledge.database import Database
from envfix.lock.request import Request
from envfix.network.sites import public_channel
from envfix.packages.names import CONDA_MARK, PYPI_MARK, name_in, plain_name
from envfix.project.model import Local, Project, without_mark

T = TypeVar("T")

# The words of --forget, and the fields of Request that each clears. `python` and `torch` are
# forgotten as packages are.
PARTS = {
    "packages": ("specs",),
    "file": ("files", "extras", "project", "local", "inferred", "source"),
    "inferred": ("inferred",),
    "extra": ("extras",),
    "target": ("target", "gpus"),
    "gpus": ("gpus",),
    "channel": ("channels",),
    "allow": ("allow",),
    "torch-from": ("torch_from",),
    "as-of": ("as_of",),
    "relax": ("relax",),
    "all": tuple(vars(Request())),
}
_OF_THE_TARGET = ("host", "gpu-model", "driver", "glibc", "platform")


def merged(
    db: Database, recorded: Request, typed: Request, forget: Collection[str] = ()
) -> Request:
    """Lists grow, a typed value replaces the recorded one, and the rest stays.

    `forget` are words of PARTS and names of packages. They go before what is typed is added.
    """
    blank: dict[str, Any] = vars(Request())
    cleared = {name: blank[name] for word in forget for name in PARTS.get(word, ())}
    pinned = [name for name in ("python", "torch") if getattr(typed, name)]
    unwanted = [word for word in forget if word not in PARTS]
    old = _without(replace(recorded, **cleared), {*map(key_of, unwanted), *pinned})
    gone = set(map(key_of, unwanted))
    old = replace(old, inferred=tuple(x for x in old.inferred if _inferred_key(x[0]) not in gone))
    old = with_specs(old, typed.specs)
    gpus = old.gpus
    if typed.gpus is not None or (gpus == 0 and typed.target.elsewhere):
        gpus = typed.gpus
    retyped_paths = {each.path for each in typed.local}
    retyped_channels = set(map(public_channel, typed.channels))
    return replace(
        old,
        files=_joined(old.files, typed.files),
        extras=_joined(old.extras, typed.extras),
        local=(*(x for x in old.local if x.path not in retyped_paths), *typed.local),
        allow=_joined(old.allow, typed.allow),
        channels=(*typed.channels, *(c for c in old.channels if c not in retyped_channels)),
        python=typed.python or old.python,
        torch=typed.torch or old.torch,
        torch_from=typed.torch_from or old.torch_from,
        as_of=typed.as_of or old.as_of,
        relax=typed.relax or old.relax,
        gpus=gpus,
        target=_merged_target(db, old.target, typed.target),
    )


def _merged_target(db: Database, old: TargetOptions, typed: TargetOptions) -> TargetOptions:
    """Named machines replace the recorded ones. --driver, --glibc and --platform amend them."""
    if typed.profiles and not typed.gpu_models:
        return typed
    machines = typed if typed.elsewhere else old
    return replace(
        machines,
        driver=typed.driver or old.driver,
        glibc=typed.glibc or old.glibc,
        platform=typed.platform if named_platform(db, typed) else old.platform,
    )


def _joined(old: Sequence[T], new: Sequence[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys([*old, *new]))


def with_specs(request: Request, specs: Iterable[str]) -> Request:
    """Each spec takes the place of what the request says of that package so far.

    A mere name says nothing new of a package that is there, so the package keeps its pin.
    """
    present = {(key_of(spec), spec.startswith(PYPI_MARK)) for spec in request.specs}
    pinned = {name for name in ("python", "torch") if getattr(request, name)}
    added, replaced = [], set()
    for spec in specs:
        key, is_mere_name = key_of(spec), spec.removeprefix(PYPI_MARK).lower() == name_in(spec)
        if is_mere_name and (key, spec.startswith(PYPI_MARK)) in present:
            continue
        # Two new specs of one name both hold, as in `envfix add 'numpy>=1.26' 'numpy<2'`.
        added.append(spec)
        if not (is_mere_name and key in pinned):
            replaced.add(key)
    rest = _without(request, replaced)
    return replace(rest, specs=_joined(rest.specs, added))


def with_only_conda(request: Request, typed: Iterable[str]) -> Request:
    """Notes the packages that were typed as conda:NAME, for as long as they are asked of conda."""
    names = {*request.only_conda, *(key_of(spec) for spec in typed if spec.startswith(CONDA_MARK))}
    of_conda = {key_of(spec) for spec in request.specs if not spec.startswith(PYPI_MARK)}
    return replace(request, only_conda=tuple(sorted(names & of_conda)))


def _without(request: Request, keys: set[str]) -> Request:
    return replace(
        request,
        specs=tuple(spec for spec in request.specs if key_of(spec) not in keys),
        local=tuple(each for each in request.local if not is_among(each, keys)),
        python=None if "python" in keys else request.python,
        torch=None if "torch" in keys else request.torch,
    )


def _inferred_key(line: str) -> str:
    return key_of(without_mark(line))


def is_path(spec: str) -> bool:
    return spec.startswith((".", "/", "~"))


def is_among(local: Local, keys: Collection[str]) -> bool:
    """A folder goes by its path, or by its own name."""
    return str(local.path) in keys or plain_name(local.path.name) in keys


def key_of(spec: str) -> str:
    """Equal for specs of one package. A bare address stands for itself."""
    if is_path(spec):
        return str(Path(spec).expanduser().resolve())
    return plain_name(name_in(spec)) or spec


def check_named(request: Request, names: Iterable[str], lock_again: str) -> None:
    """Raises for a package that cannot be removed. `lock_again` is the command for a hint."""
    named = [name_in(spec) or spec for spec in request.specs]
    named += [name for name in ("python", "torch") if getattr(request, name)]
    listing = f"the request names {join_names(sorted(named), 20) or 'no package'}"
    if request.files:
        listing += f", besides those in {join_names(map(str, request.files))}"
    project = request.project or Project()
    for name in names:
        is_local = any(is_among(each, [key_of(name)]) for each in request.local)
        is_inferred = any(_inferred_key(line) == key_of(name) for line, _ in request.inferred)
        if is_local or is_inferred or key_of(name) in map(key_of, named):
            continue
        shown = name_in(name) or name
        for pin in (*project.conda, *project.pypi):
            if key_of(pin.text) == key_of(name):
                raise BadInput(
                    f"{shown} comes from the project's file ({pin.where}),"
                    " which envfix does not edit",
                    details=[listing],
                    hint=f"take it out of that file, and run `{lock_again}`",
                )
        if key_of(name) in ("python", "torch"):
            hint = "every environment has Python and torch; only a pin on them can be removed"
        else:
            hint = (
                f"a package that others need goes when they do; `envfix list {shown}` shows which"
            )
        if name.lstrip("-") in _OF_THE_TARGET:
            hint = "that is part of the target: give another value, or --forget target"
        elif parts := get_close_matches(name, PARTS, n=1, cutoff=0.8):
            hint = f"did you mean --forget {parts[0]}?"
        raise BadInput(f"{shown} is not in the request", details=[listing], hint=hint)
