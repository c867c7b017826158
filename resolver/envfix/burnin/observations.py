"""Findings from the figures of steps that passed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envfix.burnin.plan import Setup
from envfix.burnin.ranks import StepResult
from envfix.environment.search_path import PathOrigin
from envfix.environment.survey import survey
from envfix.knowledge.conditions import Situation, matches
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.stack import PYPI, Stack
from envfix.packages.versions import major_minor, version

_PYTHONS_OWN = ("pip", "setuptools", "wheel", "certifi")
_LIBRARY_FOLDERS = (
    "lib",
    "lib/python*/site-packages/nvidia/*/lib",
    "lib/python*/site-packages/torch/lib",
)


def import_findings(
    db: Database, situation: Situation, setup: Setup, result: StepResult
) -> Iterator[Finding]:
    prefix, figures = setup.python.parents[1], result.figures[0]
    loaded = figures["versions"]["torch"]
    installed = next(iter(db.packages_of(situation.stack, "torch")), None)
    # A venv may take torch from the Python that it was made from, such as a cluster's module.
    places = survey(prefix, setup.environ).places if (prefix / "pyvenv.cfg").exists() else ()
    own = [prefix, *(each.folder for each in places if each.source is PathOrigin.BASE)]
    path = Path(figures["torch_path"])
    foreign = not any(path.is_relative_to(x) or path.resolve().is_relative_to(x) for x in own)
    if installed and (foreign or major_minor(loaded) != major_minor(installed.version)):
        imported = f"torch {loaded} was imported from {figures['torch_path']}"
        yield observed("burnin-other-torch", [f"{installed} is installed", imported])
    library_path = setup.environ.get("LD_LIBRARY_PATH", "").split(":")
    searched = {Path(folder).resolve() for folder in library_path if folder}
    evidence = []
    for library in map(Path, figures["libraries"]):
        if library.is_relative_to(prefix):
            continue
        if library.parent not in searched and _is_left_to_the_system(library, situation.stack):
            continue
        pattern = library.name.partition(".so")[0] + ".so*"
        own = [path for folder in _LIBRARY_FOLDERS for path in prefix.glob(f"{folder}/{pattern}")]
        if any(_is_newer_cxx_runtime(library, path.resolve()) for path in own):
            continue
        # Some installers make the environment's files links into their cache.
        if own and library not in (path.resolve() for path in own):
            way = "LD_LIBRARY_PATH" if library.parent in searched else "outside the environment"
            evidence.append(
                f"{library} was loaded from {way}, in place of the copy in {own[0].parent}"
            )
    if evidence:
        yield db.advisories["library-shadowed"].finding(evidence)


def _is_newer_cxx_runtime(library: Path, own: Path) -> bool:
    """It does all that the older one does, and an environment of envfix's loads it on purpose."""
    outer, inner = (
        re.fullmatch(r"libstdc\+\+\.so\.(6[.0-9]*)", each.name) for each in (library, own)
    )
    return bool(outer and inner and version(outer[1]) > version(inner[1]) > (6,))


def _is_left_to_the_system(library: Path, stack: Stack) -> bool:
    """Wheels are built for the system's C++ library. Only conda's extensions need conda's."""
    has_conda_extensions = any(
        re.search("py3[0-9]", package.build or "") and package.name not in _PYTHONS_OWN
        for package in stack.packages
    )
    is_wheel = any(package.origin == PYPI for package in stack.named("torch"))
    return library.name.startswith("libstdc++.") and is_wheel and not has_conda_extensions


def affinity_findings(db: Database, situation: Situation, result: StepResult) -> Iterator[Finding]:
    confined = {rank: figures["confined_to"] for rank, figures in enumerate(result.figures)}
    evidence = [
        f"under {result.step.start_method}, the workers of rank {rank} may only run on CPU {cpu}"
        for rank, cpu in confined.items()
        if cpu is not None
    ]
    if not evidence:
        return
    for match in matches(db, situation):
        if match.advisory.cause == "cpu-affinity":
            yield replace(
                match.advisory.finding([*evidence[:2], *match.evidence]), severity="warning"
            )
            return
    yield replace(db.advisories["workers-share-one-core"].finding(evidence[:2]), severity="warning")


def straggler_findings(result: StepResult, setup: Setup) -> Iterator[Finding]:
    own = range(setup.first_rank, setup.first_rank + setup.ranks)
    evidence = [
        f"rank {slow['rank']} {slow['section']} at {slow['ratio']:.0%} of the best rank's speed"
        for slow in result.figures[0]["stragglers"]
        if slow["rank"] in own
    ]
    if evidence:
        yield observed("burnin-straggler", evidence[:8], "likely")
