"""The format of compat/translations.toml."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from envfix.packages.versions import version


@dataclass(frozen=True)
class Unwanted:
    """Packages that files list, and that cannot or must not be installed."""

    why: str
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()


@dataclass(frozen=True)
class Translations:
    retired_channels: tuple[str, ...]
    cuda_choices: tuple[str, ...]
    cpu_choices: tuple[str, ...]
    cuda_compilers: tuple[str, ...]
    torch_libraries: tuple[str, ...]
    cuda_wheels: tuple[str, ...]
    system_packages: tuple[str, ...]
    need_official_torch: tuple[str, ...]
    # Earlier editions lack the rest.
    not_system_packages: tuple[str, ...] = ()
    signs_of_an_export: tuple[str, ...] = ()
    unwanted: tuple[Unwanted, ...] = ()
    need_cuda_compiler: tuple[str, ...] = ()
    not_on_pypi: tuple[str, ...] = ()
    one_of: tuple[tuple[str, ...], ...] = ()
    same_on_pypi: tuple[str, ...] = ()
    compiled: tuple[str, ...] = ()
    replaced_on_pypi: dict[str, str] = field(default_factory=dict)
    on_conda_forge: dict[str, str] = field(default_factory=dict)
    stubs: dict[str, str] = field(default_factory=dict)
    misnamed: dict[str, str] = field(default_factory=dict)
    extra_for_torch: dict[str, str] = field(default_factory=dict)
    lacking_in_wheel: dict[str, str] = field(default_factory=dict)
    backports: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for python in self.backports.values():
            version(python)

    def is_system_package(self, name: str) -> bool:
        return among(name, self.system_packages) and not among(name, self.not_system_packages)

    def why_unwanted(self, name: str, *, conda: bool) -> str | None:
        for group in self.unwanted:
            if among(name, group.conda if conda else group.pypi):
                return group.why
        return None


def among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
