"""Solves a project's targets together: a package has one version wherever all can have it.

One target leads. Each of the others keeps its own lock, but takes what the leader has newly chosen.
If one of them cannot, the solve is tried again with that one as the leader.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envfix.base.errors import Unavailable, Unfit
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names, plural
from envfix.knowledge.database import Database
from envfix.lock.command import LockTask
from envfix.lock.model import Lock
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.pins import carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import named_packages, recorded_repairs
from envfix.packages.names import TORCH, plain_name, pypi_name
from envfix.packages.stack import PYPI, Stack

_FOUNDATION = (TORCH, "python")


@dataclass(frozen=True)
class TargetTask:
    """What is to be locked for one target."""

    name: str
    task: LockTask
    previous: PreviousLock | None  # its own lock
    is_current: bool  # that lock stays as it is

    def solved_like(self, db: Database, leader: Lock, leader_before: Lock | None) -> Lock:
        task = self.task
        previous = None if task.command.options.latest else self.previous
        kept = _following(previous, leader, leader_before)
        own = carried_repairs(db, task.request, previous)
        limited = {each.name for each in recorded_repairs(leader)}
        repairs = (*recorded_repairs(leader), *(x for x in own if x.name not in limited))
        options = SolveOptions(offline=task.command.options.offline)
        for tried in dict.fromkeys([repairs, ()]):
            try:
                request, folder = replace(task.request, repairs=tried), task.command.path.parent
                return obtain(
                    db,
                    request,
                    task.machines,
                    folder,
                    options,
                    QUIET,
                    (),
                    kept,
                    use_catalog=not tried,
                ).lock
            except (Unfit, Unavailable) as error:
                failure = error
        failure.message = f"for the target {self.name}: {failure.message}"
        failure.args = (failure.message,)
        if isinstance(failure, Unfit) and task.machines[0].platform != leader.platform:
            machine = "aarch64" if "aarch64" in leader.platform else "x86_64"
            failure.hint = (
                "to leave a package of PyPI's out there, give it a marker, as in"
                f""" "pypi:NAME; platform_machine == '{machine}'\""""
            )
        raise failure


def followers_of(
    db: Database, lock: Lock, leader: TargetTask, others: Sequence[TargetTask], progress: Progress
) -> dict[str, Lock]:
    """The locks of the other targets, if `leader` gets `lock`."""
    before = leader.previous.lock if leader.previous and not leader.is_current else None
    locks = {}
    for other in others:
        if other.is_current and other.previous:
            locks[other.name] = other.previous.lock
            continue
        with progress.step(f"Solving for {other.name}"):
            locks[other.name] = other.solved_like(db, lock, before)
    return locks


def agreed(
    db: Database, lock: Lock, first: TargetTask, others: Sequence[TargetTask], progress: Progress
) -> dict[str, Lock]:
    """The locks of all targets. `lock` is what `first` would have by itself."""
    locks = {first.name: lock} | followers_of(db, lock, first, others, progress)
    tries, leader = [locks], first
    solved = [] if first.is_current else [first, *(x for x in others if not x.is_current)]
    for _ in solved:
        apart = {x.name: _disagreement(db, locks[leader.name], locks[x.name]) for x in solved}
        leader = max(solved, key=lambda each: apart[each.name])
        if not any(apart[leader.name]):
            break
        rest = [each for each in (first, *others) if each is not leader]
        try:
            lock = locks[leader.name]
            locks = {leader.name: lock} | followers_of(db, lock, leader, rest, progress)
        except Unfit:
            break
        if locks in tries:
            break
        tries.append(locks)

    def cost(tried: Mapping[str, Lock]) -> tuple[int, ...]:
        """A target's torch goes back only if that leaves fewer versions of torch."""
        of_torch, *of_others = _disagreement(db, *tried.values())
        moved = sum(_torch(db, tried[name]) != _torch(db, tries[0][name]) for name in tried)
        return of_torch, moved, *of_others

    return min(tries, key=cost)


def tell_exceptions(
    db: Database,
    locks: Mapping[str, Lock],
    earlier: Mapping[str, Lock],
    progress: Progress,
    *,
    is_afresh: bool,
) -> None:
    """Names the packages whose versions differ between the targets, unless they did so before.

    Unless all were solved afresh, they may differ only because a lock has kept its versions.
    """
    found, known = exceptions(db, locks), exceptions(db, earlier)
    news = {name: versions for name, versions in found.items() if known.get(name) != versions}
    important = _important(db, *locks.values())
    if news and is_afresh:
        progress.notice("The targets need different versions of:")
    elif news:
        progress.notice("The targets differ in these. `envfix lock --latest` joins what it can:")
    for name in sorted(news.keys() & important):
        shown = [f"{number} ({', '.join(names)})" for number, names in news[name].items()]
        progress.notice(f"  {name} {', '.join(shown)}")
    if rest := sorted(news.keys() - important):
        count = plural(len(rest), "package")
        progress.notice(
            f"  {count} that others need: {join_names(rest)}. `envfix list` shows them."
        )


def exceptions(db: Database, locks: Mapping[str, Lock]) -> dict[str, dict[str, list[str]]]:
    """For each package that has several versions, the targets that have each of them."""
    found: dict[str, dict[str, list[str]]] = {}
    for target, lock in sorted(locks.items()):
        for name, number in versions_in(db, lock.stack).items():
            found.setdefault(name, {}).setdefault(number, []).append(target)
    return {name: versions for name, versions in found.items() if len(versions) > 1}


def versions_in(db: Database, stack: Stack) -> dict[str, str]:
    """By the names of PyPI, and without a variant such as +cu126."""
    return {
        common_name(db, each.name, each.origin): each.version.partition("+")[0]
        for each in stack.packages
    }


def common_name(db: Database, name: str, origin: str | None = None) -> str:
    return name if origin == PYPI else pypi_name(name, db.names.pypi_names)


def _important(db: Database, *locks: Lock) -> set[str]:
    named = {common_name(db, name) for lock in locks for name in named_packages(lock)}
    return named | set(_FOUNDATION)


def _disagreement(db: Database, *locks: Lock) -> tuple[int, int, int]:
    """How many versions too many there are: of torch, of the important packages, and of all."""
    found = exceptions(db, {str(number): lock for number, lock in enumerate(locks)})
    surplus = Counter({name: len(versions) - 1 for name, versions in found.items()})
    return surplus[TORCH], sum(surplus[name] for name in _important(db, *locks)), surplus.total()


def _torch(db: Database, lock: Lock) -> str | None:
    return versions_in(db, lock.stack).get(TORCH)


def _following(own: PreviousLock | None, leader: Lock, before: Lock | None) -> PreviousLock:
    """What a target is to keep. `before` is the leader's earlier lock, if it has a new one."""
    if own is None:
        return PreviousLock(leader, across_sources=True)
    present = {plain_name(each.name) for each in own.stack.packages}
    earlier = {(each.name, each.version) for each in (before or leader).stack.packages}
    news = [
        each
        for each in leader.stack.packages
        if (each.name, each.version) not in earlier
        or plain_name(each.name) not in present
        or own.moves(each.name)
    ]
    names = {plain_name(each.name) for each in news}
    if not names.isdisjoint(_FOUNDATION):
        return PreviousLock(leader, across_sources=True)
    rest = replace(
        own.lock,
        packages=tuple(x for x in own.lock.packages if plain_name(x.package.name) not in names),
        pypi=tuple(x for x in own.lock.pypi if x.package.name not in names),
    )
    # A repository is kept by its commit, which only the lock's entry has.
    of_git = tuple(file for file in leader.pypi if file.is_git and file.package.name in names)
    rest = replace(rest, pypi=(*rest.pypi, *of_git))
    taken = [each for each in news if each not in [file.package for file in of_git]]
    staying = [each for each in own.installed if plain_name(each.name) not in names]
    return PreviousLock(rest, installed=(*staying, *(replace(x, build=None) for x in taken)))
