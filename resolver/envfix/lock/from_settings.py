"""From a project's settings to the request for one target, and back."""

import os
import re
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.text import redact
from envfix.check.machines import TargetOptions
from envfix.host.profile import kinds_of_host
from envfix.lock import merge
from envfix.lock.recorded_hosts import hosts_as_text, hosts_from_text
from envfix.lock.request import Request, check_marks
from envfix.network.sites import public_channel
from envfix.packages.names import PYPI_MARK
from envfix.project.model import Local
from envfix.project.settings import DEFAULT_TARGET, ProjectSettings, TargetSettings


def request_for(settings: ProjectSettings, name: str, path: Path) -> Request:
    """`path` is the settings' file. The project's files are named, and not read."""
    folder, target = path.parent, settings.targets.get(name, TargetSettings())
    try:
        check_marks([*settings.packages, *settings.conda])
        return Request(
            specs=(
                *settings.packages,
                *settings.conda,
                *(PYPI_MARK + line for line in settings.pypi),
            ),
            only_conda=tuple(sorted(map(merge.key_of, settings.conda))),
            python=settings.python,
            torch=settings.torch,
            gpus=target.gpus,
            channels=settings.channel,
            allow=settings.allow,
            target=_target_options(target, folder),
            torch_from=settings.torch_from,
            relax=settings.relax,
            files=tuple(folder / each for each in settings.file or ()),
            extras=settings.extra or (),
            as_of=settings.as_of,
            inferred=tuple(settings.inferred.items()),
            source=None if settings.source is None else folder / settings.source,
            entry_points=settings.entry_points,
            local=(
                *(local_at(each, folder, editable=True) for each in settings.editable or ()),
                *(local_at(each, folder, editable=False) for each in settings.local),
            ),
        )
    except BadInput as error:
        where = path if name == DEFAULT_TARGET else f"{path}, target {name}"
        message = re.sub(r"--([a-z])", r"\1", error.message)
        raise BadInput(f"{where}: {message}", details=error.details, hint=error.hint) from None


def local_at(text: str, folder: Path, *, editable: bool) -> Local:
    """From a path, which may end with extras in brackets."""
    parts = re.fullmatch(r"(.*?)(\[[\w, .-]*\])?", text, re.DOTALL)
    assert parts
    path = (folder / os.path.expanduser(parts[1])).resolve()
    return Local(path, editable, extras=parts[2] or "")


def _target_options(target: TargetSettings, folder: Path) -> TargetOptions:
    files = tuple(folder / each for each in target.host)
    profiles = [
        host
        for path in files
        for host in kinds_of_host(read_input(path, "host profile"), str(path))
    ]
    try:
        profiles += hosts_from_text(target.profiles) if target.profiles else ()
    except (ValueError, RecursionError) as error:
        raise BadInput(f"profiles: {error}") from None
    return TargetOptions(
        profiles=tuple(profiles),
        profile_files=() if target.profiles else files,
        gpu_models=target.gpu_model,
        driver=target.driver,
        glibc=target.glibc,
        platform=target.platform,
    )


def with_request(
    settings: ProjectSettings, name: str, request: Request, path: Path
) -> ProjectSettings:
    """`settings`, changed so that `request_for` gives `request`, without any credentials."""
    folder, old = path.parent, request_for(settings, name, path)
    of_conda = [redact(spec) for spec in request.specs if not spec.startswith(PYPI_MARK)]
    local = request.local or (
        request.project.local if request.project and not request.code_folder else ()
    )
    new = replace(
        settings,
        packages=tuple(each for each in of_conda if merge.key_of(each) not in request.only_conda),
        conda=tuple(each for each in of_conda if merge.key_of(each) in request.only_conda),
        pypi=tuple(map(redact, request.pypi_specs())),
        extra=request.extras,
        python=request.python,
        torch=request.torch,
        torch_from=request.torch_from,  # type: ignore[arg-type]
        as_of=request.as_of,
        relax=request.relax,
        channel=tuple(map(public_channel, request.channels)),
        allow=request.allow,
        inferred=dict(request.inferred),
    )
    # What has not changed keeps its spelling.
    if request.files != old.files:
        new = replace(new, file=tuple(_relative(each, folder) for each in request.files))
    if request.source != old.source:
        new = replace(new, source=_relative(request.source, folder) if request.source else None)
    if tuple(local) != old.local:
        texts = [(each.editable, _relative(each.path, folder) + each.extras) for each in local]
        new = replace(
            new,
            editable=tuple(text for is_editable, text in texts if is_editable),
            local=tuple(text for is_editable, text in texts if not is_editable),
        )
    if (request.target, request.gpus) != (old.target, old.gpus):
        new = replace(new, targets=new.targets | {name: _target_settings(request, folder)})
    return new


def _target_settings(request: Request, folder: Path) -> TargetSettings:
    target = request.target
    return TargetSettings(
        gpus=request.gpus,
        host=tuple(_relative(each, folder) for each in target.profile_files),
        gpu_model=target.gpu_models,
        driver=target.driver,
        glibc=target.glibc,
        platform=target.platform,
        profiles=None if target.profile_files else hosts_as_text(target.profiles),
    )


def _relative(path: Path, folder: Path) -> str:
    return os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
