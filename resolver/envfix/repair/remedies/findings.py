"""The errors that other versions can clear, each with its remedies."""

import re
from collections.abc import Callable, Collection, Iterator

from envfix.burnin.requirements.blame import ASKS_FOR_A_VERSION, names_a_module
from envfix.burnin.requirements.importing import ImportFailure
from envfix.check.assess import Assessment
from envfix.check.candidates import last_patch, nearest_torches, official_wheels
from envfix.check.extension_fit import torch_misfits
from envfix.check.fit import build_in
from envfix.check.remedies import ways_out
from envfix.knowledge.actions import CondaInstall, PipInstall, PipUninstall
from envfix.knowledge.conditions import Match
from envfix.knowledge.finding import Finding, errors_among
from envfix.packages.demand import Demand, manager_of
from envfix.packages.names import CONDA_TORCH, TORCH_NAMES, name_in
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import major_minor
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.model import Problem, Remedy
from envfix.repair.remedies.damage import same_again
from envfix.repair.remedies.symptoms import companions_again

_MOST_TORCHES = 12
_EXTENSION = "extension-for-other-torch"


def first_problem(examined: ExaminedPrefix, stack: Stack, shown: Collection[str]) -> Problem | None:
    """`shown` are the advisories that a failed import has given evidence for."""
    return next(_Problems(examined, stack, shown).all(), None)


class _Problems:
    def __init__(self, examined: ExaminedPrefix, stack: Stack, shown: Collection[str]) -> None:
        self._examined, self._stack, self._shown = examined, stack, shown

    def all(self) -> Iterator[Problem]:
        """What decides on torch goes first, since the rest follows torch."""
        assessment = self._examined.assess(self._stack)
        errors = {finding.id: finding for finding in errors_among(assessment.findings)}
        if finding := errors.get("pip-torch-over-conda"):
            yield Problem.of(finding, self._one_torch())
        for finding in errors_among(assessment.misfits):
            yield Problem.of(finding, _other_torches(self._examined, self._stack, lambda _: True))
        for match in self._bugs(assessment):
            yield Problem.of(match.finding(), self._out_of(match))
        if finding := errors.get("torchvision-mismatch"):
            yield Problem.of(finding, (*self._companions(finding), *self._torches_without(finding)))
        if finding := errors.get("cuda-wheels-mixed"):
            yield Problem.of(finding, _as_its_actions_say(finding))
        if finding := errors.get(_EXTENSION):
            yield Problem.of(finding, (*self._extensions(), *self._torches_without(finding)))

    def _bugs(self, assessment: Assessment) -> list[Match]:
        return [
            match
            for match in assessment.matches
            if match.rules_out or (match.advisory.id in self._shown and match.condition.packages)
        ]

    def _one_torch(self) -> Iterator[Remedy]:
        pips, condas, *_ = self._examined.db.packages_of(self._stack, "torch")
        yield _back_to_condas(pips, condas)
        of_conda = self._stack.named(condas.name, "libtorch", "pytorch-cpu", "pytorch-gpu")
        removals = (Demand("remove", each.name, manager="conda") for each in of_conda)
        yield Remedy((*removals, Demand("reinstall", "torch", f"=={pips.version}", "pypi")))

    def _out_of(self, match: Match) -> Iterator[Remedy]:
        """Another Python needs another environment, so that is no way here."""
        for name in match.condition.packages:
            if name not in ("torch", "python"):
                yield from self._away_from(match, name)
        if "torch" in match.condition.packages:

            def clears(stack: Stack) -> bool:
                others = self._examined.assess(stack).matches
                return all(other.advisory is not match.advisory for other in others)

            yield from _other_torches(self._examined, self._stack, clears)

    def _away_from(self, match: Match, name: str) -> Iterator[Remedy]:
        db, affected = self._examined.db, match.condition.packages[name]
        package, *below = db.packages_of(self._stack, name)
        for other in below:
            if package.origin == PYPI and other.build and other.version not in affected.version:
                yield _back_to_condas(package, other)
        for versions in ways_out(db, self._stack, match, name):
            yield Remedy((Demand("add", package.name, versions, manager_of(package)),))

    def _companions(self, finding: Finding) -> Iterator[Remedy]:
        installs = (each for each in finding.actions if isinstance(each, PipInstall | CondaInstall))
        names = sorted({name_in(spec) for action in installs for spec in action.specs})
        if names := [name for name in names if name in self._examined.db.releases.companions()]:
            yield from companions_again(self._examined, self._stack, names)

    def _extensions(self) -> Iterator[Remedy]:
        examined = self._examined
        if build := build_in(examined.db, self._stack, examined.target.platform):
            misfits = torch_misfits(examined.db, self._stack, build)
            yield Remedy(
                tuple(Demand("reinstall", each.package.name, manager="pypi") for each in misfits)
            )

    def _torches_without(self, finding: Finding) -> list[Remedy]:
        def clears(stack: Stack) -> bool:
            errors = errors_among(self._examined.assess(stack).findings)
            return all(other.id != finding.id for other in errors)

        return _other_torches(self._examined, self._stack, clears)


def with_newer_torch(
    examined: ExaminedPrefix, failure: ImportFailure, remedies: tuple[Remedy, ...]
) -> tuple[Remedy, ...]:
    """If a library asks more of torch than it has, the next torch goes before a large step back."""
    stack, error = examined.survey.stack, failure.root
    torch = examined.torch_in(stack)
    if torch is None or error is None or any(x.has_worked and not x.is_large for x in remedies):
        return remedies
    owners = {module.partition(".")[0] for module in error.modules} - {"__main__", "torch"}
    demands = ASKS_FOR_A_VERSION.finditer(error.message.lower())
    asked = next((each["version"] for each in demands if each["name"] in TORCH_NAMES), None)
    lacks = (names_a_module(error) or "").partition(".")[0] == "torch"
    if not owners or not (asked or lacks):
        return remedies
    major, minor = major_minor(torch.version)
    floor = max(major_minor(asked or "0.0"), (major, minor + 1))

    def is_newer(other: Stack) -> bool:
        found = examined.torch_in(other)
        return found is not None and major_minor(found.version) >= floor

    newer = _other_torches(examined, stack, is_newer)[:1]
    # Without a trial that has worked, torch may as well be too new.
    is_too_old = asked or any(each.has_worked for each in remedies)
    first = [] if is_too_old else [each for each in remedies if not each.is_large]
    return (*first, *newer, *(each for each in remedies if each not in first))


def _other_torches(
    examined: ExaminedPrefix, stack: Stack, clears: Callable[[Stack], bool]
) -> list[Remedy]:
    """The nearest first, from the same source, and only those with which `clears` holds."""
    torch, build, python = (
        examined.torch_in(stack),
        examined.examination.build,
        examined.survey.python,
    )
    if torch is None or build is None or python is None:
        return []
    if torch.origin == PYPI:
        available = official_wheels(examined.db, python)
    else:
        major, minor = major_minor(python)
        available = [
            each
            for each in examined.index.available(CONDA_TORCH)
            if re.search(rf"py{major}\.?{minor}", each.package.build or "")
        ]
    rest = [each for each in stack.packages if each not in examined.db.packages_of(stack, "torch")]
    available = [each for each in available if clears(Stack((last_patch(each.package), *rest)))]
    found = nearest_torches(examined.db, build, available, examined.target)
    # PyTorch's own index may be out of reach, and PyPI's variants far away.
    chosen = [*found[:_MOST_TORCHES], *(each for each in found[_MOST_TORCHES:] if each.on_pypi)]
    return [Remedy(torch=candidate) for candidate in chosen]


def _back_to_condas(pips: Package, condas: Package) -> Remedy:
    """pip removed conda's files when it installed its own."""
    return Remedy((Demand("remove", pips.name, manager="pypi"), same_again(condas)))


def _as_its_actions_say(finding: Finding) -> Iterator[Remedy]:
    demands = []
    for action in finding.actions:
        if isinstance(action, PipUninstall):
            demands += [Demand("remove", name, manager="pypi") for name in action.specs]
        elif isinstance(action, PipInstall):
            for spec in action.specs:
                name = name_in(spec)
                demands.append(Demand("reinstall", name, spec.removeprefix(name), "pypi"))
    if demands:
        yield Remedy(tuple(demands))
