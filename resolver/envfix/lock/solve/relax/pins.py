"""Moves pins until they solve beside one torch and Python. The solvers' conflicts say which."""

import re
from dataclasses import dataclass, replace

from envfix.base.text import redact
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.choice import Choice
from envfix.lock.solve.avoid import solve_avoiding
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.pythons import is_ready
from envfix.lock.solve.reconcile import Reconciler
from envfix.lock.solve.relax.torch_and_python import TorchAndPython, meets
from envfix.lock.solve.requirements import Requirement, Requirements, python_series
from envfix.lock.solve.search import Attempts
from envfix.packages.names import CONDA_TORCH, plain_name
from envfix.packages.stack import PYPI, Stack
from envfix.packages.versions import Version, is_version, major_minor, version
from envfix.project import markers

_MOST_TRIES = 120
_TRIES_TO_COME_BACK = 5  # for each pin


@dataclass(frozen=True)
class MovedPin:
    pin: Requirement
    new_version: str
    reason: str
    to_pypi: bool = False
    is_for_torch: bool = False  # it conflicts with this torch, and perhaps not with another

    @property
    def outcome(self) -> str:
        return f"{self.new_version} from PyPI" if self.to_pypi else self.new_version


class Blocked(Exception):
    """No move helps. `lines` are the requirements that take part, if any do."""

    def __init__(self, problem: Unsolvable, lines: list[Requirement]) -> None:
        super().__init__(str(problem))
        self.lines = lines
        self.is_of_pypi = isinstance(problem, PypiUnsolvable)


@dataclass(eq=False)
class _Line:
    """One requirement or constraint, as it was written and as it is being tried."""

    original: Requirement
    now: Requirement
    is_constraint: bool = False
    reason: str = ""  # why it last had to move
    held_at: Requirement | None = None  # what it was before a conflict loosened it
    conflicts_with_torch: bool = False


class PinMover:
    """Loosens what conflicts until that solves. Then each pin comes back as far as it can."""

    def __init__(
        self,
        context: SolveContext,
        attempts: Attempts,
        requirements: Requirements,
        pair: TorchAndPython,
    ) -> None:
        self._context, self._attempts, self._requirements = context, attempts, requirements
        self._candidate, self._python = pair.candidate, pair.python
        self._lines = [_Line(each, each) for each in requirements.packages]
        self._lines += [_Line(each, each, True) for each in requirements.constraints_as_pins()]
        self._loosened: list[_Line] = []
        self._tries = 0

    def run(self, *, may_loosen: bool) -> tuple[Choice, list[MovedPin]]:
        """Without `may_loosen`, only the versions that are not to be had move."""
        self._context.conda_releases.read_ahead(
            line.now.name for line in self._lines if line.now.conda
        )
        for line in self._lines:
            if not line.now.has_hashes and not line.now.is_address:
                self._move_if_missing(line)
        choice = self._loosen_until_solved(_MOST_TRIES if may_loosen else 1)
        for line in self._loosened:
            choice = self._bring_back(line, choice)
        if self._context.conda_dates and self._tries > 1:
            self._context.pypi.forget_exceptions()
            self._context.conda_dates.forget_exceptions()
            choice = self._solved_or_none() or choice
        moves = (self._move_of(line, choice.solution.stack) for line in self._lines)
        return choice, [move for move in moves if move]

    def requirements(self) -> Requirements:
        """As they are being tried."""
        packages = [line.now for line in self._lines if not line.is_constraint]
        constraints = [line.now for line in self._lines if line.is_constraint]
        return replace(
            self._requirements,
            packages=(*packages, python_series(self._python)),
            pip_constraints=tuple(each.text for each in constraints if each.is_pinned),
        )

    def _move_if_missing(self, line: _Line) -> None:
        """The indexes show without a solve that a version is not to be had for this pair."""
        context, pin = self._context, line.now
        if pin.name in context.db.torch_family:
            if not meets(context, self._candidate, pin):
                line.now = pin.loosened()
        elif pin.conda and pin.name == "python":
            if not context.index.available("python", [pin.text, f"python {self._python}.*"]):
                line.now = pin.loosened()
        elif earlier := self._as_in_earlier_lock(pin):
            line.now, line.reason = earlier, "the earlier lock has that"
        elif pin.conda and self._brings_condas_torch(pin) and self._take_from_pypi(line):
            line.reason = "conda's build needs conda's torch"
        elif (pin.is_pinned or pin.conda) and not is_ready(context, pin, self._python):
            kind = "conda build" if pin.conda else "wheel"
            line.reason = f"it has no {kind} for Python {self._python}"
            self._move_to_nearest(line)

    def _as_in_earlier_lock(self, pin: Requirement) -> Requirement | None:
        context = self._context
        if not self._candidate.is_kept or not context.kept:
            return None
        if not pin.is_from_a_file and not context.kept.had_spec(pin.text):
            return None
        package = self._context.package_for(pin, Stack(context.kept.staying))
        if package is None or not context.kept.is_relaxed(context.request):
            return None
        if pin.conda and package.origin == PYPI:
            pin = pin.from_pypi(package.name)
            return pin if pin.allows(package.version) else pin.at(package.version)
        return None if pin.allows(package.version) else pin.at(package.version)

    def _brings_condas_torch(self, pin: Requirement) -> bool:
        return self._candidate.is_wheel and self._context.needs_condas_torch(pin)

    def _move_to_nearest(self, line: _Line) -> None:
        """A patch release of conda's is nearer than the same version from PyPI."""
        context, pin = self._context, line.now
        nearest = _nearest_version(context, pin, self._python)
        if pin.conda and not (nearest and _is_in_series(pin, nearest)):
            name = context.pypi_name(pin)
            is_exact = name and is_ready(context, pin.from_pypi(name), self._python)
            if (is_exact or not nearest) and self._take_from_pypi(line):
                return
        if nearest:
            line.now = pin.at(nearest)

    def _take_from_pypi(self, line: _Line) -> bool:
        """Only a project that the database knows to be the same there."""
        name = self._context.pypi_name(line.original)
        if not line.now.conda or not name or name in self._context.db.torch_family:
            return False
        if plain_name(line.now.name) in self._context.request.only_conda:
            return False
        if not self._context.pypi.releases.of(name):
            return False
        line.now, line.held_at = line.original.from_pypi(name), None
        if not is_ready(self._context, line.now, self._python):
            self._move_to_nearest(line)
        return True

    def _loosen_until_solved(self, most_tries: int) -> Choice:
        while True:
            try:
                return self._solve()
            except Unsolvable as problem:
                involved = self._involved(problem)
                if self._tries >= most_tries or not self._loosen_one(involved, problem):
                    lines = [line.original for line in involved] or self._quoted_in(str(problem))
                    raise Blocked(problem, lines) from None

    def _quoted_in(self, reason: str) -> list[Requirement]:
        """A line that uv cannot read, or that has no name, is known only by its address."""
        quoted = []
        for line in self._lines:
            address = re.search(r"://[^\s#]+", redact(line.original.text))
            if address and re.search(rf"{re.escape(address[0])}(?![\w/-])", reason):
                quoted.append(line.original)
        return quoted

    def _involved(self, problem: Unsolvable) -> list[_Line]:
        """In the solver's order, but Python and torch move last."""
        lines = [
            line
            for name in dict.fromkeys(map(plain_name, problem.names))
            for line in self._lines
            if name in (plain_name(line.now.name), self._context.pypi_name(line.now))
        ]
        lines = list(dict.fromkeys(lines))
        return sorted(lines, key=lambda line: line.now.conda_name in ("python", CONDA_TORCH))

    def _loosen_one(self, involved: list[_Line], problem: Unsolvable) -> bool:
        notice, reason = self._context.progress.notice, str(problem)
        for line in involved:
            if self._may_loosen(line.now):
                notice(f"  {line.now.text} conflicts, and is loosened: {reason}")
                line.held_at, line.now, line.reason = line.now, line.now.loosened(), reason
                line.conflicts_with_torch = "torch" in map(plain_name, problem.names)
                if line not in self._loosened:
                    self._loosened.append(line)
                return True
        for line in reversed(involved):
            if self._take_from_pypi(line):
                notice(f"  conda's {line.original.name} conflicts, so PyPI's is tried: {reason}")
                line.reason = reason
                return True
        return False

    def _may_loosen(self, pin: Requirement) -> bool:
        if pin.name == "python":  # its series is given, so only a patch release can move
            return not (pin.allows(f"{self._python}.0") and pin.allows(f"{self._python}.99"))
        return pin.is_pinned and not pin.has_hashes

    def _bring_back(self, line: _Line, choice: Choice) -> Choice:
        """Finds the nearest version that works by halving the distance."""
        pin, found = line.held_at, self._context.package_for(line.now, choice.solution.stack)
        if pin is None or found is None or pin.name == "python":
            return choice
        if pin.allows(found.version):
            line.now = pin
            return choice
        steps = []
        if line is not self._loosened[-1]:  # a later move may have made room for it
            steps.append(pin)
        if pin.name not in self._context.db.torch_family:
            numbers = _versions_towards(self._context, pin, self._python, found.version)
            steps += map(pin.at, numbers)
        best, low, high = line.now, 0, len(steps)
        for number in range(_TRIES_TO_COME_BACK + 2):
            if low >= high or self._tries >= _MOST_TRIES:
                break
            middle = low if number < 2 else (low + high) // 2  # most often, the nearest will do
            line.now = steps[middle]
            better = self._solved_or_none()
            self._context.progress.notice(f"  {line.now.text} {'works' if better else 'fails'}")
            if better:
                best, choice, high = line.now, better, middle
            else:
                low = middle + 1
        line.now = best
        return choice

    def _solved_or_none(self) -> Choice | None:
        try:
            return self._solve()
        except Unsolvable:
            return None

    def _solve(self) -> Choice:
        context = self._context
        self._tries += 1

        def solve(requirements: Requirements) -> Choice:
            reconciler = Reconciler(context, requirements, may_compile=False)
            return solve_avoiding(
                reconciler, self._candidate, context.constraints, context.request.allow
            )

        return self._attempts.solve(self.requirements(), solve)

    def _move_of(self, line: _Line, stack: Stack) -> MovedPin | None:
        pin, package = line.original, self._context.package_for(line.now, stack)
        if package is None or line.now == pin:
            return None
        if not markers.holds(pin.marker, self._python, self._context.target.platform):
            return None
        is_family = pin.name in self._context.db.torch_family
        to_pypi = pin.conda and package.origin == PYPI and not is_family
        if not to_pypi and pin.allows(package.version.partition("+")[0]):
            return None
        return MovedPin(pin, package.version, line.reason, to_pypi, line.conflicts_with_torch)


def _usable_versions(context: SolveContext, pin: Requirement, python: str) -> list[str]:
    """Of the pin's package, whatever the pin says. The lowest comes first."""
    if pin.conda:
        numbers = [each.version for each in context.conda_releases.for_python(pin.name, python)]
        return [each for each in numbers if is_version(each) and not re.search("rc|dev", each)]
    known = context.pypi.releases
    return [
        str(release.version)
        for release in known.of(pin.name)
        if release.is_regular and not release.version.local and not release.version.epoch
        if known.ready_files(pin.name, release, python)
    ]


def _nearest_version(context: SolveContext, pin: Requirement, python: str) -> str | None:
    """Within the pin's series if possible. Otherwise a later one, which is likelier to serve."""
    below, above = _around(context, pin, python)
    neighbours = [*above[:1], *below[:1]]
    in_series = [each for each in neighbours if _is_in_series(pin, each)]
    return next(iter(in_series or neighbours), None)


def _versions_towards(context: SolveContext, pin: Requirement, python: str, far: str) -> list[str]:
    """Those between the pin and `far`, the nearest to the pin first."""
    if not is_version(far):
        return []
    below, above = _around(context, pin, python)
    if version(far) >= _number_in(pin):
        return [each for each in above if version(each) < version(far)]
    return [each for each in below if version(each) > version(far)]


def _is_in_series(pin: Requirement, number: str) -> bool:
    return major_minor(number) == (*_number_in(pin), 0)[:2]


def _around(context: SolveContext, pin: Requirement, python: str) -> tuple[list[str], list[str]]:
    """The usable versions below and above the pin, each with the nearest first."""
    outside = [each for each in _usable_versions(context, pin, python) if not pin.allows(each)]
    below = [each for each in outside if version(each) < _number_in(pin)]
    return below[::-1], [each for each in outside if each not in below]


def _number_in(pin: Requirement) -> Version:
    found = re.search(r"[0-9][\w.]*", pin.versions or str(pin.specifiers))
    return version(found[0]) if found else (0,)
