"""envfix check"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from envfix.advice import assess as judge
from envfix.advice import database
from envfix.advice.finding import Skipped, ranked
from envfix.advice.fit import build_in
from envfix.advice.machines import describe, pasted_host, target_hosts
from envfix.cli import options
from envfix.cli.report import conclude
from envfix.cli.targets import target_options
from envfix.cli.terminal import show
from envfix.errors import BadInput
from envfix.files import read_input
from envfix.host.detect import detect
from envfix.host.model import Limits
from envfix.host.pasted import parse_host
from envfix.lock import formats
from envfix.lock.needs import unmet_needs
from envfix.stack.listing import hides_torch, parse_listing
from envfix.stack.model import Stack
from envfix.stack.prefix import active_prefix, read_prefix

_HIDDEN = "pip freeze does not show the version of a torch that conda installed; use -p PREFIX, or `conda list`"


def check(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A lock or a listing such as pip freeze; - is standard input.")
    ] = None,
    prefix: options.Prefix = None,
    gpus: options.Gpus = None,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Judge an environment, a lock or a listing without running it.

    Example: (pip freeze; nvidia-smi) | envfix check -
    """
    db = database.current()
    target = target_options(hosts, gpu_models, driver, glibc, each=True)
    if file and file.is_dir():
        raise BadInput(f"{file} is a folder", hint=f"to check an environment, write -p {file}")
    text = read_input(file, "listing") if file else ""
    lock = formats.parse(text, str(file)) if formats.is_lock(text) else None
    pasted = parse_host("" if lock else text)
    listed = lock.stack if lock else parse_listing(text)
    if file and listed is None and not pasted.has_gpu_facts:
        hint = "check reads a lock, conda list, conda env export, pip freeze, pip list, collect_env and nvidia-smi"
        raise BadInput(f"{file} describes no environment", hint=_HIDDEN if hides_torch(text) else hint)
    if prefix and listed and not lock:
        raise BadInput(f"{file} and -p each describe an environment", hint="give one, or a lock with -p")
    if file is None:
        prefix = prefix or active_prefix(os.environ)
    stack = read_prefix(prefix) if prefix else listed or Stack()
    if target.gpu_models:
        target = replace(target, glibc=target.glibc or pasted.glibc)
    machines = target_hosts(db, target, lambda: pasted_host(db, pasted, detect))
    runs_here = prefix is not None and not target.elsewhere and not pasted.has_gpu_facts
    if not runs_here and not target.profiles:
        machines = tuple(replace(host, limits=Limits()) for host in machines)
    judgement = judge.check(db, stack, machines, gpus, os.environ if runs_here else None)
    findings = [*judgement.findings, *(judge.drift(lock.stack, stack) if lock and prefix else ())]
    findings += [finding for host in machines for finding in unmet_needs(db, lock, host)] if lock else []
    skipped = [
        replace(one, reason=_HIDDEN) if one.what == "torch" and hides_torch(text) else one for one in judgement.skipped
    ]
    if pasted.other_system:
        skipped.append(Skipped("the operating system", f"the database is for Linux, not {pasted.other_system}"))
    build = build_in(db, stack, machines[0].platform)
    subject = ", ".join([str(build or "no torch"), *map(str, stack.named("python")[:1])])
    where = f"{describe(machines)}, glibc {machines[0].glibc or 'unknown'}"
    if not json:
        show(subject, label="stack   ", style="bold")
        show(where, label="target  ", style="bold")
    conclude(ranked(findings), skipped, document={"stack": subject, "target": where} if json else None, strict=strict)
