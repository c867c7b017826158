"""Gives a solution what its extensions need: prebuilt files, or else a toolchain."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.check.candidates import Candidate
from envfix.check.extension_fit import gpu_misfits, torch_misfits
from envfix.knowledge.extensions import Extension
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.model import Compiling, PypiPackage, Solution
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.extensions.prebuilt import Prebuilt
from envfix.lock.solve.requirements import Requirements
from envfix.packages.versions import major_minor, series_of, version
from envfix.project import source_build
from envfix.project.source_build import SourceBuild

_BUILDS_TRIED = 2
_OLDER_RELEASES_TRIED = 4


@dataclass(frozen=True)
class Additions:
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    pip_constraints: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Need:
    name: str  # of a package, or a local project's folder as an address
    build: SourceBuild
    extension: Extension | None = None
    version: str = ""
    when_running: bool = False


class ToolchainPlanner:
    """For one candidate. `solve` solves for it again, with more."""

    def __init__(
        self,
        context: SolveContext,
        requirements: Requirements,
        prebuilt: Prebuilt,
        candidate: Candidate,
        solve: Callable[[Additions], Solution],
    ) -> None:
        self._context, self._requirements, self._prebuilt = context, requirements, prebuilt
        self._candidate, self._solve = candidate, solve
        self._added = Additions()

    def equipped(self, solution: Solution) -> Solution:
        solution = self._with_releases_for_this_torch(solution)
        self._refuse_other_gpus(solution)
        python = series_of(solution.stack.named("python")[0].version)
        if pins := self._prebuilt.pins_for_makers_wheels(self._candidate, python):
            with contextlib.suppress(Unsolvable):
                solution = self._adding(limits=pins)
        for source in _sources(solution):
            specs = self._prebuilt.conda_specs(source, self._candidate, python)
            for spec in specs[:_BUILDS_TRIED]:
                with contextlib.suppress(Unsolvable):
                    solution = self._adding(conda=[spec])
                    break
        if needs := list(self._needs(self._with_makers_wheels(solution, python))):
            solution = self._with_toolchain(solution, needs)
        return self._with_makers_wheels(solution, python)

    def _adding(
        self, conda: Sequence[str] = (), pip: Sequence[str] = (), limits: Sequence[str] = ()
    ) -> Solution:
        before = self._added
        added = Additions(
            (*before.conda, *conda), (*before.pip, *pip), (*before.pip_constraints, *limits)
        )
        solution = self._solve(added)
        self._added = added
        return solution

    def _with_releases_for_this_torch(self, solution: Solution) -> Solution:
        """A source archive's metadata seldom says which torch it can be built with."""
        db, build = self._context.db, self._candidate.build
        for _ in range(_OLDER_RELEASES_TRIED):
            misfit = next(torch_misfits(db, solution.stack, build), None)
            if misfit is None:
                return solution
            problem = PypiUnsolvable(misfit.evidence, names=[misfit.extension.name])
            first = misfit.extension.release(misfit.package.version).first_version
            if first is None or not misfit.is_too_new:
                raise problem
            try:
                solution = self._adding(limits=[f"{misfit.extension.name}<{first}"])
            except Unsolvable:
                raise problem from None
        raise problem

    def _refuse_other_gpus(self, solution: Solution) -> None:
        db, target = self._context.db, self._context.target
        for host in target.hosts if target.gpus else ():
            for misfit in gpu_misfits(db, solution.stack, host):
                raise Unfit(
                    f"{misfit.package} cannot run on {target.name}",
                    details=[misfit.evidence],
                    hint="leave it out, pin a release that can, or lock for other GPUs",
                )

    def _with_makers_wheels(self, solution: Solution, python: str) -> Solution:
        files = [
            file
            if file.is_wheel
            else self._prebuilt.makers_wheel(file, self._candidate, python) or file
            for file in solution.pypi
        ]
        return replace(solution, pypi=tuple(files))

    def _needs(self, solution: Solution) -> Iterator[_Need]:
        db, for_gpus = self._context.db, bool(self._context.target.gpus)
        for source in _sources(solution):
            name, extension = source.package.name, db.extensions.named(source.name)
            if name in db.translations.compiled or (
                extension and extension.compiles == "on-running"
            ):
                continue
            build = self._context.pypi.source_builds.of(source)
            if extension or name in db.translations.need_cuda_compiler:
                tools = {*build.tools, *(extension.build_requires if extension else ())}
                build = SourceBuild(uses_torch=True, uses_cuda=True, tools=tuple(sorted(tools)))
            if build.uses_torch:
                yield _Need(name, build, extension, source.version)
        for local in self._requirements.local:
            if (build := source_build.of_folder(local.path)).uses_torch:
                yield _Need(local.path.as_uri(), build)
        for extension, package in db.extensions.among(solution.stack.packages) if for_gpus else ():
            if extension.compiles == "on-running":
                build = SourceBuild(uses_torch=True, uses_cuda=True, tools=extension.build_requires)
                yield _Need(extension.name, build, extension, package.version, when_running=True)

    def _with_toolchain(self, solution: Solution, needs: Sequence[_Need]) -> Solution:
        context, cuda = self._context, self._candidate.build.toolkit
        needs_cuda = bool(context.target.gpus) and any(need.build.uses_cuda for need in needs)
        nvcc, archs, lacks = None, tuple[str, ...](), []
        if needs_cuda and cuda:
            nvcc = _nvcc_for(context, cuda, [need.extension for need in needs if need.extension])
            archs = _architectures(
                context, self._candidate, nvcc or cuda, self._capabilities(needs)
            )
            if nvcc is None:
                lacks.append(f"an nvcc of CUDA {cuda}, which conda-forge does not have")

        tools = sorted(
            {
                *context.db.ecosystem.extension_build_tools,
                *(tool for need in needs for tool in need.build.tools),
            }
        )
        try:
            solution = self._adding(pip=tools)
        except Unsolvable as problem:
            lacks.append(f"{join_names(tools)} ({problem})")
        # The nvcc of the user's own module will want the gcc that goes with it.
        if nvcc or not needs_cuda:
            try:
                solution = self._adding(conda=_compiler_specs(context, nvcc))
            except Unsolvable as problem:
                lacks.append(f"{'nvcc and g++' if nvcc else 'g++'} ({problem})")
        compiling = Compiling(
            on_installing=tuple(need.name for need in needs if not need.when_running),
            on_running=tuple(need.name for need in needs if need.when_running),
            architectures=archs,
            lacks=tuple(lacks),
        )
        return replace(solution, compiling=compiling)

    def _capabilities(self, needs: Sequence[_Need]) -> list[str]:
        """Where the target's GPUs are not known, those of torch's on which all can run."""
        limits = [need.extension.release(need.version).gpus for need in needs if need.extension]
        capabilities = self._candidate.target.capabilities
        return [each for each in capabilities if all(each in limit for limit in limits)]


def _sources(solution: Solution) -> list[PypiPackage]:
    return [file for file in solution.pypi if not file.is_wheel]


def _compiler_specs(context: SolveContext, nvcc: str | None) -> list[str]:
    """The compilers and headers to ask of conda. Without `nvcc`, for C++ alone."""
    toolchain, platform = context.db.extensions.toolchain, context.target.platform
    gcc = toolchain.newest_gcc(nvcc) if nvcc else context.db.ecosystem.newest_gcc_for_cpu
    limit = f" <{int(gcc) + 1}" if gcc else ""
    # The first sets CXX on activation. Triton and some build scripts call `gcc` by that name.
    specs = [f"gxx_{platform}{limit}", "gxx", "ninja"]
    # What is built needs the glibc of its sysroot.
    usual = context.db.ecosystem.usual_glibc
    glibc = min(context.target.oldest("glibc") or usual, usual, key=version)
    specs.append(f"sysroot_{platform} <={glibc}")
    if nvcc:
        specs += [f"cuda-version {nvcc}.*", *toolchain.cuda_packages]
    return specs


def _nvcc_for(context: SolveContext, cuda: str, extensions: Sequence[Extension]) -> str | None:
    """torch's own release, or the nearest of its major version, which torch accepts."""
    builds = context.index.available("cuda-nvcc")
    releases = {major_minor(build.package.version) for build in builds}
    major, minor = major_minor(cuda)
    if any(extension.needs_same_minor_cuda for extension in extensions):
        releases &= {(major, minor)}
    minors = [other for each, other in releases if each == major]
    nearest = min(minors, key=lambda other: (abs(other - minor), other), default=None)
    return None if nearest is None else f"{major}.{nearest}"


def _architectures(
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
