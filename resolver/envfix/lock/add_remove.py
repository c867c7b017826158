"""Which of the packages that `add` and `remove` name belong in pyproject.toml."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.base.text import redact
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import merge, recorded
from envfix.lock.command import LockCommand
from envfix.lock.on_disk import FileEdit
from envfix.lock.solve.sources import PackageSources
from envfix.lock.targets import ProjectTarget
from envfix.packages.names import CONDA_MARK
from envfix.project.dependencies import DependencyLists


def with_pyproject_edited(
    db: Database,
    target: ProjectTarget,
    command: LockCommand,
    this_machine: Callable[[], Host],
    progress: Progress,
) -> tuple[LockCommand, FileEdit | None]:
    """Edits [project] or a group where it can. The rest stays in the command, for the settings."""
    assert target.request
    typed, group = command.request, command.group
    lists = DependencyLists.among(target.request.files)
    if lists is None and group:
        raise BadInput(
            "a group needs a pyproject.toml with a [project] table as the project's file",
            hint="leave out --dev and --group, or write one and run `envfix up -f pyproject.toml`",
        )
    if lists is None:
        return command, None
    in_settings = set(map(merge.key_of, target.request.specs))
    groups = [group] if group else [None, *target.request.extras]
    dropped = [
        name for name in command.forget if lists.remove(name.removeprefix(CONDA_MARK), groups)
    ]
    if group and (absent := [name for name in command.forget if name not in dropped]):
        raise BadInput(f"{absent[0]} is not in the group {group} of {lists.path}")
    forget = [
        name for name in command.forget if name not in dropped or merge.key_of(name) in in_settings
    ]

    specs = []
    for spec, line in _lines_for_pip(db, target, command, this_machine, progress).items():
        if line is None and group:
            raise BadInput(
                f"{spec} cannot go into a group, which holds only PyPI's packages",
                hint="leave out --dev and --group, to add it for everybody",
            )
        if line is None:
            specs.append(spec)
            continue
        lists.add(line, group)
        if not group and merge.key_of(line) in in_settings:
            forget.append(CONDA_MARK + merge.key_of(line))
    extras = (group,) if group and typed.specs else ()
    request = replace(typed, specs=tuple(specs), extras=extras)
    command = replace(command, request=request, forget=tuple(forget), dropped=tuple(dropped))
    return command, FileEdit.of(lists.path, lists.text)


def _lines_for_pip(
    db: Database,
    target: ProjectTarget,
    command: LockCommand,
    this_machine: Callable[[], Host],
    progress: Progress,
) -> Mapping[str, str | None]:
    """Each typed spec as a line of pyproject.toml. None for one that goes into the settings."""
    assert target.request
    specs, offline = command.request.specs, command.options.offline
    if not specs:
        return {}
    host = this_machine()
    request = recorded.with_project(
        db, target.request, host.platform, offline=offline, progress=progress, edited={}
    )
    sources = PackageSources(db, target.lock, request, host, offline=offline)
    lines = {spec: sources.for_pyproject(spec) for spec in specs}
    # No file of the project gets a password.
    return {spec: line if line and redact(line) == line else None for spec, line in lines.items()}
