"""Sees to it that keeping an earlier lock does not hold back a package that the user named.

Told to keep what it can, a solver will take transformers back by years to spare one of its
dependencies. So a named package that has fallen, or is new and not the newest, is compared with a
solve that keeps nothing. The higher version then becomes its floor.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from envfix.base.errors import Unavailable, Unfit
from envfix.base.progress import QUIET
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import NeedsTorch
from envfix.lock.solve.answer import Answer, find_answer
from envfix.lock.solve.avoid import solve_avoiding
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.reconcile import Reconciler
from envfix.lock.solve.requirements import REPAIR, Requirement, Requirements, python_series
from envfix.lock.solve.search import Attempts
from envfix.packages.names import plain_name
from envfix.packages.stack import Stack
from envfix.packages.versions import is_version, major_minor, series_of, version

_Versions = dict[Requirement, str]


class NamedPackages:
    """Those of one request. `earlier` is the stack of the lock that is being replaced."""

    def __init__(self, context: SolveContext, requirements: Requirements, earlier: Stack) -> None:
        self._context = replace(context, progress=QUIET)
        self._afresh = replace(self._context, kept=None)
        self._requirements, self._earlier = requirements, earlier
        self._named = [
            each
            for each in requirements.packages
            if each.name != "python" and each.where != REPAIR and not each.is_address
        ]

    def brought_forward(self, answer: Answer) -> Answer:
        """Other packages move first. torch and Python move only if that is not enough."""
        if any(not self._is_of_torch(package) for package, _, _ in self._behind(answer)):
            same_python = _with_its_python(answer)
            with contextlib.suppress(Unsolvable):
                beside = self._solve(self._afresh, same_python, {})
                floors = self._floors(beside, of_torch=False)
                raised = self._raised(same_python, beside, floors)
                answer = replace(answer, choice=raised.choice)
        if self._context.is_repairing:
            return answer
        if any(self._is_grave(*each) for each in self._behind(answer)):
            with contextlib.suppress(Unfit, Unavailable):
                attempts = Attempts(self._afresh)
                fresh = find_answer(self._afresh, attempts, self._requirements, explain=False)
                answer = self._raised(answer, fresh, self._floors(fresh, of_torch=True))
        return answer

    def downgrades(self, answer: Answer) -> list[str]:
        """A line for each that has lost a major version, though the request did not ask for it."""
        lines, limited = [], {repair.name for repair in self._context.request.repairs}
        for package in self._named:
            old, new = self._kept_version(package), self._version_in(answer, package)
            if not (old and new) or _major(new) >= _major(old) or package.name in limited:
                continue
            if self._is_of_torch(package) and version(old)[0] == 0:
                continue  # it only follows torch
            reason = self._why_not(package, old, answer)
            lines.append(f"Downgraded: {package.name} {old} becomes {new}. {reason}".strip())
        return lines

    def _behind(self, answer: Answer) -> Iterator[tuple[Requirement, str, str]]:
        """Each with its version, and the higher one that the user would expect."""
        for package in self._named:
            number = None if package.names_a_release else self._version_in(answer, package)
            expected = number and (self._kept_version(package) or self._newest(package))
            if number and expected and version(number) < version(expected):
                yield package, number, expected

    def _is_grave(self, package: Requirement, number: str, expected: str) -> bool:
        """Whether it is worth another torch or Python. For a new package, a small lag is not."""
        is_tied = among(package.name, self._context.db.translations.need_official_torch)
        has_fallen = self._kept_version(package) is not None
        return has_fallen or is_tied or version(number)[0] < version(expected)[0]

    def _floors(self, reference: Answer, *, of_torch: bool) -> _Versions:
        """Each package is to be as high as before, or else as in `reference`."""
        floors = {}
        for package in self._named:
            number = self._version_in(reference, package)
            if number and package.allows(number) and (of_torch or not self._is_of_torch(package)):
                floors[package] = min(number, self._kept_version(package) or number, key=version)
        return floors

    def _raised(self, answer: Answer, reference: Answer, floors: _Versions) -> Answer:
        """Keeps what it can beside the torch of `answer`, or else beside that of `reference`."""
        if self._meets(answer, floors):
            return answer
        # Where the reference has decided, its search need not be made again.
        limits = {
            package: f">={floor}" if floor == self._kept_version(package) else f"=={floor}"
            for package, floor in floors.items()
        }
        accepted = self._warnings(answer) | self._warnings(reference)
        for start in (answer, reference):
            with contextlib.suppress(Unsolvable):
                raised = self._solve(self._context, start, limits)
                if self._warnings(raised) <= accepted and self._meets(raised, floors):
                    avoided = (*reference.choice.avoided, *raised.choice.avoided)
                    return replace(raised, choice=replace(raised.choice, avoided=avoided))
        return reference

    def _warnings(self, answer: Answer) -> set[str]:
        candidate, stack = answer.choice.candidate, answer.choice.solution.stack
        found = candidate.target.assess(self._context.db, stack, candidate.build)
        return {match.advisory.id for match in found.matches if match.is_warned_of}

    def _meets(self, answer: Answer, floors: _Versions) -> bool:
        return all(
            version(self._version_in(answer, package) or floor) >= version(floor)
            for package, floor in floors.items()
        )

    def _solve(self, context: SolveContext, start: Answer, limits: _Versions) -> Answer:
        """The requirements of `start` again, beside its torch."""
        constraints, left_out = context.constraints, context.pypi.left_out
        for package, versions in limits.items():
            if package.conda:
                constraints = constraints.adding(conda=[f"{package.name} {versions}"])
            name = plain_name(package.name) if self._is_of_torch(package) else None
            if name := name or context.pypi_name(package):  # either side may supply it
                constraints = context.limited(constraints, name, versions)
        packages = (each for each in start.requirements.packages if each.name not in left_out)
        reconciler = Reconciler(context, start.requirements.with_packages(packages))
        candidate, rejections = start.choice.candidate, start.choice.rejections
        try:
            choice = solve_avoiding(reconciler, candidate, constraints, context.request.allow)
        except NeedsTorch as needy:
            raise Unsolvable(f"{needy.name} imports torch to build") from None
        return replace(start, choice=replace(choice, rejections=rejections))

    def _why_not(self, package: Requirement, old: str, answer: Answer) -> str:
        choice = answer.choice
        if self._is_of_torch(package):
            return f"Passed over {choice.rejections[0]}." if choice.rejections else ""
        for advisory in map(self._context.db.advisories.__getitem__, reversed(choice.avoided)):
            if any(plain_name(package.name) in each.packages for each in advisory.when):
                return f"The lock has {choice.candidate}. {advisory.summary} [{advisory.id}]"
        as_asked = answer.requirements.with_packages(
            package if each.name == package.name else each for each in answer.requirements.packages
        )
        start = _with_its_python(replace(answer, requirements=as_asked))
        try:
            self._solve(self._afresh, start, {package: f">={'.'.join(map(str, _major(old)))}"})
        except Unsolvable as problem:
            return f"No later one solves beside {choice.candidate}: {problem}"
        return "A later one would take another package that you named back."

    def _kept_version(self, package: Requirement) -> str | None:
        """None if it is new, or if the request now rules that version out."""
        number = self._number_in(self._earlier, package)
        return number if number and package.allows(number) else None

    def _newest(self, package: Requirement) -> str | None:
        """The highest version that the request and its date allow. torch's family has its own."""
        context = self._context
        if self._is_of_torch(package):
            return None
        if package.conda:
            days = {each.version: each.built for each in context.conda_releases.of(package.name)}
        else:
            releases = context.pypi.releases.of(package.name)
            days = {each.version.public: each.uploaded for each in releases if each.is_regular}
        for number, day in reversed(days.items()):
            is_in_time = not (context.as_of and day and day > context.as_of)
            if is_in_time and is_version(number) and package.allows(number):
                return number
        return None

    def _version_in(self, answer: Answer, package: Requirement) -> str | None:
        return self._number_in(answer.choice.solution.stack, package)

    def _number_in(self, stack: Stack, package: Requirement) -> str | None:
        found = self._context.package_for(package, stack)
        return found.version.partition("+")[0] if found and is_version(found.version) else None

    def _is_of_torch(self, package: Requirement) -> bool:
        return package.name in self._context.db.torch_family


def _with_its_python(answer: Answer) -> Answer:
    """With a requirement that holds its series of Python."""
    pythons = answer.choice.solution.stack.named("python")
    held = [python_series(series_of(each.version)) for each in pythons]
    requirements = answer.requirements.with_packages([*answer.requirements.packages, *held])
    return replace(answer, requirements=requirements)


def _major(number: str) -> tuple[int, ...]:
    """Before 1.0, the second number is the one that breaks things."""
    major, minor = major_minor(number)
    return (major,) if major else (0, minor)
