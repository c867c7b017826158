"""Whether a stack's extensions and run-time compilers suit its torch and a host's GPUs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.text import join_names
from envfix.environment.prefix import unbuilt_in
from envfix.host.model import Host, ReportedHost
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.extensions import Extension
from envfix.knowledge.finding import Finding
from envfix.knowledge.hardware import ArchList
from envfix.knowledge.observations import observed
from envfix.packages.accelerator import Cuda, Unsupported, accelerator_in
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import is_version, major_minor, version

# Such a version comes from the user's own build, for whatever torch and GPU that was.
_OWN_BUILD = re.compile(r"[0-9.](?:dev|rc)|\+(?!cu|pt|cpu)")


@dataclass(frozen=True)
class Misfit:
    extension: Extension
    package: Package
    evidence: str
    is_too_new: bool = False  # for this torch


def torch_misfits(db: Database, stack: Stack, build: TorchBuild) -> Iterator[Misfit]:
    """conda's packages are held to their torch by their own metadata."""
    for extension, package in _released(db, stack):
        if package.origin != PYPI or re.search("dev|a0", build.version):
            continue
        stated = re.search(
            r"\+(?:pt([12])([0-9]+)c|cu[0-9]+torch([12])\.([0-9]+))", package.version
        )
        torches = extension.release(package.version).torch
        if stated and (series := ".".join(filter(None, stated.groups()))):
            if not f"{build.version}.".startswith(f"{series}."):
                yield Misfit(
                    extension,
                    package,
                    f"{package} is built for torch {series}, not {build.version}",
                )
        elif build.version not in torches:
            bounds = [bound for terms in torches.alternatives for _, bound in terms]
            is_too_new = version(build.version) < min(map(version, bounds))
            evidence = f"{package} needs torch {torches}, not {build.version}"
            yield Misfit(extension, package, evidence, is_too_new)


def gpu_misfits(db: Database, stack: Stack, host: Host) -> Iterator[Misfit]:
    for extension, package in _released(db, stack):
        supported = extension.release(package.version).gpus
        for capability in sorted({gpu.compute_capability or "" for gpu in host.gpus} - {""}):
            if capability not in supported:
                names = join_names(
                    gpu.label for gpu in host.gpus if gpu.compute_capability == capability
                )
                evidence = (
                    f"{package} needs compute capability {supported}, and {names} has {capability}"
                )
                yield Misfit(extension, package, evidence)


def findings_on(db: Database, stack: Stack, build: TorchBuild, host: Host) -> Iterator[Finding]:
    has_real_gpus = host.driver or isinstance(host, ReportedHost)  # or else they are only a guess
    if build.toolkit is None or not has_real_gpus:
        return
    for misfit in gpu_misfits(db, stack, host):
        yield observed("extension-lacks-gpu", [misfit.evidence], "likely")
    for _, package in _released(db, stack):
        if host.gpus and package.version.endswith("cpu"):
            evidence = f"{package} is built for the CPU"
            yield observed("extension-lacks-gpu", [evidence], variant="binary")
    for capability in sorted({gpu.compute_capability or "" for gpu in host.gpus}):
        architecture = db.gpus.architecture(capability)
        if architecture is None or build.archs is None:
            continue
        runs = db.gpus.coverage(build.archs, capability, build.toolkit) == "kernels"
        if runs and version(build.toolkit) < version(architecture.first_toolkit):
            evidence = (
                f"compute capability {capability} came with CUDA {architecture.first_toolkit}. The"
                f" kernels of {build} run on it, but torch.compile, Triton and NVRTC may refuse it"
            )
            finding = db.advisories["compiler-lacks-gpu-arch"].finding([evidence], "likely")
            yield finding.at_most_warning()


def findings_beside(db: Database, stack: Stack, build: TorchBuild) -> Iterator[Finding]:
    if isinstance(build.accelerator, Unsupported):
        return  # the table describes the wheels for NVIDIA's GPUs
    misfits = list(torch_misfits(db, stack, build))
    for misfit in misfits:
        yield observed("extension-for-other-torch", [misfit.evidence], "likely")
    torch = db.packages_of(stack, "torch")[0]
    for _, package in _released(db, stack):
        if package.origin == PYPI and all(misfit.package != package for misfit in misfits):
            yield from _cuda_findings(package, build)
            yield from _abi_findings(db, package, torch, build)


def _cuda_findings(package: Package, build: TorchBuild) -> Iterator[Finding]:
    tag = package.version.partition("+")[2]
    major_alone = re.match(r"cu(1[0-9])torch", tag)
    cuda = Cuda(major_alone[1]) if major_alone else accelerator_in(tag)
    own = build.accelerator
    if isinstance(cuda, Cuda) and isinstance(own, Cuda) and cuda.major != own.major:
        evidence = f"{package} is built for {cuda}, beside {build}"
        finding = _for_other_build(evidence, f"CUDA {own.major}")
        # It may still load, where the system has the runtime of that CUDA.
        yield finding.at_most_warning()


def _abi_findings(
    db: Database, package: Package, torch: Package, build: TorchBuild
) -> Iterator[Finding]:
    is_official = torch.origin in (PYPI, "pytorch") and re.fullmatch(r"[0-9.]+", build.version)
    if not is_official or build.toolkit is None:
        return
    series, tag = major_minor(build.version), package.version.lower()
    change = major_minor(db.ecosystem.first_torch_with_cxx11_abi)
    # Wheels for a later torch have the new ABI, whatever their names say.
    if series > change:
        return
    has_new_abi = series == change and build.toolkit == db.ecosystem.first_cuda_with_cxx11_abi
    if "cxx11abitrue" in tag and not has_new_abi:
        evidence = f"{package} is built for the C++11 ABI, and {build} has the old one"
        yield _for_other_build(evidence, "cxx11abiFALSE")
    elif "cxx11abifalse" in tag and has_new_abi:
        evidence = f"{package} is named for the old C++ ABI, and {build} has the C++11 one"
        # Some wheels for this release have the new ABI under the old name.
        yield _for_other_build(evidence, "cxx11abiTRUE").at_most_warning()


def _for_other_build(evidence: str, wanted: str) -> Finding:
    return replace(
        observed("extension-for-other-torch", [evidence], "likely"),
        summary="A compiled extension is made for another build of torch.",
        remedy=f"Install its wheel for {wanted}. `envfix lock` chooses both together.",
    )


def _released(db: Database, stack: Stack) -> Iterator[tuple[Extension, Package]]:
    for extension, package in db.extensions.among(stack.packages):
        is_known = is_version(package.version) and package.version != "0"  # as a repository has
        if is_known and not _OWN_BUILD.search(package.version):
            yield extension, package


def findings_of_compiled(
    db: Database, architectures: Sequence[str], hosts: Sequence[Host]
) -> list[Finding]:
    """For a lock whose extensions are compiled for these `architectures`."""
    gpus = {gpu.compute_capability or "" for host in hosts for gpu in host.gpus} - {""}
    archs = ArchList(tuple(architectures))
    lacking = sorted(each for each in gpus if db.gpus.coverage(archs, each) == "none")
    if not architectures or not lacking:
        return []
    evidence = f"the lock's extensions are compiled for {archs}, and not for {join_names(lacking)}"
    return [observed("extension-lacks-gpu", [evidence], "likely", variant="binary")]


def incompleteness(prefix: Path) -> list[Finding]:
    unbuilt = unbuilt_in(prefix)
    if not unbuilt:
        return []
    return [observed("environment-incomplete", [f"{prefix} lacks {join_names(unbuilt)}"])]
