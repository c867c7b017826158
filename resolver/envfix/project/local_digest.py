"""A fingerprint of what decides a local project's dependencies. None of its code is run."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from envfix.base import toml
from envfix.base.errors import BadInput
from envfix.base.files import file_hash, read_input
from envfix.base.text import redact

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_BUILD_TOOLS = ("flit", "hatch", "pdm", "poetry", "setuptools", "uv")
_WORD = re.compile(r"[\w./-]+")
_REQUIREMENT_FILES = (".txt", ".in", ".pip")


def local_digest(path: Path) -> str:
    """Of a wheel or an archive, its content."""
    if os.path.isfile(path):
        try:
            return file_hash(path)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
    texts = {}
    files = [path / name for name in _BUILD_FILES if os.path.isfile(path / name)]
    seen = {os.path.realpath(file) for file in files}
    for file in files:  # grows as files name further ones
        text = _what_counts(file)
        texts[os.path.relpath(file, path)] = text
        for named in _named_files(text, file.parent):
            if os.path.realpath(named) not in seen:
                seen.add(os.path.realpath(named))
                files.append(named)
    return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()


def _what_counts(file: Path) -> str:
    """The text without comments, credentials, and the settings of linters and the like."""
    try:
        text = read_input(file, "project file")
    except BadInput:  # a word that only looked like the name of a requirements file
        return ""
    if file.name == "pyproject.toml":
        try:
            document = toml.loads(text)
        except (ValueError, RecursionError):  # uv says what is wrong with it
            return redact(text)
        tools = document.pop("tool", None)
        if isinstance(tools, dict):
            document["tool"] = {name: tools[name] for name in _BUILD_TOOLS if name in tools}
        if not document.get("tool"):
            document.pop("tool", None)
        text = json.dumps(document, sort_keys=True, default=str, ensure_ascii=False, indent=0)
    lines = (line.rstrip() for line in redact(text).splitlines())
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))


def _named_files(text: str, folder: Path) -> Iterator[Path]:
    """setup.py may build a path from pieces, so a named folder of requirements counts whole."""
    words = {word.removeprefix("-r").removeprefix("-c") for word in _WORD.findall(text)}
    for word in sorted(words):
        if os.path.isabs(word):  # such as the end of f"{here}/requirements.txt"
            word = word.lstrip("/")
        path = folder / word
        is_about_requirements = "req" in word.lower()
        if os.path.isfile(path) and (is_about_requirements or word.endswith(_REQUIREMENT_FILES)):
            yield path
        elif is_about_requirements:
            # The word is a folder, or the start of a name as in f"requirements-{extra}.txt".
            yield from _requirement_files(path, "")
            yield from _requirement_files(path.parent, path.name)


def _requirement_files(folder: Path, start: str) -> list[Path]:
    if start and not start.endswith(("-", "_")):
        return []
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [
        folder / name
        for name in names
        if name.startswith(start) and name.endswith(_REQUIREMENT_FILES)
    ]
