"""Which Python to solve a candidate with."""

import re
from typing import NamedTuple

from envfix.lock.candidates import Candidate
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirements
from envfix.versions import major_minor

_PYTHONS_OF_A_RELEASE = 5  # how many minor versions torch publishes wheels for


class PythonOption(NamedTuple):
    series: str  # such as 3.12
    pins_without_wheels: int


def python_options(
    context: SolveContext, requirements: Requirements, candidate: Candidate
) -> list[PythonOption]:
    """Best first: the kept one, one that the pins have wheels for, the near one, the newest."""
    minors = possible_minors(context, requirements, candidate)
    kept_series = f"3.{context.kept.python_minor}" if context.kept else None
    near_minor = None
    if context.near and candidate.is_near:
        near_minor = major_minor(context.near.named("python")[0].version)[1]
    pins = {
        package.name: package.text
        for package in requirements.packages
        if package.is_pinned and not package.conda and package.name not in context.db.torch_family
    }
    options = [
        PythonOption(f"3.{minor}", len(context.pypi.without_wheels(f"3.{minor}", pins)))
        for minor in sorted(minors, key=lambda minor: (minor != near_minor, -minor))
    ]
    return sorted(
        options, key=lambda option: (option.series != kept_series, option.pins_without_wheels)
    )


def possible_minors(
    context: SolveContext, requirements: Requirements, candidate: Candidate
) -> set[int]:
    """The minor versions of Python 3 that both the request and the candidate allow."""
    python_specs = tuple(
        package.text
        for package in requirements.packages
        if package.conda and package.name == "python"
    )
    return context.index.python_minors(python_specs) & _minors_of(context, candidate)


def _minors_of(context: SolveContext, candidate: Candidate) -> set[int]:
    """The minor versions of Python 3 that the candidate is built for."""
    if candidate.is_wheel:
        release = context.db.releases.of(candidate.build.version)
        oldest = major_minor(release.oldest_python)[1] if release else 0
        return set(range(oldest, oldest + _PYTHONS_OF_A_RELEASE))
    tags = (re.search("py3([0-9]+)", package.build or "") for package in candidate.packages)
    return {int(tag[1]) for tag in tags if tag}
