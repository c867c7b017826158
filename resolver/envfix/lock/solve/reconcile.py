"""Solves the conda half and the PyPI half of a stack so that they agree on the packages that both provide."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from packaging.version import InvalidVersion, Version

from envfix.advice.builds import CPU, variant_of
from envfix.advice.database import Database
from envfix.advice.translations import among
from envfix.lock.backends.conda import Index, Unsolvable
from envfix.lock.backends.uv import Pypi, UvRequest
from envfix.lock.candidates import Candidate
from envfix.lock.model import PypiPackage, Solution
from envfix.lock.solve.constraints import torch_spec, virtual_packages
from envfix.lock.solve.requirements import TORCH, Wish, Wishes
from envfix.stack.model import Package, Stack, normalised
from envfix.versions import major_minor

_MOST_ROUNDS = 12
_PYTHONS_OF_A_RELEASE = 5
_PYTHONS_TRIED = 3


class Halves:
    def __init__(
        self,
        db: Database,
        index: Index,
        pypi: Pypi,
        wishes: Wishes,
        lacking: dict[object, int],
        near: Stack | None = None,
    ) -> None:
        """`lacking` remembers how many pins have no wheels, across attempts. `near` is a stack to stay close to."""
        self.near = near
        self._db, self.index, self._pypi, self.wishes, self._lacking = db, index, pypi, wishes, lacking
        self._family = {TORCH, *db.releases.companions()}
        self._hopeless: dict[str, Unsolvable] = {}  # Pythons for which the PyPI packages fail, whatever the torch
        self._pip = ["pip"] if index.offers("pip") else []

    def only(self, wishes: Sequence[Wish]) -> "Halves":
        return Halves(
            self._db, self.index, self._pypi, replace(self.wishes, wishes=list(wishes), local=[]), self._lacking
        )

    def conda_specs(self, *, family: bool) -> list[str]:
        specs = [one.text for one in self.wishes.wishes if one.conda and one.name not in self._family]
        companions = [one for one in self.wishes.wishes if one.conda_name in self._family - {TORCH}]
        return [
            *specs,
            *(one.text if one.conda else f"{one.name} {one.versions}" for one in companions if family),
            *self._pip,
        ]

    def requirements(self) -> list[str]:
        local = [f"{'-e ' * one.editable}{one.path.as_uri()}{one.extras}" for one in self.wishes.local]
        return [*(one.text for one in self.wishes.wishes if not one.conda), *local]

    def pythons(self, candidate: Candidate) -> list[tuple[int, str]]:
        """The candidate's Python versions, each after the number of pins that lack a wheel for it, best first."""
        if candidate.is_wheel:
            release = self._db.releases.of(candidate.build.version)
            oldest = major_minor(release.oldest_python)[1] if release else 0
            minors = set(range(oldest, oldest + _PYTHONS_OF_A_RELEASE))
        else:
            minors = {
                int(found[1]) for one in candidate.packages if (found := re.search("py3([0-9]+)", one.build or ""))
            }
        pins = [one.text for one in self.wishes.wishes if one.conda and one.name == "python"]
        allowed = self.index.python_minors(tuple(pins)) & minors
        kept = major_minor(self.near.named("python")[0].version)[1] if self.near and candidate.is_near else None
        ordered = sorted(allowed, key=lambda minor: (minor != kept, -minor))
        return sorted(((self._count_lacking(f"3.{minor}"), f"3.{minor}") for minor in ordered), key=lambda one: one[0])

    def _count_lacking(self, python: str) -> int:
        pins = {
            one.name: one.text
            for one in self.wishes.wishes
            if not one.conda and one.is_pinned and one.conda_name not in self._family
        }
        key = (python, *pins.values())
        if key not in self._lacking:
            self._lacking[key] = len(self._pypi.without_wheels(python, pins))
        return self._lacking[key]

    def solve(
        self, candidate: Candidate, torch: Sequence[Package], constraints: Sequence[str], limits: Sequence[str]
    ) -> Solution:
        """`constraints` are conda's, and `limits` pip's."""
        virtual = virtual_packages(candidate.target, None if candidate.is_wheel else candidate.build.cuda)
        specs = self.conda_specs(family=not candidate.is_wheel) + ([] if candidate.is_wheel else [torch_spec(torch)])
        near = self.near if candidate.is_near else None
        if not candidate.is_wheel and not self.requirements():
            return self.index.solve(specs, constraints, virtual, near)
        problems: list[Unsolvable] = []
        attempts = 0
        for _, python in self.pythons(candidate):

            def solve_conda(more: Sequence[str], held: Sequence[str], python: str = python) -> Solution:
                return self.index.solve([*specs, *more, f"python {python}.*"], [*constraints, *held], virtual, near)

            try:
                if python in self._hopeless:
                    raise self._hopeless[python]
                first = solve_conda((), ())
                attempts += 1
                return self._reconcile(first, solve_conda, self._question(candidate, python, limits), candidate)
            except Unsolvable as problem:
                problems.append(problem)
            if attempts == _PYTHONS_TRIED:
                break
        problems.sort(key=lambda problem: not problem.report)
        raise problems[0] if problems else Unsolvable("it has no build for a Python that the request allows")

    def _question(self, candidate: Candidate, python: str, limits: Sequence[str]) -> UvRequest:
        question = UvRequest(python, tuple(self.requirements()), (*self.wishes.constraints, *limits))
        if not candidate.is_wheel:
            return question
        build = candidate.build
        release = self._db.releases.of(build.version)
        assert release is not None and build.cuda is not None
        typed = [_as_requirement(one) for one in self.wishes.wishes if one.conda and one.name in self._family]
        companions = [f"{name}{versions}" for name, versions in release.companions.items()]
        return replace(
            question,
            requirements=(*question.requirements, f"torch{release.torch}", "numpy", *typed),
            constraints=(*question.constraints, *companions),
            wheels_only=frozenset({"torch", *release.companions}),
            backend=None
            if candidate.on_pypi
            else build.cuda
            if build.cuda == CPU
            else f"cu{build.cuda.replace('.', '')}",
        )

    def _reconcile(
        self,
        solution: Solution,
        solve_conda: Callable[[Sequence[str], Sequence[str]], Solution],
        question: UvRequest,
        candidate: Candidate,
    ) -> Solution:
        """uv prefers conda's versions. Where it needs another, conda follows if it can, and else uv is held back."""
        given = len(question.constraints)
        more: list[str] = []
        held: dict[str, str] = {}
        for _ in range(_MOST_ROUNDS):
            shared = self._shared(solution)
            numbers = {name: package.version for name, package in shared.items()}
            python = next(one.package.version for one in solution.packages if one.package.name == "python")
            provided = {name: numbers[name] for name, package in shared.items() if package.name in self._family}
            try:
                lines, question = self._pypi.resolve(
                    replace(question, python=python, provided=provided, preferred=numbers)
                )
            except Unsolvable as problem:
                if len(question.constraints) == given and "torch" not in problem.report:
                    self._hopeless[python.rpartition(".")[0]] = problem
                raise
            picks = {
                name: line.partition("==")[2].split()[0] for name, line in lines.items() if "==" in line.split()[0]
            }
            if wrong := self._wrong_variant(candidate, picks):
                question = replace(question, constraints=(*question.constraints, wrong))
                continue
            wanted = [] if candidate.is_wheel else sorted(lines.keys() & self._family - shared.keys())
            differing = [
                name for name in sorted(picks.keys() & shared.keys()) if Version(picks[name]) != Version(numbers[name])
            ]
            if wanted:
                more += wanted
                solution = solve_conda(more, list(held.values()))
            elif differing:
                for name in differing:
                    conda_name = shared[name].name
                    held.pop(name, None)
                    try:
                        solution = solve_conda(more, [*held.values(), f"{conda_name} =={picks[name]}"])
                        held[name] = f"{conda_name} =={picks[name]}"
                    except Unsolvable:
                        limit = self._nearest(name, conda_name, picks[name], partial(solve_conda, more), held)
                        question = replace(
                            question, constraints=(*question.constraints, limit or f"{name}=={numbers[name]}")
                        )
            else:
                return replace(solution, pypi=self._files(question, lines, set(shared), candidate))
        raise _pypi_problem("its conda and PyPI packages do not settle on common versions")

    def _nearest(
        self, name: str, conda_name: str, pick: str, solve: Callable[[Sequence[str]], Solution], held: dict[str, str]
    ) -> str | None:
        try:
            lower = self._shared(solve([*held.values(), f"{conda_name} <{pick}"])).get(name)
        except Unsolvable:
            return None
        return f"{name}<={lower.version}" if lower else None

    def _wrong_variant(self, candidate: Candidate, picks: dict[str, str]) -> str | None:
        """A site's own index may hold another variant of the same release."""
        found = variant_of(Package("torch", picks["torch"])) if candidate.is_wheel and "torch" in picks else None
        if not candidate.is_wheel or found == candidate.build.cuda or (found is None and candidate.on_pypi):
            return None
        return f"torch!={picks['torch']}"

    def _files(
        self, question: UvRequest, lines: dict[str, str], shared: set[str], candidate: Candidate
    ) -> tuple[PypiPackage, ...]:
        known = self._db.translations
        if not candidate.is_wheel and (
            bound := [one for one in lines if among(one, known.cuda_wheels + known.need_official_torch)]
        ):
            raise _pypi_problem(f"{bound[0]} needs PyTorch's own wheel and its CUDA libraries")
        if replaced := [name for name in shared if " @ " in lines.get(name, "") and name not in question.provided]:
            raise _pypi_problem(f"{replaced[0]} would come both from conda and from its address")

        def files(found: dict[str, str]) -> list[PypiPackage]:
            return self._pypi.files(
                question, [line for name, line in found.items() if name not in shared and " @ file:" not in line]
            )

        packages = files(lines)
        # uv takes the newest release even if only an older one has a wheel for the target.
        for name in [one.name for one in packages if one.sha256 and not one.url.endswith(".whl")]:
            try:
                other, stricter = self._pypi.resolve(replace(question, wheels_only=question.wheels_only | {name}))
            except Unsolvable:
                continue
            if (
                all(other.get(key, line) == line for key, line in lines.items() if key != name)
                and not (other.keys() - lines.keys()) & shared
            ):
                lines, question = other, stricter
                packages = files(lines)
        return tuple(packages)

    def _shared(self, solution: Solution) -> dict[str, Package]:
        """conda's Python packages, under their names on PyPI."""
        shared = {}
        for locked in solution.packages:
            package = locked.package
            if any(re.match(r"python(?![\w-])", spec) for spec in locked.depends) and _is_pep440(package.version):
                shared[self._db.names.pypi_names.get(package.name, normalised(package.name))] = package
        return shared


def _as_requirement(wish: Wish) -> str:
    terms = [term for term in wish.versions.rpartition("|")[2].split(",") if term]
    return {TORCH: "torch"}.get(wish.name, wish.name) + ",".join(
        f"=={term}" if term[0].isdigit() else term for term in terms
    )


def _is_pep440(text: str) -> bool:
    try:
        return bool(Version(text))
    except InvalidVersion:
        return False


def _pypi_problem(text: str) -> Unsolvable:
    return Unsolvable(text, text)
