"""One run of `uv pip compile`, for the target's Python, platform and glibc."""

import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.lock.backends.uv_project import ProjectIndexes, binding_project
from envfix.lock.backends.uv_request import UvRequest
from envfix.network import uv
from envfix.packages.versions import major_minor
from envfix.project import markers
from envfix.project.build_tools import NO_INSTALLING, lend_pip, lend_torch

_MANYLINUX = (17, 28, *range(31, 41))  # the minor versions of glibc that uv can aim at


@dataclass(frozen=True)
class Compiler:
    platform: str
    glibc: str
    indexes: ProjectIndexes
    offline: bool
    hashed: Collection[str]  # the packages that have hash pins

    def compile(
        self,
        request: UvRequest,
        options: Sequence[str],
        *,
        output_name: str,
        excluded: Collection[str],
        cached_index: str,
        page_seconds: int | None,
        build_limits: Sequence[str] | None,
        with_pip: bool,
        with_torch: bool = False,
    ) -> str:
        """What uv writes. The output's name decides its format.

        Without `build_limits`, a build that asks for torch gets an empty one in place of gigabytes:
        most need it only to compile.
        """
        arguments = ["compile", "-", "--no-header", "--no-annotate", *options]
        arguments += ["--python", sys.executable, "--python-version", request.python]
        arguments += ["--python-platform", self._python_platform(), *self._format_options(request)]
        if self.indexes.first_index_wins:
            arguments += ["--index-strategy", os.environ.get("UV_INDEX_STRATEGY", "first-index")]
        bound = {**self.indexes.bound, **request.bound}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            output = folder / output_name
            if request.preferred:  # uv keeps to the versions that it finds in its output file
                output.write_text("\n".join(map("==".join, request.preferred.items())))
            arguments += ["--output-file", str(output), *self._inputs(request, excluded, folder)]
            if build_limits is None:
                build_limits = [_stand_in(folder, "torch", "2.999")]
            arguments += uv.build_limits(folder, build_limits)
            variables = uv.caching(cached_index, folder, page_seconds)
            if with_pip:
                variables |= lend_pip(folder, sys.executable, offline=self.offline) | NO_INSTALLING
            if with_torch:
                python_path = variables.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
                variables |= lend_torch(folder, python_path)
            uv.run(
                arguments,
                self.indexes,
                offline=self.offline,
                stdin="\n".join(request.requirements),
                more_variables=variables,
                more_addresses=[index.url for index in bound.values()],
            )
            return _with_absolute_paths(output.read_text(), folder)

    def _inputs(self, request: UvRequest, excluded: Collection[str], folder: Path) -> list[str]:
        """Writes the files that go with the requirements, and names them as arguments."""
        constraints, excludes = folder / "constraints.txt", folder / "excludes.txt"
        stand_ins = [_stand_in(folder, *item) for item in request.provided.items()]
        constraints.write_text("\n".join([*request.constraints, *stand_ins]))
        arguments = ["--constraints", str(constraints)]
        if excluded:
            excludes.write_text("\n".join(excluded))
            arguments += ["--excludes", str(excludes)]
        if bound := {**self.indexes.bound, **request.bound}:
            project = folder / "pyproject.toml"
            names = {re.split(r"[^\w.-]", line)[0] for line in request.requirements}
            names.update(name for name, _ in request.bound)
            project.write_text(binding_project(bound, names), encoding="utf-8")
            arguments.append(str(project))
        return arguments

    def _format_options(self, request: UvRequest) -> list[str]:
        """The project's --no-binary and its hashes outrank our own liking for wheels."""
        no_binary = self.indexes.no_binary
        wheels_only = {*request.wheels_only, *request.wheels_preferred} - {*no_binary, *self.hashed}
        if ":all:" in no_binary:
            exempt = {*self.indexes.only_binary, *request.provided}
            wheels_only = (exempt | (wheels_only & {"torch"})) - no_binary
        return [
            *(f"--no-binary={name}" for name in sorted(no_binary - request.provided.keys())),
            *(f"--only-binary={name}" for name in sorted(wheels_only)),
        ]

    def _python_platform(self) -> str:
        machine = markers.machine_of(self.platform)
        known = [minor for minor in _MANYLINUX if (2, minor) <= major_minor(self.glibc)]
        return f"{machine}-manylinux_2_{max(known, default=_MANYLINUX[0])}"


def _stand_in(folder: Path, name: str, number: str) -> str:
    """An empty wheel: others' demands are held against conda's version, and nothing is fetched."""
    stem = f"{name.replace('-', '_')}-{number}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{name} @ {path.as_uri()}"


def _with_absolute_paths(output: str, folder: Path) -> str:
    """uv writes paths relative to the output's folder, which is about to go."""
    return re.sub(
        r'path = "(\.\.[^"]*)"', lambda found: f'path = "{(folder / found[1]).resolve()}"', output
    )
