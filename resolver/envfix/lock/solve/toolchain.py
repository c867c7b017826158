"""The compilers and headers that a lock needs in order to build extensions, from conda-forge."""

from collections.abc import Sequence

from envfix.base.text import join_names
from envfix.knowledge.extensions import Extension
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.candidates import Candidate
from envfix.lock.solve.context import SolveContext
from envfix.packages.versions import major_minor, version

_USUAL_GLIBC = "2.28"  # as in the wheels of torch
_NEWEST_GCC_FOR_THE_CPU = "14"  # 15 refuses the headers of older releases of torch


def conda_specs(context: SolveContext, nvcc: str | None) -> list[str]:
    """Without `nvcc`, for C++ alone."""
    toolchain, platform = context.db.extensions.toolchain, context.target.platform
    gcc = toolchain.newest_gcc(nvcc) if nvcc else _NEWEST_GCC_FOR_THE_CPU
    limit = f" <{int(gcc) + 1}" if gcc else ""
    # The first sets CXX on activation. Triton and some build scripts call `gcc` by that name.
    specs = [f"gxx_{platform}{limit}", "gxx", "ninja"]
    # What is built needs the glibc of its sysroot.
    glibc = min(context.target.oldest("glibc") or _USUAL_GLIBC, _USUAL_GLIBC, key=version)
    specs.append(f"sysroot_{platform} <={glibc}")
    if nvcc:
        specs += [f"cuda-version {nvcc}.*", *toolchain.cuda_packages]
    return specs


def nvcc_for(context: SolveContext, cuda: str, extensions: Sequence[Extension]) -> str | None:
    """torch's own release, or the nearest of its major version, which torch accepts."""
    builds = context.index.available("cuda-nvcc")
    releases = {major_minor(build.package.version) for build in builds}
    major, minor = major_minor(cuda)
    if any(extension.needs_same_minor_cuda for extension in extensions):
        releases &= {(major, minor)}
    minors = [other for each, other in releases if each == major]
    nearest = min(minors, key=lambda other: (abs(other - minor), other), default=None)
    return None if nearest is None else f"{major}.{nearest}"


def architectures(
    context: SolveContext, candidate: Candidate, nvcc: str, capabilities: Sequence[str]
) -> tuple[str, ...]:
    """What to compile for. A GPU that nvcc predates runs the code of a lower minor version."""
    possible = [
        each.compute_capability
        for each in context.db.gpus.architectures
        if each.in_toolkit(nvcc) and (not each.embedded or each.compute_capability in capabilities)
    ]
    chosen, unserved = set(), []
    for capability in capabilities:
        lower = [
            each
            for each in possible
            if major_minor(each)[0] == major_minor(capability)[0]
            and version(each) <= version(capability)
        ]
        if lower:
            chosen.add(max(lower, key=version))
        else:
            unserved.append(capability)
    if unserved and not context.target.gpus_unknown:
        raise Unsolvable(f"the nvcc of {candidate} cannot compile for {join_names(unserved)}")
    return tuple(sorted(chosen, key=version))
