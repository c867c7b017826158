"""Whether a build of torch, with its libraries, runs on a machine's driver and GPUs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from envfix.advice.builds import CPU, Library, TorchBuild, variant_of
from envfix.advice.database import Database
from envfix.advice.finding import Finding, Skipped
from envfix.host.model import Gpu, Host
from envfix.stack.model import PYPI, Package, Stack
from envfix.text import join_names
from envfix.versions import Range, version


def torch_build(db: Database, torch: Package, platform: str, *, tegra: bool = False) -> TorchBuild:
    cuda = variant_of(torch)
    number = torch.version.partition("+")[0]
    is_plain_wheel = torch.origin == PYPI and number == torch.version and platform == "linux-64"
    if cuda is None and is_plain_wheel and (release := db.releases.of(number)):
        cuda = release.pypi_cuda
    if cuda is None or cuda == CPU:
        return TorchBuild(number, cuda)
    # The style of a build string tells its maker, also in a mirror of another name or a listing without channels.
    styles = {"cuda": db.conda_builds, "py3.": db.channel_builds}
    table = db.wheel_builds if torch.origin == PYPI else styles.get((torch.build or "")[:4])
    archs = table.archs(torch, cuda, platform, tegra=tegra) if table else None
    return TorchBuild(number, cuda, archs or db.gpus.of_toolkit(cuda), verified=archs is not None)


def build_in(db: Database, stack: Stack, platform: str) -> TorchBuild | None:
    found = db.packages_of(stack, "torch")
    tegra = any(package.build == "tegra" for package in stack.named("arm-variant"))
    return torch_build(db, found[0], platform, tegra=tegra) if found else None


def driver_findings(db: Database, host: Host) -> list[Finding]:
    """GPUs that the host's driver cannot drive at all, whatever is installed."""
    native = db.drivers.native_cuda(host)
    if host.driver is None or native is None:
        return []
    # A GPU with a UUID has answered through this driver, whatever the table says.
    for capability, gpus in _by_capability(gpu for gpu in host.gpus if gpu.uuid is None).items():
        arch = db.gpus.architecture(capability)
        if arch and arch.last_driver and version(host.driver)[:1] > version(arch.last_driver):
            evidence = [f"{gpus} is a {arch.name} GPU, whose last driver is {arch.last_driver}, not {host.driver}"]
            return [db.advisories["torch-build-lacks-gpu-arch"].finding(evidence)]
    evidence = []
    for capability, gpus in _by_capability(host.gpus).items():
        arch = db.gpus.architecture(capability)
        if arch and version(native) < version(arch.first_toolkit):
            branch = version(db.drivers.paired[arch.first_toolkit])[0]
            evidence.append(
                f"{gpus} has compute capability {capability}, which came with CUDA {arch.first_toolkit} and driver"
                f" {branch}; driver {host.driver} ends at CUDA {native}"
            )
    return [db.advisories["driver-too-old-for-cuda"].finding(evidence)] if evidence else []


def build_findings(db: Database, host: Host, build: TorchBuild) -> list[Finding]:
    if build.cuda == CPU and host.gpus:
        names = join_names(gpu.label for gpu in host.gpus)
        return [db.advisories["cpu-only-torch"].finding([f"{build} cannot use {names}"])]
    if build.cuda is None or build.archs is None:
        return []
    findings = []
    if db.drivers.runs(host, build.cuda) is False:
        floor = db.drivers.floor(build.cuda)
        needed = f"driver {floor} or later" if floor else f"a driver for CUDA {build.cuda}"
        evidence = f"CUDA {build.cuda} needs {needed}, and the driver is {host.driver}"
        findings.append(db.advisories["driver-too-old-for-cuda"].finding([evidence]))
    missing, compiled = [], []
    for capability, gpus in _by_capability(host.gpus).items():
        coverage = db.gpus.coverage(build.archs, capability)
        lacks = f"no kernels for {gpus}, of compute capability {capability}"
        if coverage == "none":
            missing.append(f"{lacks}; {build} has {build.archs}")
        elif coverage == "ptx" and host.driver and not db.drivers.compiles_ptx(host, build.cuda):
            missing.append(f"{lacks}, and driver {host.driver} cannot compile the PTX of CUDA {build.cuda}")
        elif coverage == "ptx":
            compiled.append(f"{lacks}: the driver must compile {build} from PTX")
    if missing:
        findings.append(db.advisories["torch-build-lacks-gpu-arch"].finding(missing))
    if compiled:
        findings.append(db.advisories["ptx-only-gpu"].finding(compiled))
    return findings


def library_findings(db: Database, host: Host, stack: Stack, build: TorchBuild, gpus: int) -> Iterator[Finding]:
    if build.cuda is None or build.archs is None:
        return
    for name, library in db.libraries.libraries.items():
        package = next(iter(db.packages_of(stack, name)), None)
        if package is None or gpus < library.min_gpus or (package.origin == PYPI and not library.wheels):
            continue
        row = next((row for row in library.builds if package.version in row.versions and build.cuda in row.cuda), None)
        for capability, names in _by_capability(host.gpus).items():
            if row is None or db.gpus.coverage(row.archs, capability) == "kernels":
                continue
            evidence = f"{library.title} {package.version} lists no kernels for {names} ({capability})"
            finding = db.advisories[library.advisory].finding([evidence])
            unconfirmed = row.unconfirmed and db.gpus.coverage(row.unconfirmed, capability) == "kernels"
            if unconfirmed or db.gpus.coverage(build.archs, capability) == "ptx":
                finding = replace(finding, severity="warning", confidence="possible")
            yield finding


def library_range(db: Database, library: Library, cuda: str, capabilities: Iterable[str]) -> Range | None:
    """The versions of a library that have kernels for all these GPUs; None if the table does not reach this CUDA."""
    rows = [row for row in library.builds if cuda in row.cuda]
    wanted = list(capabilities)
    fitting = [row for row in rows if all(db.gpus.coverage(row.archs, one) == "kernels" for one in wanted)]
    return Range.union(row.versions for row in fitting) if rows else None


def stack_fit(db: Database, host: Host, stack: Stack, gpus: int) -> tuple[list[Finding], list[Skipped]]:
    """How a stack fits a host on which a job is to use `gpus` GPUs."""
    build = build_in(db, stack, host.platform)
    if build is None or gpus == 0:
        return [], []
    findings = [*driver_findings(db, host), *build_findings(db, host, build)]
    findings += library_findings(db, host, stack, build, gpus)
    skipped = []
    if build.cuda is None:
        skipped.append(Skipped("driver and GPU support", f"it is not known whether {build} is a CUDA build"))
    elif not build.verified and not findings:
        skipped.append(Skipped("GPU support", f"the database has no architecture list for {build}"))
    if build.cuda != CPU and (unknown := [gpu.label for gpu in host.gpus if gpu.compute_capability is None]):
        skipped.append(Skipped("GPU support", f"the compute capability of {join_names(unknown)} is not known"))
    return findings, skipped


def _by_capability(gpus: Iterable[Gpu]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for gpu in gpus:
        if gpu.compute_capability:
            groups.setdefault(gpu.compute_capability, []).append(gpu.label)
    return {capability: join_names(labels, 2) for capability, labels in groups.items()}
