"""Solves a recipe afresh, installs it, reads its binary and burns it in. Only then is there an entry."""

import datetime
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.advice.database import Database
from envfix.advice.finding import Finding
from envfix.advice.fit import stack_fit
from envfix.advice.machines import TargetOptions
from envfix.burnin.plan import Options
from envfix.burnin.session import burn_in
from envfix.curate.binary import confirmed_archs
from envfix.errors import Unfit
from envfix.files import cache_dir
from envfix.host.model import Host
from envfix.install import installer
from envfix.lock.catalog.entry import Entry, File, Proof, Recipe
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.lock.solve.resolve import make_lock
from envfix.lock.target import reduce_target
from envfix.progress import Progress


def recipe_of(db: Database, request: Request, hosts: Sequence[Host]) -> Recipe:
    target = reduce_target(db, hosts, request.gpus)
    anonymous = tuple(replace(host, kernel=None) for host in target.hosts)
    return Recipe(target.gpus, anonymous, request.specs, request.python, request.torch)


def verified(db: Database, name: str, recipe: Recipe, old: Entry | None, host: Host, progress: Progress) -> Entry:
    """`old` is the entry that the result will replace, and `host` this machine."""
    target = TargetOptions(recipe.hosts)
    request = Request(recipe.specs, recipe.python, recipe.torch, recipe.gpus, target=target, torch_from="conda-forge")
    with progress.step("Solving"):
        locked = make_lock(db, request, recipe.hosts, progress=progress)
    if locked.findings:
        raise Unfit(f"{locked.lock.header['stack']} has known problems", details=_lines(locked.findings))
    lock, solved = locked.lock, locked.choice.solved
    files = tuple(
        File(one.subdir, one.url.rpartition("/")[2], one.sha256 or "", one.md5 or "", one.depends)
        for one in lock.packages
    )
    gpus = _gpus_to_use(db, lock, host) if recipe.gpus else 0
    earlier = old.proofs if old and old.files == files else ()
    if old and not earlier and not gpus and any(proof.gpus for proof in old.proofs):
        message = "it was verified on GPUs, and its new packages could only be tried on the CPU here"
        raise Unfit(message, hint="build it on a GPU node, or delete its file first")
    progress.notice(f"Trying {lock.header['stack']}")
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="trial-", dir=cache_dir()) as folder:  # beside the packages, for hard links
        prefix = Path(folder).resolve() / "env"
        installer.install(db, lock, prefix, host, progress)
        archs = confirmed_archs(prefix, locked.choice.candidate.build)
        proof = _burn_in(db, prefix, host, gpus, progress)
    proofs = (*(one for one in earlier if (one.gpus, one.driver) != (proof.gpus, proof.driver)), proof)
    solution, avoided = solved.solution, tuple(sorted(set(solved.avoided)))
    return Entry(name, lock.platform, recipe, proofs, solution.floors, solution.download_bytes, files, archs, avoided)


def _gpus_to_use(db: Database, lock: Lock, host: Host) -> int:
    """All of this machine's, unless the stack is for others."""
    count = len(host.usable_gpus)
    return 0 if stack_fit(db, host, lock.stack, count)[0] else count


def _burn_in(db: Database, prefix: Path, host: Host, gpus: int, progress: Progress) -> Proof:
    report = burn_in(db, host, prefix, Options(gpus=gpus, triage=False), os.environ, progress)
    errors = [finding for finding in report.findings if finding.severity == "error"]
    unclean = [f"{stage.name}: {stage.status}" for stage in report.stages if stage.status in ("warn", "fail")]
    if errors or unclean:
        logs = [f"logs: {report.logs}"] if report.logs else []
        raise Unfit("the burn-in did not pass", details=[*unclean, *_lines(report.findings), *logs])
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    names = tuple(gpu.name or gpu.label for gpu in host.usable_gpus[:gpus])
    return Proof(today, host.glibc or "", len(report.devices), names, host.driver if gpus else None)


def _lines(findings: Sequence[Finding]) -> list[str]:
    return [line for one in findings for line in (f"{one.summary} [{one.id}]", *one.evidence[:2])]
