"""The Python packages in one folder of the search path. Their metadata is read when it is used."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from envfix.environment.search_path import Place, names_in
from envfix.packages.stack import normalised


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    metadata: Path  # its .dist-info or .egg-info
    place: Place
    is_conda: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def requirement_lines(self) -> list[str]:
        """Without those of its extras."""
        if self.metadata.suffix == ".egg-info":
            before_extras = ("\n" + text_of(self.metadata / "requires.txt")).partition("\n[")[0]
            return before_extras.strip().splitlines()
        head = text_of(self.metadata / "METADATA").partition("\n\n")[0]
        lines = re.findall(r"^Requires-Dist: *(.*)", head, re.MULTILINE | re.IGNORECASE)
        return [line for line in lines if not re.search(r"\bextra *==", line)]

    @cached_property
    def files(self) -> list[str]:
        """As its RECORD has them: relative to the folder that it is in."""
        rows = csv.reader(text_of(self.metadata / "RECORD").splitlines())
        return [row[0] for row in rows if row]

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it was installed from, as PEP 610 has it. Empty if that was an index."""
        with contextlib.suppress(ValueError, TypeError):
            if not self.is_conda:
                return dict(json.loads(text_of(self.metadata / "direct_url.json")))
        return {}

    @property
    def is_editable(self) -> bool:
        is_developed = self.metadata.suffix == ".egg-info" and self.place.named_in is not None
        return is_developed or bool(self.direct_url.get("dir_info", {}).get("editable"))


def distributions_at(place: Place, *, beside_conda: bool = False) -> Iterator[Distribution]:
    for entry in sorted(names_in(place.folder)):
        stem, kind = os.path.splitext(entry)
        if kind not in (".dist-info", ".egg-info"):
            continue
        metadata = place.folder / entry
        name, version, *_ = (*stem.split("-"), "")
        if not version:  # as in a project's own folder
            stated = re.search(r"^Version: *(\S+)", text_of(metadata / "PKG-INFO"), re.MULTILINE)
            version = stated[1] if stated else ""
        # pip renames what it is about to remove to ~name, and leaves it there if it is interrupted.
        if version[:1].isdigit() and not name.startswith("~"):
            is_conda = beside_conda and not installed_by_pip(metadata)
            yield Distribution(normalised(name), version, metadata, place, is_conda)


def installed_by_pip(dist_info: Path) -> bool:
    """conda packages are built with pip too, and some keep its mark and the build's path."""
    if dist_info.suffix == ".egg-info":
        return (dist_info / "installed-files.txt").exists()
    if not re.match(r"pip|uv\b|poetry|pdm", text_of(dist_info / "INSTALLER").lower()):
        return False
    return not re.search(r"/(feedstock_root|conda-bld)/", text_of(dist_info / "direct_url.json"))


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""
