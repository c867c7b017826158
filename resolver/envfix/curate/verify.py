"""Solves a recipe, installs it, reads its binary and burns it in. Only then is there an entry."""

import datetime
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import Unfit
from envfix.base.files import cache_dir
from envfix.base.progress import Progress
from envfix.burnin.plan import BurninOptions
from envfix.burnin.session import burn_in
from envfix.check.assess import assess
from envfix.check.machines import TargetOptions
from envfix.check.target import reduce_target
from envfix.curate.binary import confirmed_archs
from envfix.host.model import Host
from envfix.install.transaction import install
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among
from envfix.lock.catalog.entry import CatalogFile, Entry, Recipe, Verification
from envfix.lock.model import Lock, LockedPackage
from envfix.lock.request import Request
from envfix.lock.solve.resolve import make_lock


def recipe_of(db: Database, request: Request, hosts: Sequence[Host]) -> Recipe:
    target = reduce_target(db, hosts, request.gpus)
    anonymous = tuple(replace(host, kernel=None) for host in target.hosts)
    return Recipe(target.gpus, anonymous, request.specs, request.python, request.torch)


def verified(
    db: Database, name: str, recipe: Recipe, old: Entry | None, host: Host, progress: Progress
) -> Entry:
    """`old` is the entry that the result will replace, and `host` this machine."""
    request = Request(
        specs=recipe.specs,
        python=recipe.python,
        torch=recipe.torch,
        gpus=recipe.gpus,
        target=TargetOptions(recipe.hosts),
        torch_from="conda-forge",
    )
    with progress.step("Solving"):
        locked = make_lock(db, request, recipe.hosts, progress=progress, explain=False)
    lock, choice = locked.lock, locked.choice
    # An old driver has only old releases of torch, whose flaws `lock` tells of.
    if problems := [finding for finding in locked.findings if finding.cause != "security"]:
        raise Unfit(f"{lock.meta.stack} has known problems", details=_lines(problems))
    files = tuple(map(_file, lock.packages))
    gpus = _gpus_to_use(db, lock, host) if recipe.gpus else 0
    earlier = old.proofs if old and old.files == files else ()
    if old and not earlier and not gpus and any(proof.gpus for proof in old.proofs):
        message = (
            "it was verified on GPUs, and its new packages could only be tried on the CPU here"
        )
        raise Unfit(message, hint="build it on a GPU node, or delete its file first")
    progress.notice(f"Trying {lock.meta.stack}")
    cache_dir().mkdir(parents=True, exist_ok=True)
    # Beside the packages, so that they can be hard-linked.
    with tempfile.TemporaryDirectory(prefix="trial-", dir=cache_dir()) as folder:
        prefix = Path(folder).resolve() / "env"
        install(db, lock, prefix, host, progress)
        archs = confirmed_archs(prefix, choice.candidate.build)
        proof = _burn_in(db, prefix, host, gpus, progress)
    elsewhere = [
        other for other in earlier if (other.gpus, other.driver) != (proof.gpus, proof.driver)
    ]
    return Entry(
        name=name,
        platform=lock.platform,
        recipe=recipe,
        proofs=(*elsewhere, proof),
        floors=choice.solution.floors,
        download_bytes=choice.solution.download_bytes,
        files=files,
        archs=archs,
        avoided=lock.meta.advisories_avoided,
    )


def _file(locked: LockedPackage) -> CatalogFile:
    return CatalogFile(
        subdir=locked.subdir,
        name=locked.url.rpartition("/")[2],
        sha256=locked.sha256 or "",
        md5=locked.md5 or "",
        depends=locked.depends,
    )


def _gpus_to_use(db: Database, lock: Lock, host: Host) -> int:
    """All of this machine's, unless the stack is for others."""
    count = len(host.usable_gpus)
    return 0 if assess(db, lock.stack, [host], count, environ=None).misfits else count


def _burn_in(db: Database, prefix: Path, host: Host, gpus: int, progress: Progress) -> Verification:
    report = burn_in(db, host, prefix, BurninOptions(gpus=gpus, triage=False), os.environ, progress)
    unclean = [
        f"{stage.name}: {stage.status}"
        for stage in report.stages
        if stage.status in ("warn", "fail")
    ]
    if errors_among(report.findings) or unclean:
        logs = [f"logs: {report.logs}"] if report.logs else []
        raise Unfit("the burn-in did not pass", details=[*unclean, *_lines(report.findings), *logs])
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    names = tuple(gpu.name or gpu.label for gpu in host.usable_gpus[:gpus])
    return Verification(
        today, host.glibc or "", len(report.devices), names, host.driver if gpus else None
    )


def _lines(findings: Sequence[Finding]) -> list[str]:
    return [
        line
        for finding in findings
        for line in (f"{finding.summary} [{finding.id}]", *finding.evidence[:2])
    ]
