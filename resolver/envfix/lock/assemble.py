"""Turns a stack into a lock, with a header that says what it is for and what it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from envfix.advice.builds import TorchBuild
from envfix.advice.conditions import Match
from envfix.advice.database import Database
from envfix.advice.finding import Finding, ranked
from envfix.advice.fit import library_findings
from envfix.advice.machines import describe
from envfix.host.model import Gpu, Host
from envfix.lock.candidates import Candidate
from envfix.lock.model import FORMAT_VERSION, Lock, Solution
from envfix.lock.request import Request
from envfix.lock.target import Target
from envfix.stack.model import Stack
from envfix.text import one_line
from envfix.versions import version

CPU_BY_PROJECT = "CPU, as the project asks"


@dataclass(frozen=True)
class Written:
    """A lock, and what its user should be told."""

    lock: Lock
    notices: tuple[str, ...]
    findings: tuple[Finding, ...]
    passed_over: Callable[[], Sequence[str]]  # finding the reasons can take more solves


def assemble_lock(
    db: Database,
    request: Request,
    target: Target,
    candidate: Candidate,
    solution: Solution,
    *,
    matches: Sequence[Match],
    avoided: Sequence[str],
    channels: tuple[str, ...],
    more: Mapping[str, str],
    notes: Sequence[str] = (),
    cpu_by_project: bool = False,
) -> Written:
    """`more` are further keys of the header."""
    stack = solution.stack
    build = replace(candidate.build, version=db.packages_of(stack, "torch")[0].version.partition("+")[0])
    findings = _findings(db, candidate, matches, stack)
    needs = _needs(db, candidate, solution, stack)
    notes = [*_notes(db, target, build, needs), *notes]
    header = {
        "envfix-lock": str(FORMAT_VERSION),
        "request": request.as_text(),
        "target": _target_line(request, target, CPU_BY_PROJECT if cpu_by_project else "CPU"),
        "stack": ", ".join([str(build), *map(str, stack.named("python"))]),
        **needs,
        "advisories-avoided": " ".join(sorted(set(avoided))),
        "advisories-met": " ".join(finding.id for finding in findings),
        **more,
        **{f"note-{number}": note for number, note in enumerate(notes, 1)},
        "packages": str(len(stack.packages)),
        "download-bytes": str(solution.download_bytes),
    }
    header = {key: one_line(value) for key, value in header.items() if value}
    lock = Lock(target.platform, solution.packages, header, channels, solution.pypi)
    return Written(lock, (*target.notices, *notes), findings, tuple)


def _findings(db: Database, candidate: Candidate, matches: Sequence[Match], stack: Stack) -> tuple[Finding, ...]:
    findings = list(candidate.findings)
    for host in candidate.target.hosts:
        findings += library_findings(db, host, stack, candidate.build, candidate.target.gpus)
    findings += [match.finding() for match in matches if not match.advisory.needs_evidence]
    return ranked(finding for finding in findings if finding.severity != "info")


def _needs(db: Database, candidate: Candidate, solution: Solution, stack: Stack) -> dict[str, str]:
    build, target = candidate.build, candidate.target
    floors = [solution.floors["glibc"]] if "glibc" in solution.floors else []
    tags = (re.findall(r"manylinux_2_([0-9]+)", locked.url) for locked in solution.pypi)
    floors += [f"2.{min(map(int, minors))}" for minors in tags if minors]
    needs = {"needs-glibc": max(floors, key=version, default="")}
    if not target.gpus or build.archs is None:
        return needs
    served = []
    for arch in db.gpus.architectures:
        host = Host(target.platform, gpus=(Gpu(compute_capability=arch.compute_capability),))
        has_kernels = db.gpus.coverage(build.archs, arch.compute_capability) == "kernels"
        if has_kernels and not any(library_findings(db, host, stack, build, target.gpus)):
            served.append(arch.compute_capability)
    cuda = build.cuda or ""
    floor = db.drivers.paired.get(cuda) if candidate.needs_ptx else db.drivers.floor(cuda)
    return needs | {"needs-driver": floor or f"one for CUDA {cuda}", "needs-compute-capability": " ".join(served)}


def _notes(db: Database, target: Target, build: TorchBuild, needs: dict[str, str]) -> list[str]:
    notes = []
    if target.gpus_unknown:
        notes.append(
            f"The target shows no GPU, so this stack covers as many current GPUs as it can. It needs driver"
            f" {needs['needs-driver']} or later, and compute capability {needs['needs-compute-capability']}."
            " To aim exactly, run `envfix detect --json > node.json` on a GPU node and add --host node.json,"
            " or give --gpu-model and --driver."
        )
    if not build.verified:
        notes.append(f"Unverified: {build} is not in the database, so its GPUs are assumed from its toolkit.")
    driver_hosts = [host for host in target.hosts if host.driver]
    if behind := [host.driver for host in driver_hosts if not db.drivers.compiles_ptx(host, build.cuda or "0")]:
        notes.append(
            f"Driver {behind[0]} runs CUDA {build.cuda} through minor-version compatibility:"
            " compiled kernels work, extensions that ship only PTX do not."
        )
    return notes


def _target_line(request: Request, target: Target, cpu: str) -> str:
    gpus = f"{target.gpus} per node of {describe(target.hosts)}" if target.capabilities else f"{target.gpus} GPUs"
    line = f"{gpus if target.gpus else cpu}; glibc {target.oldest('glibc')}; {target.platform}"
    options = request.target
    if options.profiles and not options.gpu_models:
        return line
    return f"{line} ({'platform' if options.glibc else 'glibc and platform'} of the machine that wrote this lock)"
