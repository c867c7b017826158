"""The problems that versions alone do not show: those of files, and those behind failed imports."""

from collections.abc import Collection, Iterator, Mapping

from envfix.burnin.requirements.importing import ImportFailure
from envfix.burnin.requirements.judging import supplier_of
from envfix.check.conflicts import Conflict
from envfix.packages.demand import Demand, Manager
from envfix.packages.names import name_in
from envfix.packages.stack import PYPI, Stack
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.model import Problem, Remedy
from envfix.repair.remedies.damage import same_again


def of_files(examined: ExaminedPrefix) -> Iterator[Problem]:
    for damaged, files in examined.examination.damaged.items():
        remedies = (Remedy((same_again(damaged),)),)
        description = f"files-missing ({damaged} lacks {files[0]})"
        yield Problem("metadata", description, remedies, ends_with=(examined.pypi_name(damaged),))
    for package, finding in examined.examination.unlinkable.items():
        if finding.severity != "error":
            continue
        manager: Manager = "conda" if package.is_conda else "pypi"
        again = [Remedy((Demand("reinstall", package.name, manager=manager),))]
        if package.name in examined.db.torch_family:
            again = list(companions_again(examined, examined.survey.stack, [package.name]))
        yield Problem.of(finding, again, ends_with=(package.name, "torch"))


def companions_again(
    examined: ExaminedPrefix, stack: Stack, names: Collection[str]
) -> Iterator[Remedy]:
    """Those that go with the torch of `stack`: from conda if that is conda's, or else from PyPI."""
    torch = examined.torch_in(stack)
    release = examined.db.releases.of(torch.version) if torch else None
    wanted = {name: str(release.companions.get(name, "")) if release else "" for name in names}
    if torch and torch.origin != PYPI:
        removals = [Demand("remove", name, manager="pypi") for name in wanted]
        yield Remedy((*removals, *(Demand("reinstall", *each, "conda") for each in wanted.items())))
    yield Remedy(tuple(Demand("reinstall", *each, "pypi") for each in wanted.items()))


def of_imports(
    examined: ExaminedPrefix, failures: Mapping[str, ImportFailure]
) -> Iterator[Problem]:
    """Many sound environments have conflicts. Only those below a package that fails are mended."""
    below = examined.dependencies.below(*failures)
    if not below:
        return
    conflicts = [each for each in examined.dependencies.conflicts() if each.asker.name in below]
    # A package of the wrong version goes first. What it lacks may not be needed after that.
    conflicts.sort(key=lambda each: each.installed is None)
    for conflict in conflicts:
        asker = conflict.asker.name
        if conflict.name not in examined.db.torch_family:
            remedies = tuple(_settling(examined, conflict))
            yield Problem("metadata", str(conflict), remedies, ends_with=(asker,))
        elif asker not in examined.db.torch_family:
            remedies = (_other_release(conflict),)
            yield Problem("metadata", str(conflict), remedies, ends_with=(asker, conflict.name))
    for name, failure in failures.items():
        spec = supplier_of(examined.db, failure)
        if spec and (supplier := name_in(spec)) not in [each.name for each in conflicts]:
            remedy = Remedy((examined.moving(supplier, spec.removeprefix(supplier)),))
            yield Problem("metadata", f"{name} needs {supplier}", (remedy,))


def _settling(examined: ExaminedPrefix, conflict: Conflict) -> Iterator[Remedy]:
    yield Remedy((examined.moving(conflict.name, str(conflict.requirement.specifier)),))
    if conflict.installed:
        yield _other_release(conflict)


def _other_release(conflict: Conflict) -> Remedy:
    asker = conflict.asker
    manager: Manager = "conda" if asker.is_conda else "pypi"
    return Remedy((Demand("add", asker.name, f"!={asker.version}", manager),))
