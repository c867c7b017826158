"""Solves a stack's conda packages and its PyPI packages so that they agree on those they share."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from packaging.version import Version

from envfix.check.candidates import Candidate
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.matchspec import spec_name
from envfix.lock.backends.uv_request import PypiUnsolvable, Resolution, UvRequest
from envfix.lock.model import PypiPackage, Solution
from envfix.lock.solve.as_of import following_torch
from envfix.lock.solve.constraints import Constraints, torch_spec, virtual_packages
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.extensions.prebuilt import Prebuilt
from envfix.lock.solve.extensions.toolchain import Additions, ToolchainPlanner
from envfix.lock.solve.keeping import solve_conda_keeping, solve_pypi_keeping
from envfix.lock.solve.pythons import Pythons, is_ready
from envfix.lock.solve.requirements import COMMAND_LINE, Requirement, Requirements
from envfix.lock.solve.torches import companions_in_time
from envfix.packages.accelerator import CPU, UNKNOWN, Cpu, Cuda, accelerator_in, wheel_tag
from envfix.packages.names import CONDA_TORCH, plain_name, pypi_name
from envfix.packages.stack import Package, Stack, normalised
from envfix.packages.versions import pep440, series_of

_MOST_ROUNDS = 12
_PYTHONS_TRIED = 3
_Case = tuple[str, tuple[str, ...]]  # a series of Python, and the constraints for uv


@dataclass(frozen=True)
class _CondaRequest:
    """What conda's solver is asked for one candidate."""

    context: SolveContext
    specs: tuple[str, ...]
    constraints: tuple[str, ...]
    virtual: dict[str, str]
    near: Stack | None
    torch: str  # the candidate, in words
    later: Mapping[str, date]  # the packages that are solved for a later day
    python: str | None = None  # its series, once that is chosen
    follows_uv: tuple[tuple[str, str], ...] = ()  # names, and the versions that uv needs of them

    def solve(self) -> Solution:
        dates, kept = self.context.conda_dates, self.context.kept
        if dates is None or self.python is None:
            return self._solve(())
        exempt = {*self.context.db.torch_family, *(name for name, _ in self.follows_uv)}
        exempt |= {spec_name(spec) for spec in self.specs if re.search(r"^[\w.-]+ ?=+[0-9]", spec)}
        if kept:
            exempt |= {package.name for package in kept.stack.packages}
        return dates.solve(self._solve, self.python, self.torch, exempt, self.later)

    def _solve(self, caps: Sequence[str]) -> Solution:
        held = [f"{name} {versions}" for name, versions in self.follows_uv]
        constraints = [*self.constraints, *held, *caps]
        db, index, kept = self.context.db, self.context.index, self.context.kept
        if kept:
            python = self.context.kept_python
            return solve_conda_keeping(
                db, index, kept, self.specs, constraints, self.virtual, python
            )
        return index.solve(self.specs, constraints, self.virtual, self.near)

    def adding(self, *specs: str) -> "_CondaRequest":
        return replace(self, specs=(*self.specs, *specs))

    def holding(self, name: str, versions: str) -> "_CondaRequest":
        """`versions` take the place of any earlier ones of this package."""
        held = dict(self.follows_uv) | {name: versions}
        return replace(self, follows_uv=tuple(held.items()))


@dataclass(frozen=True)
class _Round:
    """Where the two solvers stand."""

    conda: _CondaRequest
    solution: Solution  # conda's answer
    uv: UvRequest


class Reconciler:
    """Solves one set of requirements, for any candidate."""

    def __init__(
        self, context: SolveContext, requirements: Requirements, *, may_compile: bool = True
    ) -> None:
        self.context, self.requirements = context, requirements
        self.pythons = Pythons(context, requirements)
        self.prebuilt = Prebuilt(context, requirements)
        self._may_compile = may_compile
        self.needs_official_torch: str | None = None  # a package that a solve has shown to
        self._db = context.db
        self._hopeless: dict[_Case, PypiUnsolvable] = {}  # whatever the torch
        self._pip = ["pip"] if context.index.available("pip") else []

    @cached_property
    def _beside_a_wheel(self) -> "Reconciler | None":
        """The one for a wheel of torch, if that changes the requirements."""
        changed = beside_a_wheel(self.context, self.requirements)
        if changed == self.requirements:
            return None
        return Reconciler(self.context, changed, may_compile=self._may_compile)

    def conda_specs(self, *, with_companions: bool) -> list[str]:
        """All but torch's own."""
        family, packages = self._db.torch_family, self.requirements.packages
        specs = [
            package.text for package in packages if package.conda and package.name not in family
        ]
        if with_companions:
            specs += [
                package.for_conda()
                for package in packages
                if package.name in family and package.conda_name != CONDA_TORCH
            ]
        return specs + self._pip

    def solve(self, candidate: Candidate, constraints: Constraints) -> Solution:
        if candidate.is_wheel and self._beside_a_wheel:
            return self._beside_a_wheel.solve(candidate, constraints)
        conda = self._conda_request(candidate, constraints)
        needs_uv = candidate.is_wheel or bool(self.requirements.pip_lines())
        if not needs_uv and not self.context.as_of:
            return self._equipped(candidate, conda, constraints, conda.solve())
        problems: list[Unsolvable] = []
        tried = 0
        options = self.pythons.options(candidate)
        fewest = min((option.pins_without_wheels for option in options), default=0)
        if not self.context.kept_python:
            options.sort(key=lambda each: self.prebuilt.count_lacking_for(candidate, each.series))
        for python in options:
            if python.pins_without_wheels > fewest and not self._may_compile:
                continue
            if known := self._hopeless.get((python.series, constraints.pip)):
                problems.append(known)
                continue
            with_python = replace(conda, python=python.series).adding(f"python {python.series}.*")
            try:
                solution = with_python.solve()
                if needs_uv:
                    tried += 1
                    uv = self._uv_request(candidate, python.series, constraints)
                    state = _Round(with_python, solution, uv)
                    solution = self._reconcile(candidate, state, (python.series, constraints.pip))
                return self._equipped(candidate, with_python, constraints, solution)
            except Unsolvable as problem:
                problems.append(problem)
            if tried == _PYTHONS_TRIED:
                break
        if not problems:
            raise Unsolvable("it has no build for a Python that the request allows")
        # uv is asked second, so its complaint is from the try that got furthest.
        raise max(problems, key=lambda problem: isinstance(problem, PypiUnsolvable))

    def _equipped(
        self, candidate: Candidate, conda: _CondaRequest, constraints: Constraints, found: Solution
    ) -> Solution:
        pythons = found.stack.named("python")
        if not pythons:
            return found
        series = series_of(pythons[0].version)

        def solve_with(more: Additions) -> Solution:
            with_more = conda.adding(f"python {series}.*", *more.conda)
            uv = self._uv_request(candidate, series, constraints.adding(pip=more.pip_constraints))
            uv = replace(uv, requirements=(*uv.requirements, *more.pip))
            return self._reconcile(candidate, _Round(with_more, with_more.solve(), uv))

        planner = ToolchainPlanner(
            self.context, self.requirements, self.prebuilt, candidate, solve_with
        )
        return planner.equipped(found)

    def _conda_request(self, candidate: Candidate, constraints: Constraints) -> _CondaRequest:
        if candidate.is_wheel:
            specs = self.conda_specs(with_companions=False)
            specs += _system_libraries(self.context, self.requirements)
            virtual = virtual_packages(candidate.target, CPU)
        else:
            specs = [*self.conda_specs(with_companions=True), torch_spec(candidate.packages)]
            virtual = virtual_packages(candidate.target, candidate.build.accelerator)
        near = self.context.near if candidate.is_near else None
        return _CondaRequest(
            self.context,
            tuple(specs),
            constraints.conda,
            virtual,
            near,
            torch=str(candidate),
            later=following_torch(self.context, candidate),
        )

    def _uv_request(self, candidate: Candidate, python: str, constraints: Constraints) -> UvRequest:
        request = UvRequest(
            python,
            requirements=tuple(self.requirements.pip_lines()),
            constraints=(*self.requirements.pip_constraints, *constraints.pip),
            undated=self._undated(),
            later=following_torch(self.context, candidate),
            torch=str(candidate),
        )
        known = self._db.translations
        compiled = frozenset({*known.compiled, *known.need_official_torch})
        if not self._may_compile:
            request = replace(request, wheels_only=compiled)
        if self.context.as_of:  # a Python that came later has only later wheels
            request = replace(request, wheels_preferred=compiled)
        if not candidate.is_wheel:
            return request
        release, accelerator = (
            self._db.releases.of(candidate.build.version),
            candidate.build.accelerator,
        )
        assert release is not None and isinstance(accelerator, Cpu | Cuda)
        asked_of_conda = [
            package.for_pip()
            for package in self.requirements.packages
            if package.conda and package.name in self._db.torch_family
        ]
        companions = [f"{name}{versions}" for name, versions in release.companions.items()]
        companions += companions_in_time(self.context, self.requirements, release.series)
        torch = f"torch{release.torch}"
        request = replace(
            request,
            requirements=(*request.requirements, torch, "numpy", *asked_of_conda),
            constraints=(*request.constraints, *companions),
            wheels_only=request.wheels_only | {"torch", *release.companions},
            torch_backend=wheel_tag(accelerator) if candidate.needs_torch_index else None,
            bound=self.prebuilt.makers_pages(candidate),
        )
        if request.later:
            # Its CUDA libraries are as late as it is. Found one by one, each would cost a solve.
            alone = replace(request, requirements=(torch,), constraints=())
            names = self.context.pypi.needed_today(alone)
            libraries = [name for name in names if among(name, self._db.translations.cuda_wheels)]
            request = replace(request, undated=request.undated | set(libraries))
        return request

    def _undated(self) -> frozenset[str]:
        kept = self.context.kept
        moving = map(normalised, kept.moving) if kept else ()
        return frozenset({*self._db.torch_family, *moving})

    def _reconcile(
        self, candidate: Candidate, state: _Round, case: _Case | None = None
    ) -> Solution:
        """Asks uv, changes one side's request where the answers disagree, and asks again."""
        for number in range(_MOST_ROUNDS):
            shared = _python_packages(self._db, state.solution)
            try:
                resolution = self._ask_uv(candidate, state, shared)
            except PypiUnsolvable as problem:
                if case and number == 0 and problem.whatever_the_torch:
                    self._hopeless[case] = problem
                raise
            state = replace(state, uv=resolution.request)
            picks = resolution.versions
            differing = [
                name
                for name in sorted(picks.keys() & shared.keys())
                if Version(picks[name]) != Version(shared[name].version)
            ]
            from_family = (resolution.lines.keys() & self._db.torch_family) - shared.keys()

            if (
                candidate.is_wheel
                and "torch" in picks
                and not _is_right_variant(candidate, picks["torch"])
            ):
                # A site's own index may hold another variant of the same release.
                state = replace(state, uv=state.uv.constrained(f"torch!={picks['torch']}"))
            elif from_family and not candidate.is_wheel:
                # A PyPI package needs torchvision, say. Beside conda's torch it must be conda's.
                conda = state.conda.adding(*sorted(from_family))
                state = replace(state, conda=conda, solution=conda.solve())
            elif differing:
                state = self._settle_all(state, {name: picks[name] for name in differing}, shared)
            else:
                return replace(state.solution, pypi=self._files(candidate, resolution, set(shared)))
        reason = "its conda and PyPI packages do not settle on common versions"
        raise PypiUnsolvable(reason, names=differing)

    def _ask_uv(
        self, candidate: Candidate, state: _Round, shared: dict[str, Package]
    ) -> Resolution:
        """uv is to prefer conda's versions, and to take conda's torch as given."""
        versions = {name: package.version for name, package in shared.items()}
        request = replace(
            state.uv,
            python=state.solution.stack.named("python")[0].version,
            provided={name: versions[name] for name in versions if name in self._db.torch_family},
            preferred=versions,
        )
        if kept := self.context.kept:
            return solve_pypi_keeping(self.context, kept, candidate, request, shared)
        return self.context.pypi.resolve(request)

    def _settle_all(
        self, state: _Round, picks: dict[str, str], shared: dict[str, Package]
    ) -> _Round:
        following = state.conda
        for name, number in picks.items():
            following = following.holding(shared[name].name, f"=={number}")
        with contextlib.suppress(Unsolvable):
            return replace(state, conda=following, solution=following.solve())
        for name, number in picks.items():
            state = self._settle(state, name, shared[name], number)
        return state

    def _settle(self, state: _Round, name: str, ours: Package, uv_version: str) -> _Round:
        """conda moves to uv's version if it has that. Otherwise uv is held to what conda has."""
        try:
            following = state.conda.holding(ours.name, f"=={uv_version}")
            return replace(state, conda=following, solution=following.solve())
        except Unsolvable:
            pass
        try:
            lower = state.conda.holding(ours.name, f"<{uv_version}").solve()
            nearest = _python_packages(self._db, lower).get(name)
        except Unsolvable:
            nearest = None
        limit = f"{name}<={nearest.version}" if nearest else f"{name}=={ours.version}"
        return replace(state, uv=state.uv.constrained(limit))

    def _files(
        self, candidate: Candidate, resolution: Resolution, shared: set[str]
    ) -> tuple[PypiPackage, ...]:
        """The PyPI files to install beside conda's packages."""
        known = self._db.translations
        for name in resolution.lines:
            if not candidate.is_wheel and among(
                name, known.cuda_wheels + known.need_official_torch
            ):
                self.needs_official_torch = name
                raise PypiUnsolvable(needing_official_torch(name))
        for name in sorted(shared - resolution.request.provided.keys()):
            if resolution.is_from_address(name):
                raise PypiUnsolvable(f"{name} would come both from conda and from its address")
        shared = shared | self._duplicates(resolution, shared)
        files = self.context.pypi.files(resolution, without=shared)
        # uv takes the newest release even if only an older one has a wheel for the target.
        staying = self.context.kept.staying if self.context.kept else ()
        for source in [file for file in files if not file.is_git and not file.is_wheel]:
            if source.package in staying or self._is_of_its_time(source, resolution):
                continue
            if better := self._with_wheel_of(source.name, resolution, shared):
                resolution = better
                files = self.context.pypi.files(resolution, without=shared)
        return tuple(files)

    def _is_of_its_time(self, source: PypiPackage, resolution: Resolution) -> bool:
        """A dated project keeps the version of its day if that needs no compiler."""
        pin = Requirement(source.name, f"{source.name}=={source.version}", conda=False, where="")
        return bool(self.context.as_of) and is_ready(self.context, pin, resolution.request.python)

    def _duplicates(self, resolution: Resolution, shared: set[str]) -> set[str]:
        """Of wheels that install the same module, one stays: conda's, the user's, the fullest."""
        named = {package.name for package in self.requirements.packages}
        shared = shared | set(filter(None, map(self._db.pypi_project, shared)))
        duplicates: set[str] = set()
        for group in self._db.translations.one_of:
            present = [name for name in group if name in resolution.lines or name in shared]
            present.sort(key=lambda name: (name not in shared, name not in named))
            duplicates.update(name for name in present if name in shared or name != present[0])
        return duplicates

    def _with_wheel_of(self, name: str, before: Resolution, shared: set[str]) -> Resolution | None:
        """A resolution in which this package is a wheel, if that moves no other."""
        request = replace(before.request, wheels_only=before.request.wheels_only | {name})
        try:
            after = self.context.pypi.resolve(request)
        except Unsolvable:
            return None
        common = (before.lines.keys() & after.lines.keys()) - {name}
        moves_another = any(before.lines[other] != after.lines[other] for other in common)
        needs_more_of_conda = (after.lines.keys() - before.lines.keys()) & shared
        return None if moves_another or needs_more_of_conda else after


def needing_official_torch(name: str) -> str:
    return f"{name} needs PyTorch's own wheel and its CUDA libraries"


def _is_right_variant(candidate: Candidate, torch_version: str) -> bool:
    found = accelerator_in(torch_version.partition("+")[2])
    return found == candidate.build.accelerator or (found == UNKNOWN and candidate.on_pypi)


def _python_packages(db: Database, solution: Solution) -> dict[str, Package]:
    """conda's Python packages, under their names on PyPI."""
    found = {}
    for locked in solution.packages:
        package = locked.package
        if locked.needs_python and pep440(package.version):
            found[pypi_name(package.name, db.names.pypi_names)] = package
    return found


def beside_a_wheel(context: SolveContext, requirements: Requirements) -> Requirements:
    """A bare name, such as timm, comes from PyPI if conda's build needs conda's torch.

    Otherwise it would hold torch at what conda has for it. A project's file, `conda:` and a channel
    or build in the spec all say where a package is from, and so stay as they are.
    """
    return requirements.with_packages(
        package.from_pypi(name) if (name := _name_on_pypi(context, package)) else package
        for package in requirements.packages
    )


def _name_on_pypi(context: SolveContext, package: Requirement) -> str | None:
    is_bare = package.conda and package.where == COMMAND_LINE and "::" not in package.text
    if not is_bare or package.build or package.name in context.db.torch_family:
        return None
    if plain_name(package.name) in context.request.only_conda:
        return None
    name = context.pypi_name(package)
    return name if name and context.needs_condas_torch(package) else None


def _system_libraries(context: SolveContext, requirements: Requirements) -> list[str]:
    """The conda specs of what conda's build of a companion brings, and its wheel does not."""
    lacking = context.db.translations.lacking_in_wheel
    return [
        lacking[each.name] for each in requirements.packages if each.conda and each.name in lacking
    ]
