"""A lock from the solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.advice.builds import CPU
from envfix.advice.database import Database
from envfix.host.model import Host
from envfix.lock.assemble import Written, assemble_lock
from envfix.lock.backends.conda import Index
from envfix.lock.catalog import match
from envfix.lock.catalog.entry import Entry
from envfix.lock.request import Request
from envfix.lock.solve.attempt import Chooser
from envfix.lock.solve.requirements import TORCH, Wishes, local_text, translate
from envfix.lock.solve.search import UNREACHABLE, Choice
from envfix.lock.target import Target, reduce_target
from envfix.progress import QUIET, Progress
from envfix.stack.model import Package
from envfix.text import join_names, plural


@dataclass(frozen=True)
class Locked(Written):
    choice: Choice


def make_lock(
    db: Database,
    request: Request,
    hosts: Sequence[Host],
    *,
    offline: bool = False,
    failed: Sequence[Package] = (),
    base: Path = Path(),
    progress: Progress = QUIET,
    catalog: Sequence[Entry] = (),
) -> Locked:
    """`base` is the folder that the lock will be in. The solution stays near the best entry of `catalog`."""
    wishes = translate(db, request, hosts[0].platform)
    for change in dict.fromkeys(wishes.changes):
        progress.notice(f"Translated: {change}")
    target = reduce_target(db, hosts, 0 if request.gpus is None and wishes.cuda == CPU else request.gpus)
    near = _nearest(db, catalog, request, wishes, target)
    index = Index(target.platform, wishes.channels, offline=offline)
    chooser = Chooser(db, index, request, wishes, target, failed, near.stack if near else None)
    choice = chooser.choose()
    solved = choice.solved
    more = {
        "failed-burn-in": ", ".join(map(str, failed)),
        **{f"local-{number}": local_text(local, base) for number, local in enumerate(wishes.local, 1)},
    }
    written = assemble_lock(
        db,
        request,
        target,
        choice.candidate,
        solved.solution,
        matches=solved.matches,
        avoided=solved.avoided,
        channels=index.channels,
        more=more,
        notes=[*chooser.notices, *_project_notes(wishes, choice), *_distance(near, choice)],
        cpu_by_project=wishes.cuda == CPU,
    )
    return Locked(written.lock, written.notices, written.findings, lambda: _passed_over(choice), choice)


def _nearest(db: Database, catalog: Sequence[Entry], request: Request, wishes: Wishes, target: Target) -> Entry | None:
    if request.torch_from == "wheels":
        return None
    family = {TORCH, "python", *db.releases.companions()}
    specs = [
        wish.text if wish.conda else f"{wish.conda_name} {wish.versions}".strip()
        for wish in wishes.wishes
        if wish.conda or wish.conda_name in family
    ]
    fit = match.select(db, match.judged(db, catalog, target, request.allow), target, specs)[0]
    return fit.entry if fit else None


def _distance(near: Entry | None, choice: Choice) -> list[str]:
    if near is None or not choice.candidate.is_near:
        return []
    solved = {(package.name, package.version, package.build) for package in choice.solved.solution.stack.packages}
    kept = sum((package.name, package.version, package.build) in solved for package in near.stack.packages)
    return [
        f"Solved near the catalog's {near.name}, keeping {kept} of its {len(near.files)} packages."
        " This stack is not itself verified. --latest solves afresh."
    ]


def _passed_over(choice: Choice) -> list[str]:
    versions = join_names(choice.newer_other_kind, 20)
    other_kind = [f"torch {versions}: the index has no build of the kind needed"] if versions else []
    return [*other_kind, *map(str, choice.losers)]


def _project_notes(wishes: Wishes, choice: Choice) -> list[str]:
    notes, build = [], choice.candidate.build
    if wishes.cuda not in (None, build.cuda):
        asked = "the CPU" if wishes.cuda == CPU else f"CUDA {wishes.cuda}"
        loser = next((one for one in choice.losers if one.candidate.build.cuda == wishes.cuda), None)
        why = loser or "no such build suits the target and the other pins"
        notes.append(f"The project asks for {asked}, which gives way to {build}: {why}.")
    elif skipped := next((one for one in choice.losers if one.reason == UNREACHABLE), None):
        notes.append(f"Passed over {skipped}.")
    if count := len(choice.solved.solution.pypi) + len(wishes.local):
        notes.append(
            f"This lock has {plural(count, 'package')} for pip. conda and micromamba skip such packages silently:"
            " install it with envfix."
        )
    if sources := [one.name for one in choice.solved.solution.pypi if not one.url.endswith(".whl")]:
        notes.append(f"These have no wheel for the target, and are built on installing: {join_names(sources, 12)}.")
    return notes
