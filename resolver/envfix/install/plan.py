"""What a transaction is asked to do, and which packages have to go and to come for that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.install import pypi
from envfix.install.compiling.staleness import is_stale
from envfix.install.state import State, read_stamp
from envfix.lock.model import Lock, LockedPackage, PypiPackage
from envfix.lock.on_disk import FileEdit
from envfix.packages.changes import Changes, changes
from envfix.packages.names import TORCH_NAMES
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import major_minor, version


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    """A lock that the environment is to hold."""

    lock: Lock
    text: str  # of the lock
    base: Path  # the folder that its local projects are relative to
    exact: bool = False  # also undo what the user did to the lock's packages
    restore: frozenset[str] = frozenset()  # as `exact`, for the files of these packages alone
    lock_file: Path | None = None  # gets `text`, together with the environment or not at all
    old_text: str | None = None  # what that file held when the command began
    # A project's other files, which are written with the lock. None for a lock that stands alone.
    edits: tuple[FileEdit, ...] | None = None
    source: Path | None = None  # the file that the lock is in, if that is not `lock_file`
    excused: frozenset[str] = frozenset()  # packages that the user knows will go
    spared: frozenset[str] = frozenset()  # conda packages that stay although the lock lacks them


@dataclass(frozen=True, kw_only=True)
class PrefixChange:
    """Packages and files that are to be replaced in any environment, without a lock."""

    before: Stack  # what the environment held when this was planned
    stack: Stack  # what will be in effect afterwards
    conda: tuple[LockedPackage, ...] = ()
    pypi: tuple[PypiPackage, ...] = ()
    outgoing: frozenset[Package] = frozenset()  # also those that come again
    restore: frozenset[Package] = frozenset()  # of conda's, to come again as their records say
    files: Mapping[str, bytes] = field(default_factory=dict)  # by their paths in the prefix
    preload: bool = False


@dataclass
class Plan:
    conda: list[LockedPackage] = field(default_factory=list)
    pypi: list[PypiPackage] = field(default_factory=list)
    local: dict[str, str] = field(default_factory=dict)  # each project's entry, and its address
    outgoing: set[InstalledPackage] = field(default_factory=set)
    users_own: set[InstalledPackage] = field(default_factory=set)  # not installed by envfix
    stranded: set[InstalledPackage] = field(default_factory=set)  # the user's, whose Python goes
    python_stays: bool = False  # in its minor version, on which other packages' paths depend
    damaged: dict[InstalledPackage, list[str]] = field(default_factory=dict)  # with their files
    left_alone: list[Package] = field(default_factory=list)  # as the user has changed them

    def __bool__(self) -> bool:
        return bool(self.conda or self.pypi or self.local or self.outgoing)

    def changes(self) -> Changes:
        incoming = (*(each.package for each in self.conda), *(each.package for each in self.pypi))
        built_again = self.local.values()
        outgoing = (each.package for each in self.outgoing if each.address not in built_again)
        return changes(Stack(tuple(outgoing)), Stack(incoming))


def plan_for_change(environment: Environment, change: PrefixChange) -> Plan:
    from envfix.lock.backends.conda import locked_package

    def installed(packages: frozenset[Package]) -> set[InstalledPackage]:
        wanted = {(each.name, each.version, each.build) for each in packages}
        return {
            each
            for each in environment.packages
            if (each.name, each.version, each.package.build) in wanted
        }

    outgoing, again = installed(change.outgoing), installed(change.restore)
    # Where two of conda's packages have the same file, the one that stays must bring its own again.
    for package in (outgoing | again).intersection(environment.conda):
        again |= environment.sharing_files_with(package)
    again = again.intersection(environment.conda) - outgoing
    records = (environment.conda_records[each.name] for each in environment.conda if each in again)
    return Plan(
        conda=[*change.conda, *map(locked_package, records)],
        pypi=list(change.pypi),
        outgoing=outgoing | again,
        # One that did not come from an index may be the only copy, so it is saved for good.
        users_own={each for each in environment.pip if each not in outgoing or each.address},
        python_stays=True,
    )


def plan_for_lock(environment: Environment, request: InstallRequest, state: State) -> Plan:
    return _LockComparison(environment, request, state.lock).plan(
        pypi.local_addresses(request.lock, request.base),
        pypi.local_addresses(state.lock, request.base),
        has_moved=state.has_moved_to(environment.prefix),
    )


class _LockComparison:
    def __init__(
        self, environment: Environment, request: InstallRequest, held: Lock | None
    ) -> None:
        """`held` is the lock that was installed last, where that is known."""
        self._environment, self._request, self._held = environment, request, held
        self._lock = request.lock
        self._known = {each.digest for each in held.packages} if held else set()
        self._known |= {each.digest for each in held.pypi} if held else set()
        self._plan = Plan()

    def plan(
        self, local: Mapping[str, str], held_local: Mapping[str, str], *, has_moved: bool
    ) -> Plan:
        """The two tables give the address of each local project of the two locks."""
        plan, environment = self._plan, self._environment
        old, new = environment.conda_named("python"), self._lock.stack.named("python")
        series = {major_minor(each.version) for each in ([old.package] if old else []) + new}
        plan.python_stays = bool(old and new) and len(series) == 1
        starts_afresh = bool(old) and not plan.python_stays
        plan.users_own = self._users_own(set(held_local.values()))

        # Many files hold the prefix's path.
        self._plan_conda(starts_afresh or has_moved)
        self._plan_pypi(local, starts_afresh or has_moved)
        if starts_afresh:
            plan.stranded = plan.users_own & set(environment.pip)
            plan.outgoing |= plan.stranded
        return plan

    def _users_own(self, held_local: set[str]) -> set[InstalledPackage]:
        environment, held = self._environment, self._held
        names = read_stamp(environment.prefix)[1:]
        entries = {each.package.name: each for each in held.pypi} if held else {}
        found = set()
        for each in environment.pip:
            name = each.package.name
            is_locked = name in names and _is_as_locked(each, entries.get(name))
            if not is_locked and each.address not in held_local:
                found.add(each)
        if held:
            ours = {each.package.name for each in held.packages} - self._request.spared
            found.update(each for each in environment.conda if each.package.name not in ours)
        return found

    def _plan_conda(self, starts_afresh: bool) -> None:
        plan, environment = self._plan, self._environment
        staying: dict[InstalledPackage, LockedPackage] = {}
        for locked in self._lock.packages:
            installed = environment.conda_named(locked.package.name)
            is_same = installed is not None and locked.digest in installed.digests
            if installed and not starts_afresh and self._can_stay(installed, locked, is_same):
                staying[installed] = locked
        wanted = {locked.package.name for locked in self._lock.packages}
        for installed in environment.conda:
            is_added_by_user = installed in plan.users_own and installed.package.name not in wanted
            if installed not in staying and not is_added_by_user:
                plan.outgoing.add(installed)
        # Where two packages have the same file, the one that stays must bring its own again.
        for installed in list(plan.outgoing):
            for other in environment.sharing_files_with(installed) & staying.keys():
                plan.outgoing.add(other)
                del staying[other]
        kept = set(staying.values())
        plan.conda = [locked for locked in self._lock.packages if locked not in kept]

    def _plan_pypi(self, local: Mapping[str, str], starts_afresh: bool) -> None:
        plan, environment = self._plan, self._environment
        # What was built from source was compiled against one Python and one torch, for some GPUs.
        builds_again = starts_afresh or self._torch_or_gpus_change()
        staying = set()
        by_name = {each.package.name: each for each in environment.pip}
        for locked in self._lock.pypi:
            installed = by_name.get(locked.package.name)
            is_same = locked.digest in self._known and installed not in plan.users_own
            is_outdated = starts_afresh or (builds_again and not locked.is_wheel)
            if installed and not is_outdated and self._can_stay(installed, locked, is_same):
                staying.add(installed)
            else:
                plan.pypi.append(locked)
        by_address = {each.address: each for each in environment.pip}
        is_new_lock = self._held is None or self._held.digest != self._lock.digest
        for text, address in local.items():
            installed = by_address.get(address)
            # An editable project follows its source. The copy of another may be behind it.
            is_outdated = builds_again or (is_new_lock and not text.startswith("-e "))
            is_editable = text.startswith("-e ")
            is_outdated = is_outdated or is_stale(
                environment.prefix, address, is_editable=is_editable
            )
            if is_editable and installed and not self._is_compiled(text):
                is_outdated = is_outdated or _is_behind_its_pyproject(installed)
            is_known = self._held is not None and text in self._held.local
            if installed and is_known and not is_outdated and self._is_sound(installed):
                staying.add(installed)
            else:
                plan.local[text] = address
        replaced = {locked.package.name for locked in plan.pypi}
        for installed in set(environment.pip) - staying:
            if installed not in plan.users_own or installed.package.name in replaced:
                plan.outgoing.add(installed)

    def _is_compiled(self, text: str) -> bool:
        return f"local-{self._lock.local.index(text) + 1}" in self._lock.meta.compiled

    def _torch_or_gpus_change(self) -> bool:
        old = self._held.stack.named(*TORCH_NAMES) if self._held else None
        gpus = self._held.meta.compiled_for if self._held else ()
        return old != self._lock.stack.named(*TORCH_NAMES) or gpus != self._lock.meta.compiled_for

    def _can_stay(
        self, installed: InstalledPackage, locked: LockedPackage | PypiPackage, is_same: bool
    ) -> bool:
        if is_same:
            return self._is_sound(installed)
        is_users_choice = locked.digest in self._known and bool(
            installed.digests or installed in self._plan.users_own
        )
        if is_users_choice and not self._request.exact:
            self._plan.left_alone.append(installed.package)
            return True
        return False

    def _is_sound(self, installed: InstalledPackage) -> bool:
        plan = self._plan
        is_exact = self._request.exact or installed.name in self._request.restore
        report = self._environment.examine(installed, closely=is_exact)
        lost, edited = report.lost, report.edited
        if not lost and not edited:
            return True
        # pip removes a package's files when it installs another version in its place.
        is_replaced = bool(self._environment.sharing_files_with(installed) & plan.users_own)
        if is_exact or (lost and not is_replaced):
            plan.damaged[installed] = [*lost, *edited]
            return False
        plan.left_alone.append(installed.package)
        return True


def _is_as_locked(installed: InstalledPackage, locked: PypiPackage | None) -> bool:
    """False for what the user has installed under a locked name, such as a fork."""
    if installed.installer == "pip" or ".egg-info" in installed.record:  # envfix has uv install
        return False
    if locked is None:
        return True
    address = unquote(installed.address or "")
    if locked.is_git:
        return bool(address) and address.removesuffix(".git") in unquote(locked.url)
    is_same_file = not address or address.endswith(f"/{locked.file_name}")
    return is_same_file and version(locked.version) == version(installed.package.version)


def _is_behind_its_pyproject(editable: InstalledPackage) -> bool:
    """Its code follows the source, but its requirements and programs were copied from that file."""
    path = editable.source / "pyproject.toml" if editable.source else None
    return bool(path and path.is_file() and path.stat().st_mtime_ns > editable.installed_at)
