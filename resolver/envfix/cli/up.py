"""envfix up"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envfix.advice import database
from envfix.advice.finding import Skipped
from envfix.advice.machines import target_hosts
from envfix.burnin.plan import Options
from envfix.cli import options
from envfix.cli.burnin import finish
from envfix.cli.install import activation_lines
from envfix.cli.locking import check_output, obtain, with_project
from envfix.cli.targets import target_options
from envfix.cli.terminal import StderrProgress
from envfix.errors import NotServed, Unfit
from envfix.files import write_atomically
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.install import contents
from envfix.lock import formats, reuse
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.stack.model import Package

if TYPE_CHECKING:
    from envfix.burnin.report import Report

_MOST_STACKS = 3


def up(
    specs: options.Specs = None,
    prefix: Annotated[Path, typer.Option("-p", "--prefix", metavar="PREFIX", help="The environment.")] = Path("env"),
    files: options.Files = None,
    extras: options.Extras = None,
    gpus: options.Gpus = None,
    python: options.Python = None,
    torch: options.Torch = None,
    torch_from: options.TorchFrom = None,
    relax: options.Relax = False,
    latest: options.Latest = False,
    offline: options.Offline = False,
    channels: options.Channels = None,
    allow: options.Allow = None,
    form: options.Form = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: env.lock.")] = None,
    explain: options.Explain = False,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    ranks: options.Ranks = Options.ranks,
    duration: options.Duration = Options.duration,
    stall_timeout: options.StallTimeout = Options.stall_timeout,
    no_triage: options.NoTriage = False,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Detect, lock, install and burn in. An unchanged request reuses the lock and the environment.

    Example: envfix up torchvision --gpus 2
    """
    from envfix.install import installer, preflight

    db, progress = database.current(), StderrProgress()
    target = target_options(hosts, gpu_models, driver, glibc)
    request = Request(tuple(specs or ()), python, torch, gpus, tuple(channels or ()), tuple(allow or ()), target)
    request = with_project(request, files, extras, torch_from, relax)
    path = output or Path("conda-lock.yml" if form is Format.CONDA_LOCK else "env.lock")
    form = check_output(path, form)
    preflight.check_prefix(prefix.resolve())
    host = detect()
    machines = target_hosts(db, target, lambda: host)
    burn = Options(gpus, ranks, duration, stall_timeout, triage=not no_triage)

    def bring_up(lock: Lock, *, write: bool) -> tuple["Report", bool]:
        if write:
            write_atomically(path, formats.render(lock, form))
        # An environment that was installed from this lock is left as its user has it: jobs may be running in it.
        fresh = not contents.was_installed(lock, prefix)
        if fresh:
            installer.install(db, lock, prefix, host, progress, offline=offline, base=path.parent)
        return _burn_in(lock, prefix, host, machines, burn), fresh

    kept = reuse.reusable(db, path, request, machines, latest=latest)
    if kept:
        progress.notice(f"Keeping {path} ({kept.header['stack']}); --latest solves again.")
    lock = kept or obtain(request, machines, path, latest=latest, offline=offline, explain=explain)
    try:
        report, fresh = bring_up(lock, write=not kept)
    except NotServed as error:
        if "catalog" not in lock.header:
            raise
        progress.notice(f"The channel lacks part of the catalog's stack ({error.message}). Solving with what it has.")
        latest = True
        lock = obtain(request, machines, path, latest=latest, offline=offline, explain=explain)
        report, fresh = bring_up(lock, write=True)
    failed: list[Package] = []
    while (
        fresh
        and burn.triage
        and len(failed) + 1 < _MOST_STACKS
        and (culprit := reuse.blamed(db, lock, report.findings))
    ):
        failed.append(culprit)
        progress.notice(f"The burn-in failed on {culprit} ({report.findings[0].cause}). Locking around it.")
        try:
            lock = obtain(request, machines, path, latest=latest, offline=offline, explain=explain, failed=failed)
        except Unfit as error:
            progress.notice(f"No other stack meets the request: {error.message}")
            break
        report, fresh = bring_up(lock, write=True)
    closing = [] if any(finding.severity == "error" for finding in report.findings) else activation_lines(prefix)
    next_step = _gpu_command(prefix, gpus) if report.skipped else None
    closing += [("run on a GPU node", next_step)] if next_step else []
    document = {"prefix": str(prefix.resolve()), "lock": str(path.resolve()), "stack": lock.header["stack"]}
    finish(report, document | {"next": next_step} if json else None, strict=strict, closing=closing)


def _burn_in(lock: Lock, prefix: Path, host: Host, machines: Sequence[Host], burn: Options) -> "Report":
    from envfix.burnin.session import burn_in

    db = database.current()
    wanted = {gpu.compute_capability for machine in machines for gpu in machine.gpus}
    here = {gpu.compute_capability for gpu in host.gpus}
    is_target = host in machines or (bool(here) and here <= wanted)
    if lock.header["target"].startswith("CPU"):
        return burn_in(db, host, prefix, replace(burn, gpus=0), os.environ, StderrProgress())
    if is_target and (host.gpus or host.driver_broken):
        return burn_in(db, host, prefix, burn, os.environ, StderrProgress())
    report = burn_in(db, host, prefix, replace(burn, gpus=0), os.environ, StderrProgress())
    return replace(report, skipped=(Skipped("GPU stages", "not proven on GPUs: the target's GPUs are not here"),))


def _gpu_command(prefix: Path, gpus: int | None) -> str:
    return shlex.join(["envfix", "burnin", "-p", str(prefix.resolve()), *(["--gpus", str(gpus)] if gpus else [])])
