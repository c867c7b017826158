"""requirements.txt, and the same lines under `pip:` in an environment file."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.text import redact
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project import pasted_lines, requirement
from envfix.project.model import Local, Pin, Project

# A shell's prompt and command, pasted along with the file.
PROMPT = re.compile(
    r"(\([\w.-]+\) +)?(\S*[$%❯]|PS .*>)"  # noqa: RUF001
    r" +(cat|type|more|pip3?|conda|mamba|python3?) .*"
)

_OPTION = re.compile(r"(--[a-z-]+|-[a-zC])[ =]*(.*)")
_BEFORE_OPTION = re.compile(r"\s(?=--[a-z]|-[a-zC])")
_WITHOUT_EFFECT = (
    "--pre",
    "--all-releases",
    "--only-final",
    "--prefer-binary",
    "--no-require-hashes",
    "--config-settings",
    "-C",
    "--global-option",
    "--install-option",
    "--use-feature",
    "--no-deps",
    "--no-build-isolation",
    "--no-cache-dir",
    "--upgrade",
    "--force-reinstall",
    "--user",
)
_ALL = ":all:"
_DEEPEST = 20
_MOST_INDEXES = 200


def read(path: Path, project: Project) -> None:
    PipFileReader(project).read(path)


class PipFileReader:
    """Adds lines to a project. A file that is included many times is read once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._depth = 0
        self._lists_of_conda: set[Path] = set()
        self._indexes_of: dict[tuple[str, str, bool], Indexes] = {}  # of each finished file
        self._indexes = Indexes()  # of the file that is being read, so far

    def read(self, path: Path, *, constraints: bool = False) -> None:
        # What a file includes is relative to the folder of its name, which may be a link.
        key = (os.path.realpath(path.parent), path.name, constraints)
        if key in self._indexes_of:
            # Its indexes are repeated, since the digests in released locks count them so.
            if _count(self._project.indexes) < _MOST_INDEXES / 2:
                self._add_indexes(self._indexes_of[key])
            else:
                self._add_indexes(Indexes(default=self._indexes_of[key].default))
            return
        if self._depth > _DEEPEST:
            raise BadInput(
                f"{path} includes itself, or is included more than {_DEEPEST} files deep"
            )
        text = read_input(path, "requirements file")
        if pasted_lines.is_condas_list(text):
            self._lists_of_conda.add(path)
        outer, self._indexes = self._indexes, Indexes()
        self._depth += 1
        self.read_lines(_joined(text), path, constraints=constraints)
        self._depth -= 1
        self._indexes_of[key] = self._indexes
        self._indexes = outer.then(self._indexes)

    def read_lines(
        self, lines: Iterable[tuple[int, str]], path: Path, *, constraints: bool = False
    ) -> None:
        """Adds numbered lines of `path`: options and requirements."""
        for number, raw in lines:
            line, where = _expand_variables(raw).strip(), f"{path}, line {number}"
            if not line or PROMPT.fullmatch(line):
                continue
            is_condas = path in self._lists_of_conda
            if constraints or not pasted_lines.take(
                line, where, self._project, is_condas=is_condas
            ):
                self._line(line, path.parent, where, constraints)

    def _line(self, line: str, folder: Path, where: str, constraints: bool) -> None:
        text, editable, hashes = "", False, []
        for part in _BEFORE_OPTION.split(line):
            option = _OPTION.fullmatch(part.strip())
            if not option:
                text = f"{text} {part}".strip()
                requirement.check_length(text, where)
                continue
            name, value = option[1], option[2].strip("'\"")
            if name == "--hash":
                hashes.append(_hash(value, where))
            elif name in ("-e", "--editable") and value:
                text, editable = _unquoted(option[2]), True
            else:
                self._option(name, value, folder, where)
        if not text:
            if hashes:
                hint = "end the line before it with a backslash"
                raise BadInput(f"{where}: --hash belongs to no requirement", hint=hint)
            return
        entry = requirement.parse(text, folder, where, self._project, editable=editable)
        entry = replace(entry, hashes=tuple(hashes) or entry.hashes)
        if constraints:
            self._project.constraints.append(_constraint(entry, editable=editable))
        else:
            requirement.add(entry, self._project)

    def _option(self, name: str, value: str, folder: Path, where: str) -> None:
        project = self._project
        requirement.check_length(name + value, where)
        if name in _WITHOUT_EFFECT:
            project.notices.append(f"{where}: {name} is ignored")
        elif name == "--require-hashes":
            project.requires_hashes = where
        elif name == "--no-index":
            self._add_indexes(Indexes(disabled=True))
        elif not value:
            raise BadInput(
                f"{where}: {name} is not an option of a requirements file, or lacks its value"
            )
        elif name in ("-r", "--requirement"):  # pip takes these as requirements even below a -c
            self.read(_included(value, folder, where))
        elif name in ("-c", "--constraint"):
            self.read(_included(value, folder, where), constraints=True)
        elif name == "--no-binary":
            _choose_format(value, project.no_binary, project.only_binary)
        elif name == "--only-binary":
            _choose_format(value, project.only_binary, project.no_binary)
            project.notices.append(f"{where}: {name} is not enforced, but wheels are preferred")
        else:
            self._add_indexes(_index_option(name, value, folder, where, project))
        if _count(project.indexes) > _MOST_INDEXES:
            raise BadInput(f"{where}: more than {_MOST_INDEXES} indexes are named, the limit")

    def _add_indexes(self, indexes: Indexes) -> None:
        self._indexes = self._indexes.then(indexes)
        self._project.indexes = self._project.indexes.then(indexes)


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined at backslashes, each with the number at which it starts."""
    first = 1
    pending: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if not pending:
            first = number
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield first, _join(pending)
            pending = []


def _join(parts: list[str]) -> str:
    """A backslash may stand inside a word, so it adds no space, except before an option."""
    return "".join(f" {part}" if part.startswith("--") else part for part in parts)


def _expand_variables(line: str) -> str:
    """As in pip, only `${NAME}` counts, and one that is not set stays as it is written."""
    return re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line)


def _unquoted(value: str) -> str:
    """A quote at the end alone closes a marker's string."""
    if value.startswith(("'", '"')):
        return value.replace(value[0], "", 2)
    return value


def _hash(value: str, where: str) -> str:
    if not re.fullmatch(r"sha(256|384|512):[0-9a-f]+", value.lower()):
        raise BadInput(
            f"{where}: {redact(value)[:80]!r} is not a hash", hint="write --hash=sha256:DIGITS"
        )
    return value.lower()


def _constraint(entry: Pin | Local, *, editable: bool) -> Pin:
    """A constraint installs nothing, so it has to name the package that it limits."""
    if isinstance(entry, Local) or editable:
        raise BadInput(
            f"{entry.where}: a local or editable project cannot be a constraint",
            hint="move the line to a requirements file",
        )
    if not re.match(r"[\w+]+://", entry.text):
        return entry
    wheel = re.match(r"\S*/([\w.]+)-[^/\s]*\.whl\b", entry.text)
    if not wheel:
        raise BadInput(
            f"{entry.where}: a constraint has to name its package", hint="write NAME @ ADDRESS"
        )
    return replace(entry, text=f"{wheel[1]} @ {entry.text}")


def _included(value: str, folder: Path, where: str) -> Path:
    if value.startswith("file:"):
        value = unquote(re.sub("^file:(//)?", "", value))
    elif "://" in value:
        raise BadInput(
            f"{where}: envfix does not fetch requirement files, so it cannot include {value}",
            hint="download the file into the project, and include that copy",
        )
    path = folder / value
    if not os.path.isfile(path):
        raise BadInput(f"{where}: there is no file {path}")
    return path


def _choose_format(value: str, chosen: set[str], opposite: set[str]) -> None:
    """As in pip, a later --no-binary or --only-binary overrides an earlier one."""
    for name in map(normalised, value.replace(",", " ").split()):
        if name == ":none:":
            chosen.clear()
            continue
        if name == _ALL:
            opposite.clear()
        opposite.discard(name)
        chosen.add(name)


def _index_option(name: str, value: str, folder: Path, where: str, project: Project) -> Indexes:
    place = value
    if "://" not in value:
        place = str((folder / value).absolute())
        project.spellings.setdefault(place, os.path.normpath(value))
    if name in ("-i", "--index-url"):
        return Indexes(default=place)
    if name in ("-f", "--find-links"):
        return Indexes(find_links=(place,))
    if name == "--extra-index-url":
        return Indexes(extra=(place,))
    if name == "--trusted-host":
        return Indexes(trusted_hosts=(value,))
    raise BadInput(f"{where}: {name} is not an option of a requirements file")


def _count(indexes: Indexes) -> int:
    return len(indexes.extra) + len(indexes.find_links) + len(indexes.trusted_hosts)
