"""Proves compiled extensions: holds their GPU code against the target's, and runs one kernel."""

import re
from collections.abc import Sequence
from pathlib import Path

from envfix.base.text import join_names
from envfix.burnin.requirements.importing import ImportFailure
from envfix.environment.gpu_code import GpuCode, gpu_code_in
from envfix.environment.package import InstalledPackage
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.hardware import ArchList
from envfix.knowledge.observations import observed
from envfix.packages.versions import version
from envfix.project import source_build

KERNEL = "!kernel:"  # starts a target that is Python to run; see workload/importer.py

# Any other error may only mean that this release has another interface.
_OF_THE_GPU = re.compile(
    r"CUDA error|no kernel image|undefined symbol|[Nn]ot compiled with (?:CUDA|GPU)"
)


def extension_targets(db: Database, package: InstalledPackage, *, has_gpu: bool) -> list[str]:
    """What to import and to run, beside its main modules."""
    extension = db.extensions.named(package.name)
    if extension is None:
        return []
    own = {module.partition(".")[0] for module in package.modules}
    modules = [module for module in extension.modules if module.partition(".")[0] in own]
    # deepspeed's would compile for minutes. Without its modules, it is a stranger's of that name.
    runs = has_gpu and modules and extension.kernel and extension.compiles != "on-running"
    return [*modules, f"{KERNEL}{extension.kernel}"] if runs else modules


def is_kernel(failure: ImportFailure) -> bool:
    return failure.target.startswith(KERNEL)


def kernel_finding(package: InstalledPackage, failure: ImportFailure) -> Finding | None:
    """None if the failure says nothing of the GPU."""
    if failure.chain and not _OF_THE_GPU.search(failure.text):
        return None
    return observed("extension-kernel-fails", [f"{package}: {failure.summary}"], "likely")


def gpu_code_of(package: InstalledPackage, folder: Path | None = None) -> GpuCode:
    """`folder` is a local project's. An editable one has its binaries there."""
    if folder and not package.libraries:
        return gpu_code_in(
            path for path in source_build.source_files(folder) if path.suffix == ".so"
        )
    return gpu_code_in(package.libraries)


def in_words(code: GpuCode) -> str:
    return f"has GPU code for {_as_list(code)}"


def code_finding(
    db: Database,
    package: InstalledPackage,
    code: GpuCode,
    capabilities: Sequence[str],
    folder: Path | None = None,
) -> Finding | None:
    extension = db.extensions.named(package.name)
    if not code:
        # Those with wheels may keep theirs where this does not look.
        is_from_source = extension is not None and extension.compiles == "on-installing"
        should_have_some = is_from_source and bool(package.libraries)
        should_have_some |= folder is not None and source_build.of_folder(folder).uses_cuda
        lacks_it = should_have_some and capabilities
        evidence = f"{package} was built without CUDA" if lacks_it else None
    else:
        archs = ArchList(tuple(code.kernels), tuple(code.ptx))
        lacking = [each for each in capabilities if db.gpus.coverage(archs, each) == "none"]
        evidence = (
            f"{package} {in_words(code)}, and none for {join_names(lacking)}" if lacking else None
        )
    if evidence is None:
        return None
    finding = observed("extension-lacks-gpu", [evidence], "likely", variant="binary")
    if folder and not code:  # its script may need a switch of its own, or be meant to go without
        return finding.at_most_warning()
    # Those with wheels also compile as they run, or use torch's own kernels where theirs end.
    return (
        finding.at_most_warning()
        if extension and extension.compiles != "on-installing"
        else finding
    )


def _as_list(code: GpuCode) -> str:
    kernels = sorted(code.kernels, key=version)
    return " ".join(
        [*kernels, *(f"{each} (PTX)" for each in sorted(code.ptx - code.kernels, key=version))]
    )
