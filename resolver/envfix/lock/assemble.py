"""Turns a chosen stack into a lock, with a header that says what it is for and what it needs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from envfix.base.text import size
from envfix.check.candidates import Candidate
from envfix.check.fit import library_findings
from envfix.check.machines import describe, named_platform
from envfix.check.target import Target
from envfix.host.model import Gpu, Host
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.lock.choice import Choice
from envfix.lock.meta import FORMAT_VERSION, LAST_LINE, CpuReason, LockMeta, rounded_down
from envfix.lock.model import Lock, Solution
from envfix.lock.order import in_stable_order
from envfix.lock.recorded_hosts import hosts_as_text, target_as_text
from envfix.lock.request import Request
from envfix.packages.demand import demands_as_text
from envfix.packages.names import name_in, plain_name
from envfix.packages.stack import Stack
from envfix.packages.versions import version

FOR_PIP = (
    "This lock has packages for pip."
    " conda and micromamba skip such packages silently: install it with envfix."
)
PTX_LIMIT = "compiled kernels work, extensions that ship only PTX do not."


@dataclass(frozen=True)
class NewLock:
    """A lock, and what its user should be told."""

    lock: Lock
    notices: tuple[str, ...]
    findings: tuple[Finding, ...]
    choice: Choice = field(repr=False)

    def passed_over(self) -> list[str]:
        return self.choice.passed_over()


def assemble_lock(
    db: Database,
    request: Request,
    target: Target,
    choice: Choice,
    channels: tuple[str, ...],
    origin: LockMeta,
    downgrades: Sequence[str] = (),
) -> NewLock:
    """`origin` holds what only the catalog or the solver knows. The rest of the header is added.

    `downgrades` are the notes that come before all others.
    """
    candidate, solution = choice.candidate, choice.solution
    stack = solution.stack
    torch = db.packages_of(stack, "torch")[0]
    build = replace(candidate.build, version=torch.version.partition("+")[0])
    findings = _findings(db, choice, build, is_dated=bool(origin.as_of))
    cpu_reason = origin.cpu_reason
    if not target.gpus and cpu_reason is None:
        cpu_reason = CpuReason.ASKED if request.gpus == 0 else CpuReason.NO_GPU
    meta = replace(
        origin,
        format_version=FORMAT_VERSION,
        request=request.as_text(),
        profiles=hosts_as_text(request.target.profiles),
        relax=request.relax,
        repairs=demands_as_text(request.repairs),
        named=_names_in(db, stack, [*origin.named, *map(name_in, request.match_specs())]),
        made_for=target_as_text(target),
        target=_target_in_words(db, request, target, cpu_reason),
        cpu_reason=cpu_reason,
        stack=", ".join(map(str, [build, *stack.named("python")])),
        needs_glibc=_oldest_glibc(solution),
        needs_driver=_oldest_driver(db, candidate),
        needs_capabilities=_capabilities_served(db, candidate, stack),
        advisories_avoided=tuple(sorted(set(choice.avoided))),
        advisories_met=tuple(finding.id for finding in findings),
        min_download_bytes=rounded_down(solution.download_bytes),
        min_pypi_download_bytes=rounded_down(sum(file.size or 0 for file in solution.pypi)),
        last_line=LAST_LINE,
    )
    notes = (*_notes(db, target, build, meta), *origin.notes)
    meta = replace(meta, notes=(*downgrades, *notes))
    lock = Lock(
        platform=target.platform,
        packages=in_stable_order(solution.packages),
        header=meta.to_header(),
        channels=channels,
        pypi=tuple(sorted(solution.pypi, key=lambda file: file.package.name)),
        download_bytes=solution.download_bytes,
    )
    notices = (*downgrades, *target.notices, *_borrowed_glibc(request, meta), *notes)
    return NewLock(lock, notices, findings, choice)


def _findings(
    db: Database, choice: Choice, build: TorchBuild, *, is_dated: bool
) -> tuple[Finding, ...]:
    target, solution = choice.candidate.target, choice.solution
    assessment = target.assess(db, solution.stack, build)
    # There is no environment yet for a command to mend.
    findings = [each.mended_by() for each in assessment.findings if each.severity != "info"]
    if build.toolkit and not target.gpus:
        download = solution.download_bytes + sum(file.size or 0 for file in solution.pypi)
        evidence = [f"{build} runs on the CPU too, but the download is {size(download)}"]
        evidence += [str(each) for each in choice.rejections if not each.candidate.build.toolkit][
            :2
        ]
        findings.append(observed("cuda-wheels-for-cpu", evidence))
    for flaw in assessment.vulnerabilities:  # a project's date asks for an old torch
        findings.append(replace(flaw, severity="info") if is_dated else flaw)
    return tuple(findings)


def _names_in(db: Database, stack: Stack, asked: Iterable[str]) -> tuple[str, ...]:
    """The stack's names for these packages. conda may supply one that was asked of PyPI."""
    wanted = set(map(plain_name, asked))
    names = {package.name for package in stack.packages}
    return tuple(
        name
        for name in sorted(names)
        if plain_name(name) in wanted or db.names.pypi_names.get(name) in wanted
    )


def _oldest_glibc(solution: Solution) -> str | None:
    floors = [solution.floors.get("glibc")]
    for wheel in solution.pypi:
        if minors := re.findall(r"manylinux_2_([0-9]+)", wheel.url):
            floors.append(f"2.{min(map(int, minors))}")
    return max(filter(None, floors), key=version, default=None)


def _oldest_driver(db: Database, candidate: Candidate) -> str | None:
    cuda = candidate.build.toolkit
    if cuda is None or not candidate.target.gpus:
        return None
    # To compile PTX, the driver must know the toolkit itself, and not only its major version.
    floor = db.drivers.paired.get(cuda) if candidate.needs_ptx else db.drivers.floor(cuda)
    return floor or f"one for CUDA {cuda}"


def _capabilities_served(db: Database, candidate: Candidate, stack: Stack) -> tuple[str, ...]:
    """Those for which torch and its libraries all have kernels."""
    build, target = candidate.build, candidate.target
    if build.archs is None or not target.gpus:
        return ()
    served = []
    for capability in (architecture.compute_capability for architecture in db.gpus.architectures):
        host = Host(target.platform, gpus=(Gpu(compute_capability=capability),))
        has_kernels = db.gpus.coverage(build.archs, capability) == "kernels"
        if has_kernels and not any(library_findings(db, host, stack, build, target.gpus)):
            served.append(capability)
    return tuple(served)


def _notes(db: Database, target: Target, build: TorchBuild, meta: LockMeta) -> list[str]:
    notes = []
    if target.gpus_unknown:
        notes.append(
            "The target shows no GPU, so this stack covers as many current GPUs as it can."
            f" It needs driver {meta.needs_driver} or later, and compute capability"
            f" {' '.join(meta.needs_capabilities)}. To aim exactly, run"
            " `envfix detect --json > node.json` on a GPU node and add --host node.json,"
            " or give --gpu-model and --driver."
        )
    if not build.verified:
        notes.append(
            f"Unverified: {build} is not in the database, so its GPUs are assumed from its toolkit."
            " `envfix db update URL` installs a later edition."
        )
    for host in target.hosts:
        if build.toolkit and host.driver and not db.drivers.compiles_ptx(host, build.toolkit):
            notes.append(
                f"Driver {host.driver} runs CUDA {build.toolkit} through minor-version"
                f" compatibility: {PTX_LIMIT}"
            )
            break
    return notes


def _borrowed_glibc(request: Request, meta: LockMeta) -> list[str]:
    if not request.target.gpu_models or request.target.glibc or not meta.needs_glibc:
        return []
    return [
        "The described machine is taken to have this machine's glibc, and the lock needs"
        f" {meta.needs_glibc} or later. If `ldd --version` shows an older one there, add --glibc."
    ]


def _target_in_words(
    db: Database, request: Request, target: Target, cpu_reason: CpuReason | None
) -> str:
    if cpu_reason is CpuReason.PROJECT:
        devices = "CPU, as the project asks"
    elif cpu_reason:
        devices = "CPU"
    elif target.capabilities:
        devices = f"{target.gpus} per node of {describe(target.hosts)}"
    else:
        devices = f"{target.gpus} GPUs"
    line = f"{devices}; glibc {target.oldest('glibc')}; {target.platform}"
    options = request.target
    if options.profiles and not options.gpu_models:
        return line
    given = {"glibc": options.glibc, "platform": named_platform(db, options)}
    borrowed = " and ".join(part for part, value in given.items() if not value)
    return f"{line} ({borrowed} of the machine that wrote this lock)" if borrowed else line
