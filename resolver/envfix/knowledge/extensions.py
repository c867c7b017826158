"""The format of compat/extensions.toml: packages that are compiled against torch, or for a GPU."""

from dataclasses import dataclass, field
from typing import Literal

from envfix.packages.stack import Package, normalised
from envfix.packages.versions import Range, version

ANY = Range.parse("*")


@dataclass(frozen=True)
class ExtensionRelease:
    versions: Range
    torch: Range = ANY
    gpus: Range = ANY  # compute capabilities
    wheels_for: Range | None = None  # the releases of torch for which its makers built wheels

    @property
    def first_version(self) -> str | None:
        terms = (term for alternative in self.versions.alternatives for term in alternative)
        bounds = [bound for operator, bound in terms if operator in (">=", "==")]
        return min(bounds, key=version, default=None)


@dataclass(frozen=True)
class MakersWheelSite:
    """Below `base`, `file` is the path of a wheel, or `page` that of a list of links."""

    base: str
    file: tuple[str, ...] = ()  # each spelling that has been used
    page: str | None = None


@dataclass(frozen=True)
class Extension:
    name: str
    compiles: Literal["on-installing", "on-running", "never"]
    sources: tuple[str, ...]
    conda: str | None = None
    modules: tuple[str, ...] = ()  # which hold or load its compiled code
    releases: tuple[ExtensionRelease, ...] = ()
    wheels: MakersWheelSite | None = None
    takes_hours: bool = False
    needs_same_minor_cuda: bool = False
    build_requires: tuple[str, ...] = ()  # of PyPI
    variables: dict[str, str] = field(default_factory=dict)
    gib_per_job: float = 2.5
    kernel: str | None = None  # Python that runs one on the GPU

    def release(self, number: str) -> ExtensionRelease:
        """The first row that fits. Without one, nothing is known against it."""
        public = number.partition("+")[0]
        return next((row for row in self.releases if public in row.versions), ExtensionRelease(ANY))


@dataclass(frozen=True)
class HostCompiler:
    cuda: Range
    newest_gcc: str


@dataclass(frozen=True)
class Toolchain:
    """In conda-forge's names."""

    sources: tuple[str, ...] = ()
    cuda_packages: tuple[str, ...] = ()
    host_compilers: tuple[HostCompiler, ...] = ()

    def newest_gcc(self, cuda: str) -> str | None:
        return next((row.newest_gcc for row in self.host_compilers if cuda in row.cuda), None)


@dataclass(frozen=True)
class Extensions:
    toolchain: Toolchain = Toolchain()
    extensions: tuple[Extension, ...] = ()

    def named(self, name: str) -> Extension | None:
        """By its name on PyPI or on conda-forge."""
        wanted = normalised(name)
        for extension in self.extensions:
            if wanted in (extension.name, normalised(extension.conda or extension.name)):
                return extension
        return None

    def among(self, packages: tuple[Package, ...]) -> list[tuple[Extension, Package]]:
        by_name = {extension.name: extension for extension in self.extensions}
        by_name |= {normalised(each.conda): each for each in self.extensions if each.conda}
        found = ((by_name.get(normalised(package.name)), package) for package in packages)
        return [(extension, package) for extension, package in found if extension]
