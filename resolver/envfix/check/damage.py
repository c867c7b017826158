"""Code that a package's record lists, and that is missing or has lost its end."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envfix.base.text import plural, shortened
from envfix.environment.file_state import is_truncated
from envfix.environment.package import InstalledPackage, stays_inside
from envfix.environment.reader import Environment, FileReport
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among
from envfix.knowledge.observations import observed
from envfix.packages.names import pypi_name
from envfix.packages.stack import Package

_CODE = (".py", ".so", "/torch_shm_manager")
# What the error of a missing or truncated file is taken for, and what else it may look like.
_MISTAKEN_FOR = ("missing-package", "library-mismatch")
_MAY_LOOK_LIKE = (*_MISTAKEN_FOR, "user-code", "unknown")


def damaged_packages(
    db: Database, environment: Environment, among: Sequence[InstalledPackage] | None = None
) -> dict[Package, FileReport]:
    """The packages that have lost code. No file is hashed, and one that was edited is not lost."""
    found = {}
    for package in environment.packages if among is None else among:
        # Images are often rid of pip and its kin, and no job needs them.
        is_wanted = package.name not in db.ecosystem.python_tools
        if is_wanted and not _was_removed_by_pip(db, environment, package):
            report = _lost_code(db, package)
            if report.lost:
                found[package.package] = report
    return found


def damage_finding(damaged: dict[Package, FileReport]) -> Finding:
    evidence = []
    for package, report in damaged.items():
        if files := report.missing:
            evidence.append(
                f"{package} lacks {plural(len(files), 'file')}, such as {_short(files[0])}"
            )
        if files := report.truncated:
            evidence.append(
                f"{package} has {plural(len(files), 'truncated file')}, such as {_short(files[0])}"
            )
    return observed("files-missing", shortened(evidence))


def with_damage(
    db: Database, environment: Environment, findings: Sequence[Finding]
) -> tuple[Finding, ...]:
    """Puts lost files in front of the findings of a failed run, if they may explain it."""
    if not any(each.cause in _MAY_LOOK_LIKE for each in errors_among(findings)):
        return tuple(findings)
    if not (damaged := damaged_packages(db, environment)):
        return tuple(findings)
    finding = damage_finding(damaged)
    mistaken = [each for each in errors_among(findings) if each.cause in _MISTAKEN_FOR]
    evidence = (*finding.evidence, *(line for each in mistaken for line in each.evidence))
    return replace(finding, evidence=evidence), *(each for each in findings if each not in mistaken)


def _short(path: str) -> str:
    return path.rpartition("/site-packages/")[2]


def _was_removed_by_pip(db: Database, environment: Environment, package: InstalledPackage) -> bool:
    """When pip replaces or uninstalls a conda package, the files go and the record stays."""
    if not package.is_conda:
        return False
    name = pypi_name(package.name, db.names.pypi_names)
    name = db.ecosystem.parts_of.get(name, name)
    if any(each.name == name for each in environment.pip):
        return True
    # The metadata goes too. Without it torch's family is still missed, since all is about torch.
    lacks_metadata = len(package.distributions) < len(package.metadata_folders)
    return lacks_metadata and name not in (*db.torch_family, "numpy", "python")


def _lost_code(db: Database, package: InstalledPackage) -> FileReport:
    """Without the folders that images are slimmed by. Nothing that a job imports is in them."""
    report, prefix = FileReport(), os.fspath(package.prefix)
    stripped = frozenset(db.ecosystem.stripped_folders)
    for name in [name for name in package.paths if name.endswith(_CODE) or ".so." in name]:
        if not stripped.isdisjoint(name.split("/")) or not stays_inside(name):
            continue
        path = f"{prefix}/{name}"
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            report.missing.append(name)
            continue
        except PermissionError:
            continue
        # Sizes are slow to read from a record, so only a file that was written since is compared.
        is_newer = found.st_mtime_ns > package.installed_at
        if is_newer and is_truncated(path, found.st_size, package.files[name]):
            report.truncated.append(name)
    return report
