"""What a lock holds, and what has asked for each package."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import QUIET
from envfix.base.text import join_names, redact
from envfix.environment.reader import Environment
from envfix.install import which
from envfix.install.state import was_installed
from envfix.knowledge.database import Database
from envfix.lock import formats, merge, recorded
from envfix.lock.command import LockCommand
from envfix.lock.model import Lock
from envfix.lock.project_locks import ProjectLocks
from envfix.lock.request import Request
from envfix.lock.targets import ProjectTarget, name_of_lock
from envfix.lock.together import common_name, versions_in
from envfix.packages.names import PYPI_MARK, TORCH, name_in
from envfix.packages.stack import PYPI
from envfix.project.settings import DEFAULT_TARGET


@dataclass(frozen=True)
class ListedPackage:
    """A locked package, and why it is there."""

    name: str
    version: str
    source: str  # a conda channel, or "pypi"
    asked_for: tuple[str, ...]  # each as "REQUIREMENT in PLACE"
    needed_by: tuple[str, ...]
    other_targets: dict[str, str]  # its version in those that have another


def target_to_list(
    project: ProjectLocks | None, path: Path, name: str | None, prefix: Path
) -> ProjectTarget:
    """The named one, or else the one that is installed, or else the first."""
    if project is None:
        return ProjectTarget(DEFAULT_TARGET, path, None)
    if name is None and name_of_lock(path) != DEFAULT_TARGET:
        name = name_of_lock(path)
    known, installed = project.targets, which.installed_from(prefix)
    if name and name not in known:
        raise BadInput(f"the project has no target {name}", hint=f"it has {join_names(known, 20)}")
    own = (each for each in known.values() if each.path.resolve() == installed)
    return known[name] if name else next(own, next(iter(known.values())))


def listed(
    db: Database,
    project: ProjectLocks | None,
    target: ProjectTarget,
    prefix: Path,
    name: str | None,
) -> tuple[tuple[ListedPackage, ...], bool]:
    """The packages, and whether the environment holds them, and so could tell what needs which."""
    if target.text is None:
        raise BadInput(f"there is no lock {target.path}", hint="`envfix up` makes it")
    lock = formats.parse(target.text, str(target.path))
    asked, is_installed = _asked_for(db, project, target, lock), was_installed(lock, prefix)
    needing = _needed_by(db, Environment.read(prefix)) if is_installed else {}
    others = {
        each.name: versions_in(db, each.lock.stack)
        for each in (project.targets.values() if project else ())
        if each.lock and each.name != target.name
    }
    spelt = {common_name(db, each.name, each.origin): each.name for each in lock.stack.packages}
    rows: dict[str, ListedPackage] = {}
    twins = []
    for package in lock.stack.packages:
        key, number = common_name(db, package.name, package.origin), package.version.split("+")[0]
        if key in rows:  # conda has both typing_extensions and typing-extensions
            twins.append(rows[key])
        rows[key] = ListedPackage(
            package.name,
            package.version,
            package.origin or "",
            tuple(asked.get(key, ())),
            tuple(sorted(spelt.get(each, each) for each in needing.get(key, ()))),
            {x: found[key] for x, found in others.items() if found.get(key, number) != number},
        )
    if name is None:
        ordered = sorted([*rows.values(), *twins], key=lambda row: (not row.asked_for, row.name))
        return tuple(ordered), is_installed
    return _leading_to(db, name, rows, target.path), is_installed


def _leading_to(
    db: Database, name: str, rows: dict[str, ListedPackage], path: Path
) -> tuple[ListedPackage, ...]:
    keys = [key for key in (merge.key_of(name), common_name(db, name_in(name))) if key in rows][:1]
    if not keys:
        close = get_close_matches(name.lower(), rows, n=1)
        hint = f"did you mean {close[0]}?" if close else "`envfix list` shows all that it has"
        raise BadInput(f"{path} has no package {name}", hint=hint)
    for key in keys:  # grows, up to the packages that were asked for
        if key == keys[0] or not rows[key].asked_for:
            keys += [
                x for x, row in rows.items() if row.name in rows[key].needed_by and x not in keys
            ]
    return tuple(rows[key] for key in keys)


def _asked_for(
    db: Database, project: ProjectLocks | None, target: ProjectTarget, lock: Lock
) -> dict[str, list[str]]:
    found = defaultdict(list)
    has_settings = project and project.file.settings
    place = str(project.file.path) if project and has_settings else f"the request of {target.path}"
    with contextlib.suppress(BadInput):  # the lock can be listed without the project's files
        if project and has_settings:
            project = project.with_found_file(LockCommand(Request(), target.path), QUIET)
            request = project.target(target.name).request or Request()
        else:
            request = recorded.request_in_header(db, lock, target.path.parent)
        for spec in request.specs:
            origin = PYPI if spec.startswith(PYPI_MARK) else None
            key = common_name(db, merge.key_of(spec), origin)
            found[key].append(redact(f"{spec.removeprefix(PYPI_MARK)} in {place}"))
        for key, pin in (("python", request.python), (TORCH, request.torch)):
            if pin:
                found[key].append(f"{key} {pin} in {place}")
        files = recorded.with_project(db, request, lock.platform, offline=True, edited={}).project
        for each in (*files.conda, *files.pypi) if files else ():
            key = common_name(db, merge.key_of(each.text))
            found[key].append(redact(f"{each.text} in {each.where}"))
    for repair in recorded.recorded_repairs(lock):
        found[common_name(db, repair.name)].append(f"the repair `{repair}`: {repair.reason}")
    for name in recorded.named_packages(lock):
        found.setdefault(common_name(db, name), [f"{name} in the request of {target.path}"])
    for name in (TORCH, "python"):
        found.setdefault(name, ["every environment has it"])
    return found


def _needed_by(db: Database, environment: Environment) -> dict[str, set[str]]:
    found = defaultdict(set)
    for package in environment.packages:
        user = common_name(db, package.name, package.package.origin)
        for needed in environment.dependencies_of(package):
            found[common_name(db, needed.name, needed.package.origin)].add(user)
    return found
