"""The one environment that a pasted text describes, from its lists and its labelled versions."""

import re
from collections.abc import Sequence
from dataclasses import replace

from envfix.packages.accelerator import (
    CPU,
    UNKNOWN,
    Cuda,
    Unsupported,
    accelerator_of,
    as_text,
    from_text,
)
from envfix.packages.names import CONDA_TORCH, TORCH_NAMES
from envfix.packages.stack import PYPI, Listing, Package, Stack, normalised
from envfix.packages.versions import version
from envfix.pasted.lines import other_system_in, plain_lines, plain_text
from envfix.pasted.package_lists import (
    PackageRow,
    as_pins,
    left_behind_in,
    rows_in,
    tagged_wheels_in,
)
from envfix.pasted.reports import VersionReport, mentions_in, report_in

_TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
_TABLE_HEAD = re.compile(r"^(# *)?(name|package) +version\b|^# packages in environment", re.M)
_BUILT_BY_CONDA = re.compile(r" @ file://\S*(conda|feedstock_root|/croot/|/tmp/build/)")
_INSIDE_CONDA = re.compile(r"^(mkl[-_](fft|service)|conda)[ =]|^location: .*conda", re.M)
_NVIDIA_WHEEL = re.compile(r"\bnvidia[-_](cu|nccl)")
_WHEEL_TAG = re.compile(r"\+(cu[0-9]|cpu|rocm|xpu)")
_NOT_IMPORTED = re.compile(r"^pytorch version *: *n/a", re.M)
# From this release on, `torch.__version__` of every official CUDA wheel has a tag such as +cu117.
_ALWAYS_TAGGED = version("1.13")
# PyPI's torch 2.1 requires exactly this one, which can corrupt results. Its collect_env omits it.
_NCCL_OF_TORCH_21 = Package("nvidia-nccl-cu12", "2.18.1", origin=PYPI)


def parse_listing(text: str) -> Listing | None:
    """None if the text lists no packages at all."""
    lines = plain_lines(as_pins(text.lower()))
    text = "\n".join(line.text for line in lines)
    rows, report = list(rows_in(lines)), report_in(text)
    doubts: dict[str, str] = {}

    reported = _torches(report.packages)
    if reported:
        rows = _without_other_environments(rows, reported[0], doubts)
    if not (reported or _torches([row.package for row in rows]) or _TABLE_HEAD.search(text)):
        rows = [row for row in rows if row.sure]
    packages = _listed(rows, text)
    if reported or _torches(packages):
        packages = _with_labelled(packages, list(report.packages))
    elif _torches(mentioned := list(mentions_in(text))):
        packages = _with_labelled(packages, mentioned)
        doubts["the installed packages"] = "the text mentions torch, but does not list it"

    if _torches(packages):
        # Any other line outranks a complaint, which a later install may have answered.
        known = {normalised(package.name) for package in packages}.union(TORCH_NAMES)
        packages += [package for package in left_behind_in(lines) if package.name not in known]
        packages = _with_wheel_files(packages, tagged_wheels_in(lines))
    packages = _with_build_of_torch(packages, report, doubts)
    if _implies_nccl(packages):
        packages.append(_NCCL_OF_TORCH_21)
    if _NOT_IMPORTED.search(text) and _torches(packages):
        doubts["whether torch imports"] = "the Python that ran collect_env could not import it"
    if report.python and not any(package.name == "python" for package in packages):
        packages.append(Package("python", report.python))
    return Listing(tuple(packages), report.architectures, doubts) if packages else None


def hides_torch(text: str) -> bool:
    """pip freeze shows a package of conda's by the folder it was built in, without a version."""
    lines = re.findall(r"^torch @ .*", plain_text(text.lower()), re.MULTILINE)
    return any(_BUILT_BY_CONDA.search(line) and ".whl" not in line for line in lines)


def _torches(packages: Sequence[Package]) -> list[Package]:
    return [package for package in packages if package.name in TORCH_NAMES]


def _release(package: Package) -> list[str]:
    return re.findall(r"[0-9]+", package.version.partition("+")[0])[:3]


def _may_be_the_same(first: Package, second: Package) -> bool:
    """pip leaves out the +cu121 of PyPI's wheels, and people write 2.1 for 2.1.2."""
    shorter, longer = sorted([_release(first), _release(second)], key=len)
    if longer[: len(shorter)] != shorter:
        return False
    are_tagged = _WHEEL_TAG.search(first.version) and _WHEEL_TAG.search(second.version)
    return not are_tagged or accelerator_of(first) == accelerator_of(second)


def _without_other_environments(
    rows: list[PackageRow], imported: Package, doubts: dict[str, str]
) -> list[PackageRow]:
    """collect_env asks the pip and the conda on the PATH, which may serve another Python."""
    for section in ("pip", "conda"):
        torches = _torches([row.package for row in rows if row.section == section])
        if torches and not any(_may_be_the_same(torch, imported) for torch in torches):
            rows = [row for row in rows if row.section != section]
            doubts[f"the packages that {section} lists"] = (
                f"they include {torches[0]}, but Python imports {imported},"
                " so they may belong to another environment"
            )
    return rows


def _listed(rows: list[PackageRow], text: str) -> list[Package]:
    """Each package once, though both pip and conda may list it."""
    conda = [row.package for row in rows if row.package.origin != PYPI]
    conda_releases: dict[str, set[str]] = {}
    for package in conda:
        conda_releases.setdefault(normalised(package.name), set()).add(package.version)
    pip = [
        row.package
        for row in rows
        if row.package.origin == PYPI and not _repeats(row, conda_releases)
    ]
    # A plain torch==X is PyPI's Linux wheel, unless conda or another system may have supplied it.
    inside_conda = _BUILT_BY_CONDA.search(text) or (_INSIDE_CONDA.search(text) and not conda)
    is_unclear = other_system_in(text) or (inside_conda and not _NVIDIA_WHEEL.search(text))
    for index, package in enumerate(pip):
        if package.name in _TORCH_FAMILY and "+" not in package.version:
            is_typed = package.version.count(".") < 2
            if is_unclear or is_typed:
                pip[index] = replace(package, origin=None)
    unique = {(package.name, package.version, package.origin): package for package in conda + pip}
    return list(unique.values())


def _repeats(row: PackageRow, conda_releases: dict[str, set[str]]) -> bool:
    name = CONDA_TORCH if row.package.name == "torch" else row.package.name
    if not row.echo or name not in conda_releases:
        return False
    # conda's builds call themselves 2.1.2.post300 or 0.8.0a0, the latter even for 0.8.2.
    release = re.sub(r"(\.post[0-9]+|a0.*)$", "", row.package.version)
    return release in conda_releases[name] or (name != CONDA_TORCH and "a0" in row.package.version)


def _with_labelled(listed: list[Package], labelled: list[Package]) -> list[Package]:
    """Adds the packages that no list has. Of two versions under one label, the first counts."""
    packages = list(listed)
    names = {normalised(package.name) for package in listed}
    if _torches(listed):
        names.add("torch")
    has_cuda_wheel = any("+cu" in torch.version for torch in _torches(labelled))
    for package in labelled:
        if package.name in names:
            continue
        names.add(package.name)
        if package.name in _TORCH_FAMILY:
            is_wheel = bool(_WHEEL_TAG.search(package.version))
        else:
            is_wheel = has_cuda_wheel
        packages.append(replace(package, origin=PYPI if is_wheel else None))
    return packages


def _with_wheel_files(listed: list[Package], wheels: list[Package]) -> list[Package]:
    """Once installed, an extension may drop the tag of its file. The torch family keeps it."""
    packages = list(listed)
    names = [normalised(package.name) for package in listed]
    for wheel in wheels:
        if wheel.name in TORCH_NAMES:
            continue
        if wheel.name not in names:
            packages.append(wheel)
            continue
        index = names.index(wheel.name)
        is_same_release = packages[index].version == wheel.version.partition("+")[0]
        if is_same_release and not packages[index].build and wheel.name not in _TORCH_FAMILY:
            packages[index] = wheel
    return packages


def _implies_nccl(packages: list[Package]) -> bool:
    if any("nccl" in package.name for package in packages):
        return False
    return any(
        torch.origin == PYPI
        and re.fullmatch(r"2\.1\.[0-9]", torch.version)
        and accelerator_of(torch) in (UNKNOWN, Cuda("12.1"))
        for torch in _torches(packages)
    )


def _with_build_of_torch(
    packages: list[Package], report: VersionReport, doubts: dict[str, str]
) -> list[Package]:
    """A report comes from the torch that is really imported, which outranks what names suggest."""
    reported = _torches(report.packages)
    torches = Stack(tuple(packages)).named(*TORCH_NAMES)
    if not torches:
        return packages
    # pip's torch beside conda's is a finding. Two of one name are two environments in one text.
    rivals = [torch for torch in torches if torch.name == torches[0].name] + reported
    if other := next((each for each in rivals if not _may_be_the_same(each, torches[0])), None):
        doubts[str(other)] = f"the text also shows {torches[0]}, and only that one is judged"

    imported = reported[0] if reported else torches[0]
    return [
        _as_reported(package, imported, report)
        if package.name in TORCH_NAMES and _may_be_the_same(package, imported)
        else package
        for package in packages
    ]


def _as_reported(torch: Package, imported: Package, report: VersionReport) -> Package:
    accelerator = accelerator_of(imported)
    if report.cuda and not _WHEEL_TAG.search(imported.version):
        accelerator = from_text(report.cuda)
    if isinstance(accelerator, Unsupported):
        return replace(torch, other_gpus=accelerator.name)
    if accelerator != UNKNOWN and accelerator != accelerator_of(torch):
        torch = replace(torch, cuda=as_text(accelerator))
    if report.other_gpus and not isinstance(accelerator_of(torch), Cuda):
        return replace(torch, other_gpus=report.other_gpus)
    # Without a tag it is the build of conda, of a distribution or of a board's maker.
    is_untagged = "+" not in imported.version and version(imported.version) >= _ALWAYS_TAGGED
    if torch.origin == PYPI and report.cuda and accelerator != CPU and is_untagged:
        return replace(torch, origin=None)
    return torch
