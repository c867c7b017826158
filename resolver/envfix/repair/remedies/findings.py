"""The errors that other versions can clear, each with its ways out."""

from collections.abc import Collection, Iterator

from envfix.check.assess import Assessment
from envfix.check.extension_fit import torch_misfits
from envfix.check.fit import build_in
from envfix.knowledge.actions import CondaInstall, PipInstall, PipUninstall
from envfix.knowledge.advisory import PackageRange
from envfix.knowledge.conditions import Match
from envfix.knowledge.finding import Finding, errors_among
from envfix.packages.names import name_in
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import Range
from envfix.repair.case import Case
from envfix.repair.model import Demand, Problem, Remedy
from envfix.repair.remedies.torches import other_torches

_OPPOSITES = {"<": ">=", "<=": ">", ">=": "<", ">": "<=", "==": "!="}
_EXTENSION = "extension-for-other-torch"


def first_trouble(case: Case, stack: Stack, shown: Collection[str]) -> Problem | None:
    """`shown` are the advisories that a failed import has given evidence for."""
    return next(_Troubles(case, stack, shown).all(), None)


class _Troubles:
    def __init__(self, case: Case, stack: Stack, shown: Collection[str]) -> None:
        self._case, self._stack, self._shown = case, stack, shown

    def all(self) -> Iterator[Problem]:
        """What decides on torch goes first, since the rest follows torch."""
        assessment = self._case.assess(self._stack)
        errors = {finding.id: finding for finding in errors_among(assessment.findings)}
        if finding := errors.get("pip-torch-over-conda"):
            yield Problem(finding, tuple(self._one_torch()))
        for finding in errors_among(assessment.misfits):
            yield Problem(finding, tuple(other_torches(self._case, self._stack, lambda _: True)))
        for match in self._bugs(assessment):
            yield Problem(match.finding(), tuple(self._out_of(match)))
        if finding := errors.get("torchvision-mismatch"):
            yield Problem(finding, (*self._companions(finding), *self._torches_without(finding)))
        if finding := errors.get("cuda-wheels-mixed"):
            yield Problem(finding, tuple(_as_its_actions_say(finding)))
        if finding := errors.get(_EXTENSION):
            yield Problem(finding, (*self._extensions(), *self._torches_without(finding)))

    def _bugs(self, assessment: Assessment) -> list[Match]:
        return [
            match
            for match in assessment.matches
            if match.rules_out or (match.advisory.id in self._shown and match.condition.packages)
        ]

    def _one_torch(self) -> Iterator[Remedy]:
        pips, condas, *_ = self._case.db.packages_of(self._stack, "torch")
        yield back_to_condas(pips, condas)
        of_conda = self._stack.named(condas.name, "libtorch", "pytorch-cpu", "pytorch-gpu")
        removals = (Demand("remove", each.name, is_conda=True) for each in of_conda)
        yield Remedy((*removals, Demand("reinstall", "torch", False, f"=={pips.version}")))

    def _out_of(self, match: Match) -> Iterator[Remedy]:
        """Another Python needs another environment, so that is no way here."""
        for name, affected in match.condition.packages.items():
            if name not in ("torch", "python"):
                yield from self._away_from(self._case.db.packages_of(self._stack, name), affected)
        if "torch" in match.condition.packages:

            def clears(stack: Stack) -> bool:
                others = self._case.assess(stack).matches
                return all(other.advisory is not match.advisory for other in others)

            yield from other_torches(self._case, self._stack, clears)

    def _away_from(self, packages: list[Package], affected: PackageRange) -> Iterator[Remedy]:
        package, *below = packages
        for other in below:
            if package.origin == PYPI and other.build and other.version not in affected.version:
                yield back_to_condas(package, other)
        terms = next(t for t in affected.version.alternatives if package.version in Range((t,)))
        for operator, bound in sorted(terms):  # `<` sorts first, so a later release is tried first
            if operator in _OPPOSITES:
                versions = _OPPOSITES[operator] + bound
                yield Remedy((Demand("move", package.name, package.origin != PYPI, versions),))

    def _companions(self, finding: Finding) -> Iterator[Remedy]:
        case = self._case
        torch = case.torch_in(self._stack)
        release = case.db.releases.of(torch.version) if torch else None
        if torch is None or release is None:
            return
        installs = (each for each in finding.actions if isinstance(each, PipInstall | CondaInstall))
        names = {name_in(spec) for action in installs for spec in action.specs}
        wanted = {name: str(each) for name, each in release.companions.items() if name in names}
        pips = [each.name for each in self._stack.named(*wanted) if each.origin == PYPI]
        if wanted and torch.origin != PYPI:
            removals = (Demand("remove", name, is_conda=False) for name in pips)
            yield Remedy(
                (*removals, *(Demand("reinstall", name, True, wanted[name]) for name in wanted))
            )
        if wanted:
            yield Remedy(tuple(Demand("reinstall", name, False, wanted[name]) for name in wanted))

    def _extensions(self) -> Iterator[Remedy]:
        case = self._case
        if build := build_in(case.db, self._stack, case.target.platform):
            misfits = torch_misfits(case.db, self._stack, build)
            yield Remedy(tuple(Demand("reinstall", each.package.name, False) for each in misfits))

    def _torches_without(self, finding: Finding) -> list[Remedy]:
        def clears(stack: Stack) -> bool:
            errors = errors_among(self._case.assess(stack).findings)
            return all(other.id != finding.id for other in errors)

        return other_torches(self._case, self._stack, clears)


def back_to_condas(pips: Package, condas: Package) -> Remedy:
    """pip removed conda's files when it installed its own."""
    restore = Demand("reinstall", condas.name, True, f"=={condas.version}")
    return Remedy((Demand("remove", pips.name, is_conda=False), restore))


def _as_its_actions_say(finding: Finding) -> Iterator[Remedy]:
    steps = []
    for action in finding.actions:
        if isinstance(action, PipUninstall):
            steps += [Demand("remove", name, is_conda=False) for name in action.specs]
        elif isinstance(action, PipInstall):
            for spec in action.specs:
                name = name_in(spec)
                steps.append(Demand("reinstall", name, False, spec.removeprefix(name)))
    if steps:
        yield Remedy(tuple(steps))
