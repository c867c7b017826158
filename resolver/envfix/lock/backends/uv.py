"""Resolves PyPI packages with uv, for the target's Python, platform and glibc."""

import hashlib
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix import toml, uv
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.model import PypiPackage
from envfix.sites import Indexes
from envfix.stack.model import normalised
from envfix.versions import major_minor

_MANYLINUX = (17, 28, *range(31, 41))  # the glibc versions that uv can aim at
_MOST_RETRIES = 10


class NeedsTorch(Exception):
    """A package imports torch in order to build, so its requirements cannot be read before torch is installed."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(frozen=True)
class UvRequest:
    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    provided: Mapping[str, str] = field(default_factory=dict)  # versions that conda supplies, with all they need
    preferred: Mapping[str, str] = field(default_factory=dict)
    wheels_only: frozenset[str] = frozenset()
    backend: str | None = None  # the part of PyTorch's index to use, such as cu118


@dataclass(frozen=True)
class Pypi:
    platform: str
    glibc: str
    indexes: Indexes
    offline: bool

    def resolve(self, question: UvRequest) -> tuple[dict[str, str], UvRequest]:
        """The requirement line of each package needed, and the question as it had to be put to get them."""
        for _ in range(_MOST_RETRIES):
            try:
                lines = self._compile(question).splitlines()
            except uv.Refusal as refusal:
                # uv looks for a preferred version only in the first index that has it, wheel for the target or not.
                if stuck := [
                    name for name, number in question.preferred.items() if f"{name}=={number} has no" in str(refusal)
                ]:
                    question = replace(
                        question, preferred={k: v for k, v in question.preferred.items() if k not in stuck}
                    )
                    continue
                unbuilt = re.search(r"Failed to (?:download and )?build `([\w.-]+)", str(refusal))
                name = normalised(unbuilt[1]) if unbuilt else None
                if name and uv.wants_torch(refusal):
                    raise NeedsTorch(name) from None
                if name is None or name in question.wheels_only:
                    raise Unsolvable(_reason(str(refusal)), str(refusal)) from None
                question = replace(question, wheels_only=question.wheels_only | {name})
            else:
                named = ((re.match(r"([\w.-]+)(==| @ )", line), line) for line in lines)
                return {normalised(found[1]): line for found, line in named if found}, question
        raise Unsolvable("too many of its PyPI packages fail to build")

    def files(self, question: UvRequest, lines: Iterable[str]) -> list[PypiPackage]:
        exact = UvRequest(question.python, tuple(lines), wheels_only=question.wheels_only, backend=question.backend)
        try:
            text = (
                self._compile(exact, "--no-deps", "--generate-hashes", "--format", "pylock.toml")
                if exact.requirements
                else ""
            )
        except uv.Refusal as refusal:
            raise Unsolvable(_reason(str(refusal)), str(refusal)) from None
        return [_package(entry) for entry in toml.loads(text).get("packages", ())]

    def without_wheels(self, python: str, pins: Mapping[str, str]) -> set[str]:
        """Those of these requirements, by name, that have no wheel for this Python."""
        lacking: set[str] = set()
        while rest := {name: text for name, text in pins.items() if name not in lacking}:
            try:
                self._compile(UvRequest(python, tuple(rest.values())), "--no-deps", "--no-build")
                break
            except uv.Refusal as refusal:
                lacking |= {
                    name for name in rest if re.search(rf"(?<![\w-]){re.escape(name)}[<>=~!\[{{]", str(refusal))
                } or set(rest)
        return lacking

    def _compile(self, question: UvRequest, *options: str) -> str:
        machine = "x86_64" if self.platform == "linux-64" else self.platform.removeprefix("linux-")
        glibc = max((minor for minor in _MANYLINUX if (2, minor) <= major_minor(self.glibc)), default=_MANYLINUX[0])
        arguments = ["compile", "-", "--python", sys.executable, "--python-version", question.python, *options]
        arguments += ["--python-platform", f"{machine}-manylinux_2_{glibc}", "--no-header", "--no-annotate"]
        arguments += [f"--only-binary={name}" for name in sorted(question.wheels_only)]
        indexes, mirror = self.indexes, os.environ.get("ENVFIX_TORCH_INDEX")
        if question.backend and mirror:
            indexes = indexes.then(Indexes(extra=(f"{mirror.rstrip('/')}/{question.backend}",)))
        elif question.backend:
            arguments += ["--torch-backend", question.backend]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            stand_ins = [_stand_in(folder, *item) for item in question.provided.items()]
            (folder / "constraints.txt").write_text("\n".join([*question.constraints, *stand_ins]))
            # uv keeps to the versions that it finds in its output file, wherever it can.
            output = folder / ("pylock.toml" if "pylock.toml" in options else "resolved.txt")
            if question.preferred:
                output.write_text("\n".join(f"{name}=={number}" for name, number in question.preferred.items()))
            arguments += ["--constraints", str(folder / "constraints.txt"), "--output-file", str(output)]
            uv.run(arguments, indexes, offline=self.offline, stdin="\n".join(question.requirements))
            # Paths in the output are relative to its folder, which is about to go.
            return re.sub(
                r'path = "(\.\.[^"]*)"', lambda path: f'path = "{(folder / path[1]).resolve()}"', output.read_text()
            )


def _stand_in(folder: Path, name: str, number: str) -> str:
    """An empty wheel, so that others' demands are checked against conda's version, and PyPI's copy is never fetched."""
    stem = f"{name.replace('-', '_')}-{number}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n")
    return f"{name} @ {path.as_uri()}"


def _package(entry: dict[str, Any]) -> PypiPackage:
    name, number = entry["name"], entry.get("version", "0")
    if repository := entry.get("vcs"):
        inside = f"#subdirectory={repository['subdirectory']}" if "subdirectory" in repository else ""
        return PypiPackage(name, number, f"git+{repository['url']}@{repository['commit-id']}{inside}", None)

    def address(file: dict[str, Any]) -> str:
        return str(file.get("url") or Path(file["path"]).absolute().as_uri())

    # All listed wheels fit the target. One compiled for this very Python is the best of them.
    wheels = sorted(
        entry.get("wheels", ()), key=lambda one: ("-none-any" in address(one), "-abi3-" in address(one), address(one))
    )
    file = next(iter(wheels), None) or entry.get("sdist") or entry["archive"]
    digest = file.get("hashes", {}).get("sha256")
    if digest is None and "path" in file:
        digest = hashlib.sha256(Path(file["path"]).read_bytes()).hexdigest()
    if digest is None:
        raise Unsolvable(f"its index gives no SHA-256 for {name}")
    return PypiPackage(name, number, address(file), digest)


def _reason(report: str) -> str:
    """uv's first step names the clash; the rest of its argument is long."""
    text = re.sub(r" @ file://\S+?-([\w.]+)-py3-none-any.whl", r" \1", report.partition("Because ")[2] or report)
    return re.split(r", we can conclude| hint: ", text)[0][:240]
