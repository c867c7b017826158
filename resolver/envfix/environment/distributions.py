"""The metadata of Python packages: .dist-info and .egg-info. Each file is read when it is used."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from envfix.environment.search_path import Place, names_in, text_of
from envfix.packages.stack import normalised

if TYPE_CHECKING:
    from packaging.requirements import Requirement


class FileRecord(NamedTuple):
    """What a package's record says of one of its files."""

    hash: str | None = None  # SHA-256: conda's in hexadecimal, pip's as "sha256=" and base 64
    size: int | None = None
    is_link: bool = False


@dataclass(frozen=True)
class Distribution:
    """One Python package's metadata, whoever installed it, inside an environment or outside."""

    name: str
    version: str
    metadata: Path  # its .dist-info or .egg-info
    place: Place
    is_conda: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def requirement_lines(self) -> list[str]:
        """With their markers, so those of its extras too."""
        if self.metadata.suffix == ".egg-info":
            from importlib.metadata import PathDistribution

            with contextlib.suppress(OSError, ValueError, TypeError):
                return PathDistribution(self.metadata).requires or []
            return []
        # PathDistribution would parse the description too, which takes many times as long.
        head = text_of(self.metadata / "METADATA").partition("\n\n")[0]
        return re.findall(r"^Requires-Dist: *(.*)", head, re.MULTILINE | re.IGNORECASE)

    def requirements(self, python: str | None, extras: tuple[str, ...] = ()) -> "list[Requirement]":
        """Those that apply to this version of Python, with these extras."""
        from packaging.requirements import Requirement  # slow to import

        markers = {}
        if python:
            markers["python_version"] = ".".join(python.split(".")[:2])
            markers["python_full_version"] = markers["implementation_version"] = python
        settings = [markers | {"extra": extra} for extra in ("", *extras)]
        found = []
        for line in self.requirement_lines:
            if not extras and re.search(r"\bextra *==", line) and " or " not in line:
                continue  # most lines are of this kind, and parsing them is slow
            # Old packages have lines and markers that today's rules reject.
            with contextlib.suppress(ValueError, KeyError):
                requirement = Requirement(line)
                if not requirement.marker or any(map(requirement.marker.evaluate, settings)):
                    found.append(requirement)
        return found

    @property
    def record(self) -> Path:
        """The file that lists the others. `setup.py install` writes none."""
        if self.metadata.suffix != ".egg-info":
            return self.metadata / "RECORD"
        listing = self.metadata / "installed-files.txt"
        return listing if listing.is_file() else self.metadata

    @cached_property
    def files(self) -> dict[str, FileRecord]:
        """By their paths from the folder that it is in."""
        lines = text_of(self.record).splitlines() if self.record != self.metadata else []
        if self.metadata.suffix == ".egg-info":
            paths = (os.path.normpath(f"{self.metadata.name}/{line}") for line in lines if line)
            return dict.fromkeys(paths, FileRecord())
        files = {}
        with contextlib.suppress(csv.Error):
            for row in filter(None, csv.reader(lines)):
                path, digest, size = [*row, "", ""][:3]
                files[path] = FileRecord(
                    digest if digest.startswith("sha256=") else None,
                    int(size) if size.isdecimal() else None,
                )
        return files

    @cached_property
    def installer(self) -> str:
        return text_of(self.metadata / "INSTALLER").strip()

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it was installed from, as PEP 610 has it. Empty if that was an index, or conda."""
        with contextlib.suppress(ValueError, TypeError):
            if not self.is_conda:
                return dict(json.loads(text_of(self.metadata / "direct_url.json")))
        return {}

    @property
    def address(self) -> str | None:
        """Of the folder, file or repository that it was installed from."""
        return str(self.direct_url["url"]) if "url" in self.direct_url else None

    @property
    def source(self) -> Path | None:
        """The same, if it is on this machine."""
        address = urlsplit(self.address or "")
        return Path(unquote(address.path)) if address.scheme == "file" else None

    @property
    def is_editable(self) -> bool:
        is_developed = self.metadata.suffix == ".egg-info" and self.place.named_in is not None
        return is_developed or bool(self.direct_url.get("dir_info", {}).get("editable"))


def distributions_at(place: Place) -> Iterator[Distribution]:
    for entry in sorted(names_in(place.folder)):
        stem, kind = os.path.splitext(entry)
        if kind not in (".dist-info", ".egg-info"):
            continue
        metadata = place.folder / entry
        name, version, *_ = (*stem.split("-"), "")
        if kind == ".dist-info" and not version[:1].isdigit():  # some tools keep a name's hyphens
            name, _, version = stem.rpartition("-")
        elif not version:  # as in a project's own folder
            stated = re.search(r"^Version: *(\S+)", text_of(metadata / "PKG-INFO"), re.MULTILINE)
            version = stated[1] if stated else ""
        # pip renames what it is about to remove to ~name, and leaves it there if it is interrupted.
        if name and version[:1].isdigit() and not name.startswith("~"):
            yield Distribution(normalised(name), version, metadata, place)
