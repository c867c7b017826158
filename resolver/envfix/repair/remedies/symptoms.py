"""The troubles that versions do not show: those of the files, and those behind failed imports."""

from collections.abc import Iterator, Mapping

from envfix.burnin.requirements.importing import ImportFailure
from envfix.burnin.requirements.judging import missing_module
from envfix.check.conflicts import Conflict
from envfix.knowledge.imports import known
from envfix.knowledge.observations import observed
from envfix.packages.names import name_in
from envfix.packages.stack import PYPI, Package
from envfix.repair.case import Case
from envfix.repair.model import Demand, Problem, Remedy


def of_files(case: Case) -> Iterator[Problem]:
    examination = case.examination
    for damaged, files in examination.damaged.items():
        yield _damaged(case, damaged, files)
    for package, finding in examination.unlinkable.items():
        if finding.severity != "error":
            continue
        ways = [Remedy((Demand("reinstall", package.name, package.is_conda),))]
        if package.name in case.db.torch_family:
            ways = list(_companion_again(case, package.name))
        yield Problem(finding, tuple(ways), ends_with=(package.name, "torch"))


def _companion_again(case: Case, name: str) -> Iterator[Remedy]:
    torch = case.torch_in(case.survey.stack)
    release = case.db.releases.of(torch.version) if torch else None
    versions = str(release.companions.get(name, "")) if release else ""
    if torch and torch.origin != PYPI:
        yield Remedy((Demand("remove", name, False), Demand("reinstall", name, True, versions)))
    yield Remedy((Demand("reinstall", name, False, versions),))


def of_imports(case: Case, failures: Mapping[str, ImportFailure]) -> Iterator[Problem]:
    """Many sound environments have conflicts. Only those below a package that fails are mended."""
    below = case.dependencies.below(*failures)
    if not below:
        return
    conflicts = [each for each in case.dependencies.conflicts() if each.asker.name in below]
    # A package of the wrong version goes first. What it lacks may not be needed after that.
    conflicts.sort(key=lambda each: each.installed is None)
    for conflict in conflicts:
        finding = observed("requirements-conflict", [str(conflict)])
        if conflict.name not in case.db.torch_family:
            yield Problem(finding, tuple(_settling(case, conflict)), (conflict.asker.name,))
        elif conflict.asker.name not in case.db.torch_family:
            yield Problem(
                finding, (_other_release(conflict),), (conflict.asker.name, conflict.name)
            )
    for name, failure in failures.items():
        spec = known().undeclared.get(missing_module(failure) or "")
        if spec and name_in(spec) not in [each.name for each in conflicts]:
            finding = observed("requirement-incomplete", [f"{name}: {failure.summary}"])
            supplier = name_in(spec)
            yield Problem(finding, (Remedy((case.moving(supplier, spec.removeprefix(supplier)),)),))


def _damaged(case: Case, package: Package, files: list[str]) -> Problem:
    finding = observed("files-missing", [f"{package} lacks {files[0]}"])
    step = Demand("reinstall", package.name, package.origin != PYPI, f"=={package.version}")
    return Problem(finding, (Remedy((step,)),), ends_with=(case.pypi_name(package),))


def _settling(case: Case, conflict: Conflict) -> Iterator[Remedy]:
    yield Remedy((case.moving(conflict.name, str(conflict.requirement.specifier)),))
    if conflict.installed:
        yield _other_release(conflict)


def _other_release(conflict: Conflict) -> Remedy:
    asker = conflict.asker
    return Remedy((Demand("move", asker.name, asker.is_conda, f"!={asker.version}"),))
