"""Gives a solution what its extensions need: prebuilt files, or else a toolchain."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.check.extension_fit import gpu_misfits, torch_misfits
from envfix.knowledge.extensions import Extension
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.candidates import Candidate
from envfix.lock.model import Compiling, PypiPackage, Solution
from envfix.lock.solve import toolchain
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.prebuilt import Prebuilt, only_from_makers
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.versions import major_minor
from envfix.project import source_build
from envfix.project.source_build import SourceBuild

_BUILDS_TRIED = 2
_OLDER_RELEASES_TRIED = 4
_ALWAYS_NEEDED = ("setuptools", "wheel")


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
        python = "{}.{}".format(*major_minor(solution.stack.named("python")[0].version))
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
            nvcc = toolchain.nvcc_for(
                context, cuda, [need.extension for need in needs if need.extension]
            )
            archs = toolchain.architectures(
                context, self._candidate, nvcc or cuda, self._capabilities(needs)
            )
            if nvcc is None:
                lacks.append(f"an nvcc of CUDA {cuda}, which conda-forge does not have")

        tools = sorted({*_ALWAYS_NEEDED, *(tool for need in needs for tool in need.build.tools)})
        try:
            solution = self._adding(pip=tools)
        except Unsolvable as problem:
            lacks.append(f"{join_names(tools)} ({problem})")
        # The nvcc of the user's own module will want the gcc that goes with it.
        if nvcc or not needs_cuda:
            try:
                solution = self._adding(conda=toolchain.conda_specs(context, nvcc))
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


def objection_to_torch(context: SolveContext, candidate: Candidate, pin: Requirement) -> str | None:
    """Known without a solve, for a pin of one release and for an extension that no index has."""
    if not pin.marker and (absent := only_from_makers(context, pin)):
        if not candidate.is_wheel:
            return f"{pin.name} is not on PyPI, and its makers build only for PyTorch's own wheels"
        if not context.pypi.makers.page(absent, candidate.build):
            return f"{pin.name} is not on PyPI, and no wheel of its makers was found for this torch"
    extension = None if pin.conda else context.db.extensions.named(pin.name)
    exact = [each.version for each in pin.specifiers if each.operator == "=="] if extension else []
    if not extension or len(exact) != 1 or "*" in exact[0] or pin.marker:
        return None
    torches = extension.release(exact[0]).torch
    return None if candidate.build.version in torches else f"{pin.text} needs torch {torches}"


def _sources(solution: Solution) -> list[PypiPackage]:
    return [file for file in solution.pypi if not file.is_wheel]
