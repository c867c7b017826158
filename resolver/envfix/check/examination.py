"""Judges an installed environment by what would really be imported, and by its files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.base.text import shortened
from envfix.check import shadows
from envfix.check.assess import Assessment, assess
from envfix.check.broken_imports import broken_imports
from envfix.check.damage import damage_finding, damaged_packages
from envfix.check.fit import build_in
from envfix.check.needs import Needs
from envfix.check.relock import HostFiles
from envfix.environment.distributions import Distribution
from envfix.environment.former_place import former_place
from envfix.environment.reader import FileReport
from envfix.environment.survey import Survey
from envfix.host.model import Host
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among, ranked
from envfix.knowledge.hardware import ArchList
from envfix.knowledge.observations import observed
from envfix.packages.names import name_in
from envfix.packages.stack import PYPI, Package
from envfix.packages.versions import version

if TYPE_CHECKING:
    from envfix.environment.torch_binary import TorchBinary

_RELEASED = re.compile(r"[0-9.]+\+cu[0-9]+")


@dataclass(frozen=True)
class Examination:
    """`gpus`, `environ`, `needs` and `host_files` are as for `assess`."""

    db: Database
    survey: Survey
    hosts: Sequence[Host]
    gpus: int | None
    environ: Mapping[str, str] | None
    needs: Needs | None = None
    host_files: HostFiles | None = None
    proved_harmful: frozenset[Path] = frozenset()  # folders without which more imports succeed

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What comes from outside goes first, since it explains the rest."""
        return ranked(
            [
                *self.from_outside,
                *self._of_a_move(),
                *self.of_damage,
                *self._of_the_stack,
                *self._of_conflicts(),
            ]
        )

    @cached_property
    def former_place(self) -> Path | None:
        """A copy of a conda environment works as long as the original is there."""
        prefix = self.survey.prefix
        place = former_place(prefix)
        if place and ((prefix / "pyvenv.cfg").is_file() or not os.path.exists(place)):
            return place
        return None

    @cached_property
    def from_outside(self) -> list[Finding]:
        found = list(shadows.shadow_findings(self.db, self.survey, self.harmful_folders))
        return [*found, *(finding for finding, _ in self.foreign_libraries)]

    @cached_property
    def harmful_folders(self) -> set[Path]:
        def errors_of(survey: Survey) -> list[str]:
            other = self if survey is self.survey else replace(self, survey=survey)
            return [finding.id for finding in errors_among(other._of_the_stack)]

        found = shadows.harmful_folders(self.survey, errors_of)
        return found | shadows.for_another_python(self.db, self.survey) | self.proved_harmful

    @cached_property
    def foreign_libraries(self) -> list[tuple[Finding, Path]]:
        if not self.environ or not self.environ.get("LD_LIBRARY_PATH") or self._binary is None:
            return []
        return list(shadows.foreign_libraries(self.db, self.survey, self._binary, self.environ))

    @cached_property
    def assessment(self) -> Assessment:
        return assess(
            self.db,
            self.survey.stack,
            self.hosts,
            self.gpus,
            self.environ,
            needs=self.needs,
            build=self.build,
            host_files=self.host_files,
        )

    @cached_property
    def build(self) -> TorchBuild | None:
        """The tables describe releases. Containers and clusters often have a build of their own."""
        stack = self.survey.stack
        build = build_in(self.db, stack, self.hosts[0].platform)
        if build is None or build.toolkit is None or self._binary is None:
            return build
        torch = self.db.packages_of(stack, "torch")[0]
        has_cuda_wheels = any(each.name.startswith("nvidia-cublas") for each in stack.packages)
        is_plain_release = has_cuda_wheels and not re.search("[a-z]", torch.version)
        is_released = torch.origin != PYPI or _RELEASED.fullmatch(torch.version) or is_plain_release
        if (build.verified and is_released) or not (code := self._binary.gpu_code()):
            return build
        archs = ArchList(tuple(sorted(code.kernels, key=version)), tuple(code.ptx))
        return TorchBuild(build.version, accelerator=build.accelerator, archs=archs)

    @cached_property
    def damaged(self) -> dict[Package, list[str]]:
        """The packages that have lost code, each with its missing and truncated files."""
        return {package: report.lost for package, report in self._damage.items()}

    @cached_property
    def _damage(self) -> dict[Package, FileReport]:
        return damaged_packages(self.db, self.survey.environment)

    @cached_property
    def of_damage(self) -> list[Finding]:
        return [damage_finding(self._damage)] if self._damage else []

    @cached_property
    def of_imports(self) -> list[Finding]:
        """Not among `findings`, with which `fix` judges a repair.

        `fix` runs these imports, and keeps a repair that mends only some, unless an error remains.
        """
        # A file that is lost would look like one that this version never had.
        lines = [] if self.damaged else broken_imports(self.db, self.survey)
        return [observed("import-will-fail", shortened(lines))] if lines else []

    @cached_property
    def unlinkable(self) -> dict[Distribution, Finding]:
        """The packages whose compiled code was built for another torch."""
        built = {
            each.name: each for each in self.survey.in_effect.values() if self._uses_torch(each)
        }
        if not built or self._binary is None or self.damaged:
            return {}
        libraries = {
            name: [each.place.folder / file for file in each.files if file.endswith(".so")]
            for name, each in built.items()
        }
        found = {}
        compiled = {name: paths for name, paths in libraries.items() if paths}
        for name, reason in self._binary.unmet_links(compiled).items():
            evidence = f"{built[name]}: {reason}, which {self.build} does not have"
            finding = observed("extension-for-other-torch", [evidence])
            # Others may do without their compiled part, as torchao does.
            found[built[name]] = finding if self._is_known(name) else finding.at_most_warning()
        return found

    @cached_property
    def _of_the_stack(self) -> list[Finding]:
        return [*self.assessment.findings, *self.unlinkable.values()]

    def _of_a_move(self) -> Iterator[Finding]:
        if self.former_place:
            yield observed("environment-moved", [f"they name {self.former_place}"])

    def _of_conflicts(self) -> Iterator[Finding]:
        if all(each.is_conda for each in self.survey.in_effect.values()):
            return
        from envfix.check.conflicts import Dependencies  # packaging is slow to import

        if conflicts := list(map(str, Dependencies(self.db, self.survey).conflicts())):
            yield observed("requirements-conflict", shortened(conflicts))

    @cached_property
    def _binary(self) -> "TorchBinary | None":
        from envfix.environment.torch_binary import TorchBinary  # most checks do without it

        torch = self.survey.in_effect.get("torch")
        site = torch.place.folder if torch else self.survey.site
        if site is None or not (site / "torch/lib").is_dir():
            return None
        return TorchBinary(site / "torch", self.survey.prefix / "lib")

    def _is_known(self, name: str) -> bool:
        return name in self.db.torch_family or self.db.extensions.named(name) is not None

    def _uses_torch(self, each: Distribution) -> bool:
        """conda's packages are held to conda's torch by their own metadata."""
        torch = self.survey.in_effect.get("torch")
        if each is torch or (each.is_conda and (torch is None or torch.is_conda)):
            return False
        asks_for_it = any(
            name_in(line) == "torch" and "extra" not in line for line in each.requirement_lines
        )
        # Most extensions that people build themselves do not state that they need torch.
        return self._is_known(each.name) or asks_for_it or bool(each.direct_url)
