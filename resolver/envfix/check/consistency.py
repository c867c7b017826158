"""Packages that do not belong together, whatever the machine."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import replace

from envfix.check import remedies
from envfix.knowledge.actions import PipInstall, PipUninstall
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.packages.accelerator import (
    CPU,
    UNKNOWN,
    Accelerator,
    Cpu,
    Cuda,
    Unsupported,
    accelerator_of,
)
from envfix.packages.stack import PYPI, Listing, Package, Stack
from envfix.packages.versions import Range, version

# From this release on, every Linux wheel of torch takes its CUDA from NVIDIA's wheels.
_FIRST_UNBUNDLED_TORCH = version("2.2")
# A nightly companion is built against the torch of its own night, or of one shortly before.
_NIGHTS_APART = 3


def inconsistencies(
    db: Database, stack: Stack, build: TorchBuild, platform: str
) -> Iterator[Finding]:
    yield from _pip_over_conda(db, stack)
    yield from _companions(db, stack, build, platform)
    yield from _mixed_wheels(db, stack, build)
    yield from _other_runtime(db, stack, build)


def _pip_over_conda(db: Database, stack: Stack) -> Iterator[Finding]:
    on_top, *others = db.packages_of(stack, "torch")
    below = next((package for package in others if package.name != "torch"), None)
    if on_top.origin == PYPI and below:
        evidence = f"pip's {on_top} lies on top of conda's {below}"
        restore = remedies.install(below, f"{below.name}=={below.version}", reinstall=True)
        finding = db.advisories["pip-torch-over-conda"].finding([evidence])
        yield finding.mended_by(PipUninstall(("torch",)), restore)


def _companions(db: Database, stack: Stack, build: TorchBuild, platform: str) -> Iterator[Finding]:
    torch = db.packages_of(stack, "torch")[0]
    release = db.releases.of(build.version)
    if release is None:
        return
    for name, wanted in release.companions.items():
        for companion in stack.named(name)[:1]:
            if _is_official_beside_nvidias(companion, torch, wanted):
                misfit = _not_for_nvidias_torch(db, companion, torch)
                # In a prefix, importing it will tell.
                yield misfit if isinstance(stack, Listing) else misfit.at_most_warning()
                continue
            if re.search("dev|a0", torch.version):
                if evidence := _beside_unreleased(torch, build, companion, wanted):
                    yield _companion_finding(db, companion, evidence).at_most_warning()
                continue
            if platform == "linux-64" and _is_from_pypi_unlike(db, companion, torch):
                companion = replace(companion, cuda=release.pypi_cuda)
            if finding := _mismatch(db, torch, build, companion, wanted):
                yield finding


def _is_official_beside_nvidias(companion: Package, torch: Package, wanted: Range) -> bool:
    """NVIDIA builds torch for its containers and for Jetson, and PyPI's torchaudio does not fit it.

    A torchaudio from source has a commit in its number. A torchvision often has none, so that its
    number does not tell. From 2.11 torchaudio has an open range, and uses torch's stable ABI.
    """
    is_official = re.fullmatch(r"[0-9.]+(\+(cpu|cu[0-9]+))?", companion.version) is not None
    is_nvidias = re.search(r"[+.]nv[0-9]", torch.version) is not None
    return companion.name == "torchaudio" and is_official and is_nvidias and "<" in str(wanted)


def _not_for_nvidias_torch(db: Database, companion: Package, torch: Package) -> Finding:
    evidence = f"{companion} has the number of an official wheel, and {torch} is NVIDIA's own build"
    return replace(
        _companion_finding(db, companion, evidence),
        confidence="likely",
        remedy=f"Build {companion.name} from source against this torch.",
        sources=("https://github.com/pytorch/audio/issues/3275",),
    )


def _beside_unreleased(
    torch: Package, build: TorchBuild, companion: Package, wanted: Range
) -> str | None:
    """What speaks against a companion of a nightly torch, or of one built from source.

    Between releases a companion's number lags behind, as in NVIDIA's containers. So the number
    counts only for a wheel that was made without this torch.
    """
    accelerator = accelerator_of(companion)
    if _clash(accelerator, build.accelerator):
        return _built_for_other(companion, accelerator, build)
    torch_night, companion_night = _night(torch), _night(companion)
    if torch_night and companion_night:
        if abs((torch_night - companion_night).days) <= _NIGHTS_APART:
            return None
        # From 2.11 a companion with an open range uses torch's stable ABI.
        if companion.version in wanted and "<" not in str(wanted):
            return None
        return f"{companion} and {torch} are nightly builds of different days"
    is_from_source = re.search(r"a0|\+(?!cu[0-9]|cpu|rocm|xpu)", companion.version)
    if is_from_source or companion.version in wanted:
        return None
    return f"{companion} is of another series than torch {build.version}, which takes {wanted}"


def _night(package: Package) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(package.version.partition(".dev")[2][:8])
    except ValueError:
        return None


def _built_for_other(companion: Package, accelerator: Accelerator, build: TorchBuild) -> str:
    built_for = "the CPU" if accelerator == CPU else accelerator
    return f"{companion} is built for {built_for}, beside {build}"


def _companion_finding(db: Database, companion: Package, evidence: str) -> Finding:
    advisory = db.advisories["torchvision-mismatch"]  # it stands for every companion
    return replace(
        advisory.finding([evidence]),
        summary=advisory.summary.replace("torchvision", companion.name),
        remedy=advisory.remedy.replace("torchvision", companion.name),
    )


def _is_from_pypi_unlike(db: Database, companion: Package, torch: Package) -> bool:
    """On x86, PyTorch's index tags every wheel, as in +cpu. PyPI's have no tag, and need CUDA."""
    is_plain = re.fullmatch(r"[0-9.]+", companion.version) and companion.cuda is None
    if companion.origin != PYPI or not is_plain or not re.search(r"\+(cpu|cu[0-9])", torch.version):
        return False
    first_with_cuda = db.releases.first_cuda_on_pypi.get(companion.name, "0")
    return version(companion.version) >= version(first_with_cuda)


def _mismatch(
    db: Database, torch: Package, build: TorchBuild, companion: Package, wanted: Range
) -> Finding | None:
    # conda-forge also builds companions against neighbouring releases, and its metadata says so.
    is_rebuilt = companion.origin == torch.origin == "conda-forge"
    accelerator = accelerator_of(companion)
    if companion.version not in wanted and not is_rebuilt:
        evidence = (
            f"{companion} is not the release that goes with torch {build.version},"
            f" which is {wanted}"
        )
    elif _clash(accelerator, build.accelerator):
        evidence = _built_for_other(companion, accelerator, build)
    else:
        return None
    finding = _companion_finding(db, companion, evidence)
    if companion.version in wanted and accelerator == CPU:
        finding = finding.at_most_warning()  # it imports, and only its own GPU operators fail
    if "a0" in companion.version:
        finding = finding.at_most_warning()  # built from source, perhaps against this very torch
    if isinstance(build.accelerator, Unsupported):
        return finding  # any command of ours would bring NVIDIA's builds
    spec = f"{companion.name}{wanted}"
    if companion.origin == PYPI and isinstance(build.accelerator, Cpu | Cuda):
        specs = [f"torch=={build.version}", spec]
        return finding.mended_by(
            remedies.install_wheels(db, build.version, build.accelerator, specs)
        )
    return finding.mended_by(remedies.install(companion, spec))


def _clash(first: Accelerator, second: Accelerator) -> bool:
    if isinstance(first, Cuda) and isinstance(second, Cuda):
        return first.major != second.major
    return first != second and UNKNOWN not in (first, second)


def _other_runtime(db: Database, stack: Stack, build: TorchBuild) -> Iterator[Finding]:
    """Either torch lacks its libraries, or a list has dropped the tag that names its CUDA."""
    cuda, torch = build.accelerator, db.packages_of(stack, "torch")[0]
    is_wheel = torch.origin == PYPI and re.fullmatch(r"[0-9.]+", build.version)
    if not isinstance(cuda, Cuda) or not is_wheel:
        return
    runtimes = [
        package
        for package in stack.packages
        if re.fullmatch(r"nvidia-cuda-runtime(-cu[0-9]{2})?", package.name)
    ]
    has_own = any(runtime.version.startswith(f"{cuda.major}.") for runtime in runtimes)
    if runtimes and not has_own and version(build.version) >= _FIRST_UNBUNDLED_TORCH:
        evidence = f"{build} has no runtime of CUDA {cuda.major} beside it, only {runtimes[0]}"
        finding = db.advisories["cuda-wheels-mixed"].finding([evidence], "possible")
        summary = "NVIDIA's wheels are for another CUDA version than torch."
        yield replace(finding, summary=summary).at_most_warning()


def _mixed_wheels(db: Database, stack: Stack, build: TorchBuild) -> Iterator[Finding]:
    """NVIDIA's wheels for two CUDA versions install into one folder."""
    libraries: dict[str, dict[int, Package]] = {}  # each library's wheels, by major CUDA version
    for package in stack.packages:
        if found := re.fullmatch(r"(nvidia-.+)-cu([0-9]{2})", package.name):
            libraries.setdefault(found[1], {})[int(found[2])] = package
    doubled = [wheels for wheels in libraries.values() if len(wheels) > 1]
    if not doubled:
        return
    # Those of cuDNN and NCCL even share file names, so that one overwrites the other.
    overwriting = {name for names in db.names.pypi.values() for name in names}

    def overwrite(wheels: dict[int, Package]) -> bool:
        return any(wheel.name in overwriting for wheel in wheels.values())

    doubled.sort(key=overwrite, reverse=True)
    evidence = [" and ".join(map(str, wheels.values())) for wheels in doubled[:4]]
    finding = db.advisories["cuda-wheels-mixed"].finding(evidence)
    if not overwrite(doubled[0]):
        finding = finding.at_most_warning()
    cuda = build.accelerator
    if isinstance(cuda, Cuda) and all(cuda.major in wheels for wheels in doubled):
        own = [wheels[cuda.major] for wheels in doubled]
        others = [wheel.name for wheels in doubled for wheel in wheels.values() if wheel not in own]
        pins = tuple(f"{wheel.name}=={wheel.version}" for wheel in own)
        restore = PipInstall(pins, reinstall=True, with_dependencies=False)
        finding = finding.mended_by(PipUninstall(tuple(others)), restore)
    yield finding
