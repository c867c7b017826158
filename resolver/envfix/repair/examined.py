"""One environment that is to be repaired, with all that is known of it and of its machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet

from envfix.base.errors import BadInput, Unavailable
from envfix.base.progress import Progress
from envfix.check.assess import Assessment, assess
from envfix.check.conflicts import Dependencies
from envfix.check.examination import Examination
from envfix.check.target import Target, reduce_target
from envfix.environment.reader import Environment
from envfix.environment.survey import Survey, survey
from envfix.host.model import Host
from envfix.install.state import read_state
from envfix.knowledge.database import Database
from envfix.lock.backends.conda import Index
from envfix.lock.backends.uv import Pypi
from envfix.network.sites import Indexes
from envfix.packages.demand import Demand
from envfix.packages.names import pypi_name
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import OLDEST_GLIBC


@dataclass(frozen=True)
class ExaminedPrefix:
    db: Database
    survey: Survey
    machines: Sequence[Host]
    gpus: int | None
    environ: Mapping[str, str] | None
    offline: bool
    progress: Progress

    @cached_property
    def examination(self) -> Examination:
        return Examination(self.db, self.survey, self.machines, self.gpus, self.environ)

    @cached_property
    def dependencies(self) -> Dependencies:
        return Dependencies(self.db, self.survey)

    @property
    def environment(self) -> Environment:
        return self.survey.environment

    @cached_property
    def target(self) -> Target:
        """A CUDA build stays one, also where its GPUs cannot be seen now."""
        hosts = [
            replace(host, gpus=(), driver=None, driver_state="absent")
            if host.driver_broken or self.gpus == 0
            else host
            for host in self.machines
        ]
        build, count = self.examination.build, max(len(host.gpus) for host in hosts)
        return reduce_target(
            self.db, hosts, self.gpus or count or int(bool(build and build.toolkit))
        )

    @cached_property
    def index(self) -> Index:
        """The channels that the environment was made from, if they still answer."""
        platform = self.target.platform
        try:
            index = Index(platform, self.environment.channels, offline=self.offline)
            index.records("python")
        except (Unavailable, BadInput) as error:
            self.progress.notice(f"Only conda-forge is used, because: {error.message}")
            index = Index(platform, offline=self.offline)
        index.know(self.conda_stack, list(self.environment.conda_records.values()))
        return index

    @cached_property
    def pypi(self) -> Pypi:
        return Pypi(
            self.db.ecosystem,
            self.target.platform,
            self.glibc,
            Indexes(),
            offline=self.offline,
            hashes={},
        )

    @property
    def glibc(self) -> str:
        return self.target.oldest("glibc") or OLDEST_GLIBC

    @cached_property
    def conda_stack(self) -> Stack:
        return Stack(tuple(each for each in self.survey.own.packages if each.build))

    def read_again(self, environ: Mapping[str, str]) -> "ExaminedPrefix":
        """As it is now, and as Python sees it with these variables."""
        return replace(self, survey=survey(self.survey.prefix, environ))

    def torch_in(self, stack: Stack) -> Package | None:
        return next(iter(self.db.packages_of(stack, "torch")), None)

    def assess(self, stack: Stack) -> Assessment:
        is_same_torch = self.torch_in(stack) == self.torch_in(self.survey.stack)
        build = self.examination.build if is_same_torch else None
        return assess(self.db, stack, self.machines, self.gpus, self.environ, build=build)

    def moving(self, name: str, versions: str) -> Demand:
        """For a name on PyPI. A package stays with the tool that installed it."""
        found, condas = self.survey.in_effect.get(name), self.dependencies.of_conda.get(name)
        if condas and (found is None or found.is_conda):
            return Demand("add", condas.name, versions, "conda")
        lock = read_state(self.survey.prefix).lock if found is None else None
        for locked in lock.stack.named(name) if lock else ():  # it comes back as it was
            if locked.origin == PYPI and SpecifierSet(versions).contains(locked.version, True):
                return Demand("add", name, f"=={locked.version}", "pypi")
        return Demand("add", name, versions, "pypi")

    def pypi_name(self, package: Package) -> str:
        if package.origin == PYPI:
            return package.name
        return pypi_name(package.name, self.db.names.pypi_names)
