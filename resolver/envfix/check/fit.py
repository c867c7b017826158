"""Whether a build of torch, with its libraries, runs on a machine's driver and GPUs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envfix.base.text import join_names
from envfix.host.model import Gpu, Host, ReportedHost
from envfix.knowledge.builds import Builds, Library, TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among
from envfix.knowledge.hardware import ArchList
from envfix.knowledge.translations import among
from envfix.packages.accelerator import (
    CPU,
    UNKNOWN,
    XPU,
    Accelerator,
    Cuda,
    Unsupported,
    accelerator_of,
    as_text,
)
from envfix.packages.stack import PYPI, Listing, Package, Stack
from envfix.packages.versions import Range, version

# Before torch had XPU builds, Intel's GPUs needed a patched torch that shows nothing of them.
_INTEL_EXTENSION = "intel-extension-for-pytorch"
# The version of a build from source, as in NVIDIA's containers. Its maker chose the architectures.
_FROM_SOURCE = re.compile(r"[0-9]a0|\+git")


def torch_build(db: Database, torch: Package, platform: str, *, tegra: bool = False) -> TorchBuild:
    """What a package of torch was built for, from its name and the tables."""
    accelerator = accelerator_of(torch)
    number = torch.version.partition("+")[0]
    is_plain_wheel = torch.origin == PYPI and number == torch.version
    if accelerator == UNKNOWN and is_plain_wheel:
        release = db.releases.of(number)
        if release and (cuda := release.cuda_on_pypi(platform)):
            accelerator = Cuda(cuda)
    if not isinstance(accelerator, Cuda):
        return TorchBuild(number, accelerator=accelerator)
    table = _table_of(db, torch)
    if table and (archs := table.archs(torch, accelerator.version, platform, tegra=tegra)):
        return TorchBuild(number, accelerator=accelerator, archs=archs)
    assumed = db.gpus.of_toolkit(accelerator.version)
    return TorchBuild(number, accelerator=accelerator, archs=assumed, verified=False)


def _table_of(db: Database, torch: Package) -> Builds | None:
    if torch.origin == PYPI:
        return None if _FROM_SOURCE.search(torch.version) else db.wheel_builds
    # The style of a build string tells its maker, also in a mirror of another name.
    styles = {"cuda": db.conda_builds, "py3.": db.channel_builds}
    return styles.get((torch.build or "")[:4])


def build_in(db: Database, stack: Stack, platform: str) -> TorchBuild | None:
    """The build of the stack's torch, if it has one."""
    found = db.packages_of(stack, "torch")
    if not found:
        return None
    torch = found[0]
    if torch.origin != PYPI and torch.build is None and accelerator_of(torch) == UNKNOWN:
        torch = replace(torch, cuda=as_text(_implied_accelerator(db, stack)))
    if not isinstance(accelerator_of(torch), Cuda):
        for extension in stack.named(_INTEL_EXTENSION):
            if accelerator_of(extension) == XPU:
                torch = replace(torch, other_gpus=XPU.name)
    tegra = any(package.build == "tegra" for package in stack.named("arm-variant"))
    build = torch_build(db, torch, platform, tegra=tegra)
    if isinstance(stack, Listing) and stack.architectures and not build.verified:
        archs = ArchList.parse(stack.architectures)
        return TorchBuild(build.version, accelerator=build.accelerator, archs=archs)
    return build


def _implied_accelerator(db: Database, stack: Stack) -> Accelerator:
    """An environment file has no build strings. It chooses with cpuonly, or with cudatoolkit."""
    if any(among(package.name, db.translations.cpu_choices) for package in stack.packages):
        return CPU
    for pattern in db.translations.cuda_choices:
        for package in stack.packages:
            number = re.match(r"[0-9]{1,2}\.[0-9]", package.version)
            if number and package.origin != PYPI and among(package.name, (pattern,)):
                return Cuda(number[0])
    return UNKNOWN


def driver_findings(db: Database, host: Host) -> list[Finding]:
    """GPUs that the host's driver cannot drive at all, whatever is installed."""
    native = db.drivers.native_cuda(host)
    if host.driver is None or native is None:
        return []
    # A GPU with a UUID has answered through this driver, whatever the table says.
    for capability, gpus in _by_capability(gpu for gpu in host.gpus if gpu.uuid is None).items():
        arch = db.gpus.architecture(capability)
        if arch and arch.last_driver and version(host.driver)[:1] > version(arch.last_driver):
            evidence = [
                f"{gpus} is a {arch.name} GPU, whose last driver is {arch.last_driver},"
                f" not {host.driver}"
            ]
            return [db.advisories["torch-build-lacks-gpu-arch"].finding(evidence)]
    evidence = []
    for capability, gpus in _by_capability(host.gpus).items():
        arch = db.gpus.architecture(capability)
        if arch and version(native) < version(arch.first_toolkit):
            branch = version(db.drivers.paired[arch.first_toolkit])[0]
            evidence.append(
                f"{gpus} has compute capability {capability},"
                f" which came with CUDA {arch.first_toolkit} and driver"
                f" {branch}; driver {host.driver} ends at CUDA {native}"
            )
    return [db.advisories["driver-too-old-for-cuda"].finding(evidence)] if evidence else []


def build_findings(db: Database, host: Host, build: TorchBuild) -> list[Finding]:
    """What keeps torch's own binary from the host's driver and GPUs."""
    if build.accelerator == CPU and host.gpus:
        names = join_names(gpu.label for gpu in host.gpus)
        return [db.advisories["cpu-only-torch"].finding([f"{build} cannot use {names}"])]
    cuda = build.toolkit
    if cuda is None or build.archs is None:
        return []
    findings = []
    if db.drivers.runs(host, cuda) is False:
        floor = db.drivers.floor(cuda)
        needed = f"driver {floor} or later" if floor else f"a driver for CUDA {cuda}"
        present = host.driver or f"one for CUDA {host.cuda}"
        evidence = f"CUDA {cuda} needs {needed}, and the driver is {present}"
        findings.append(db.advisories["driver-too-old-for-cuda"].finding([evidence]))
    missing, compiled = [], []
    for capability, gpus in _by_capability(host.gpus).items():
        coverage = db.gpus.coverage(build.archs, capability, cuda)
        lacks = f"no kernels for {gpus}, of compute capability {capability}"
        if coverage == "none":
            missing.append(f"{lacks}; {build} has {build.archs}")
        elif coverage == "ptx" and host.driver and not db.drivers.compiles_ptx(host, cuda):
            missing.append(
                f"{lacks}, and driver {host.driver} cannot compile the PTX of CUDA {cuda}"
            )
        elif coverage == "ptx":
            compiled.append(f"{lacks}: the driver must compile {build} from PTX")
    if missing:
        findings.append(db.advisories["torch-build-lacks-gpu-arch"].finding(missing))
    if compiled:
        findings.append(db.advisories["ptx-only-gpu"].finding(compiled))
    return findings


def ptx_findings(db: Database, host: Host, build: TorchBuild, *, is_wheel: bool) -> list[Finding]:
    """GPUs that only PTX would serve, and for which no cuDNN beside this build has kernels.

    A lock refuses these. `check` only warns, because an environment may need no convolution.
    """
    cuda = build.toolkit
    if cuda is None or build.archs is None:
        return []
    evidence = []
    for capability, gpus in _by_capability(host.gpus).items():
        architecture = db.gpus.architecture(capability)
        if architecture is None or db.gpus.coverage(build.archs, capability, cuda) != "ptx":
            continue
        # A wheel brings its own cuDNN. conda can add a later one, within CUDA's major version.
        is_too_old = version(cuda)[0] < version(architecture.first_toolkit)[0]
        if is_wheel or is_too_old:
            evidence.append(
                f"only PTX would serve {gpus}, of compute capability {capability},"
                f" and no cuDNN for {build} has kernels for it"
            )
    return [db.advisories["torch-build-lacks-gpu-arch"].finding(evidence)] if evidence else []


def library_findings(
    db: Database, host: Host, stack: Stack, build: TorchBuild, gpus: int
) -> Iterator[Finding]:
    """The host's GPUs for which the stack's cuDNN or NCCL has no kernels."""
    cuda = build.toolkit
    if cuda is None or build.archs is None:
        return
    for name, library in db.libraries.libraries.items():
        package = next(iter(db.packages_of(stack, name)), None)
        if package is None or gpus < library.min_gpus:
            continue
        if package.origin == PYPI and not library.wheels:
            continue
        rows = (
            row for row in library.builds if package.version in row.versions and cuda in row.cuda
        )
        row = next(rows, None)
        for capability, names in _by_capability(host.gpus).items():
            if row is None or db.gpus.coverage(row.archs, capability, cuda) == "kernels":
                continue
            evidence = (
                f"{library.title} {package.version} lists no kernels for {names} ({capability})"
            )
            finding = db.advisories[library.advisory].finding([evidence])
            may_work = (
                row.unconfirmed and db.gpus.coverage(row.unconfirmed, capability) == "kernels"
            )
            if may_work or db.gpus.coverage(build.archs, capability, cuda) == "ptx":
                finding = replace(finding, severity="warning", confidence="possible")
            yield finding


def library_range(
    db: Database, library: Library, cuda: str, capabilities: Iterable[str]
) -> Range | None:
    """The versions that have kernels for all these GPUs; None if the table lacks this CUDA."""
    rows = [row for row in library.builds if cuda in row.cuda]
    if not rows:
        return None
    wanted = list(capabilities)
    return Range.union(
        row.versions
        for row in rows
        if all(db.gpus.coverage(row.archs, capability, cuda) == "kernels" for capability in wanted)
    )


def stack_fit(
    db: Database, host: Host, stack: Stack, gpus: int, build: TorchBuild | None = None
) -> tuple[list[Finding], list[Skipped]]:
    """How a stack fits a host on which a job is to use `gpus` GPUs, and what is not known."""
    build = build or build_in(db, stack, host.platform)
    if build is None or gpus == 0 or isinstance(build.accelerator, Unsupported):
        return [], []
    findings = [
        *driver_findings(db, host),
        *build_findings(db, host, build),
        *library_findings(db, host, stack, build, gpus),
        *_release_findings(db, host, stack, build),
    ]
    if isinstance(host, ReportedHost):
        findings = _as_torch_answered(db, host, build, findings)
    has_unnamed_gpu = isinstance(host, ReportedHost) and not host.gpus  # which is said elsewhere
    skipped = []
    if build.accelerator == UNKNOWN:
        reason = f"it is not known whether {build} is a CUDA build"
        if isinstance(host, ReportedHost) and host.cuda_available:
            reason = f"it is not known which CUDA {build} was built with"
        skipped.append(Skipped("driver and GPU support", reason))
    elif not build.verified and not findings and not has_unnamed_gpu:
        skipped.append(Skipped("GPU support", f"the database has no architecture list for {build}"))
    unread = [gpu.label for gpu in host.gpus if gpu.compute_capability is None]
    if unread and build.accelerator != CPU:
        reason = f"the compute capability of {join_names(unread)} is not known"
        skipped.append(Skipped("GPU support", reason))
    return findings, skipped


def _release_findings(db: Database, host: Host, stack: Stack, build: TorchBuild) -> list[Finding]:
    """For a text that gives torch's release alone: GPUs that came after all of its wheels."""
    release = db.releases.of(build.version)
    if not isinstance(stack, Listing) or build.accelerator != UNKNOWN or release is None:
        return []
    if not re.fullmatch(r"[0-9.]+", db.packages_of(stack, "torch")[0].version):
        return []  # a nightly or a build from source
    newest = max(release.wheel_cudas, key=version)
    wheel = torch_build(db, Package("torch", build.version, None, PYPI, newest), host.platform)
    if wheel.archs is None or not wheel.verified:
        return []
    last_major = max(version(arch)[0] for arch in wheel.archs.kernels)
    evidence = [
        f"no official wheel of {build} has kernels for {gpus}, of compute capability {capability}"
        for capability, gpus in _by_capability(host.gpus).items()
        if version(capability)[0] > last_major
    ]
    if not evidence:
        return []
    return [db.advisories["torch-build-lacks-gpu-arch"].finding(evidence, "likely")]


def _as_torch_answered(
    db: Database, host: ReportedHost, build: TorchBuild, findings: list[Finding]
) -> list[Finding]:
    """`torch.cuda.is_available()` has tried the driver. It has run no kernel."""
    if host.cuda_available:
        # The tables cannot see a forward-compatibility package, such as NVIDIA's containers have.
        return [finding for finding in findings if finding.id != "driver-too-old-for-cuda"]
    is_explained = errors_among(findings) or host.driver_broken or build.accelerator == CPU
    if host.cuda_available is False and (host.gpus or host.driver) and not is_explained:
        shown = join_names(gpu.label for gpu in host.gpus) or f"driver {host.driver}"
        evidence = f"the text shows {shown}, and also that CUDA is not available to {build}"
        return [*findings, db.advisories["no-gpu-visible"].finding([evidence], "likely")]
    return findings


def _by_capability(gpus: Iterable[Gpu]) -> dict[str, str]:
    """The GPUs' names in a few words, under their compute capability."""
    groups: dict[str, list[str]] = {}
    for gpu in gpus:
        if gpu.compute_capability:
            # The label of a GPU that has no name is its capability, which the messages add.
            is_nameless = gpu.name is None and gpu.index is None
            label = "the GPU" if is_nameless else gpu.label
            groups.setdefault(gpu.compute_capability, []).append(label)
    return {capability: join_names(labels, 2) for capability, labels in groups.items()}
