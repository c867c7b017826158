"""The format of compat/ecosystem.toml, which explains each key."""

import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass

from envfix.packages.versions import version


@dataclass(frozen=True)
class Ecosystem:
    setup_py_tools: tuple[str, ...]
    extension_build_tools: tuple[str, ...]
    older_build_tools: tuple[tuple[str, ...], ...]
    imported_by_builds: tuple[str, ...]
    usual_glibc: str
    newest_gcc_for_cpu: str

    dated_build_tools: tuple[str, ...]
    build_tools_date: str
    never_dated_pypi: tuple[str, ...]
    never_dated_conda: tuple[str, ...]
    pinned_by_habit: tuple[str, ...]
    follow_torch: tuple[str, ...]

    pythons_per_torch: int
    days_until_python_has_wheels: int
    oldest_usual_python_minor: int

    only_from_torch_index: tuple[str, ...]
    better_from_torch_index: tuple[str, ...]
    also_on_torch_index: tuple[str, ...]
    first_torch_with_cxx11_abi: str
    first_cuda_with_cxx11_abi: str

    always_required: tuple[str, ...]
    come_with_torch: tuple[str, ...]

    conda_tools: tuple[str, ...]
    python_tools: tuple[str, ...]
    under_every_package: tuple[str, ...]
    must_not_be_older: tuple[str, ...]
    stripped_folders: tuple[str, ...]
    parts_of: dict[str, str]

    def __post_init__(self) -> None:
        for tools in (self.setup_py_tools, self.extension_build_tools, *self.older_build_tools):
            check_requirements(tools)
        if not self.older_build_tools:
            raise ValueError("older_build_tools is empty")
        datetime.date.fromisoformat(self.build_tools_date)
        int(self.newest_gcc_for_cpu)
        version(self.usual_glibc)
        version(self.first_torch_with_cxx11_abi)

    @property
    def build_tools_day(self) -> datetime.date:
        return datetime.date.fromisoformat(self.build_tools_date)


def check_requirements(lines: Iterable[str]) -> None:
    """Refuses all but a name and a range: a database does not say where a package comes from."""
    for line in lines:
        if not re.fullmatch(r"\w[\w-]*([<>=!~][\w<>=!~,.*]+)?", line):
            raise ValueError(f"{line!r} is not a package's name with a range of versions")
