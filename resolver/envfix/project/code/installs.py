"""What a repository's instructions install: files of requirements, folders and packages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envfix.project.code.instructions import NEGATION, Instructions, ShellCommand
from envfix.project.code.repository import joined
from envfix.project.folder import is_aside

_PIP = re.compile(r"(\S*python[\d.]* -m |uv )?(\S*pip3?|mim) install ")
_CONDA = re.compile(r"(conda|mamba|micromamba) (env )?(create|install|update) ")
_OWN_SET_UP = re.compile(r"\S*python[\d.]* (?P<folder>\S*)setup\.py (\S+ )*(develop|install)\b")
_WITH_A_VALUE = (
    *("-f", "--find-links", "-i", "--index-url", "--extra-index-url", "--trusted-host", "-t"),
    *("-c", "--channel", "-n", "--name", "-p", "--prefix", "--no-binary", "--only-binary"),
)
_VERSION_IN_PROSE = (
    r"(?<![\w/.=-])(?:{names})(?:[*`\]]|\(http\S*\))*[ :(*`|]*(?:version[ :]*)?"
    r"(?P<sign>>=|≥|>|={{1,2}}|-)? *[v`*]*(?P<number>\d+\.\d+)(?P<patch>\.\d+)?"
    r"(?P<or_later>\+(?!c)|[`* ]*(?:or|and) (?:later|higher|above|newer|greater))?"
)
_HEADING = re.compile(r"^#{2,}.*|^\*\*.*\*\*:?$|^.+(?=\n[-=]{3,}$)", re.MULTILINE)
_OF_SETTING_UP = re.compile(
    r"install|requi|environment|depend|set ?up|start|usage|prepar|tested|develop|implement|built"
    r"|based|experiment|we use|shields\.io",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class NamedPackage:
    text: str  # as it was written, for pip or for conda
    is_conda: bool
    command: ShellCommand


@dataclass
class Installs:
    files: list[tuple[str, ShellCommand]] = field(default_factory=list)
    folders: dict[str, tuple[str, str]] = field(default_factory=dict)  # its extras, and where
    packages: list[NamedPackage] = field(default_factory=list)


def installs_in(instructions: Instructions) -> Installs:
    found = Installs()
    for command in instructions.commands:
        line = "" if command.is_optional else " ".join(command.words)
        if own := _OWN_SET_UP.match(line):
            _add_folder(found, instructions, own["folder"] or ".", command)
        elif tool := _PIP.match(line) or _CONDA.match(line):
            arguments = command.words[tool[0].count(" ") :]
            _add_arguments(found, instructions, arguments, command, is_conda=tool.re is _CONDA)
    return found


def _add_arguments(
    found: Installs,
    instructions: Instructions,
    arguments: Sequence[str],
    command: ShellCommand,
    *,
    is_conda: bool,
) -> None:
    names_a_file = ("-f", "--file") if is_conda else ("-r", "--requirement")
    words = [part for word in arguments for part in re.split(r"(?<=^--file)=", word)]
    for before, word in zip(["", *words], words, strict=False):
        if before in names_a_file:
            if path := instructions.file_named(word, command):
                found.files.append((path, command))
        elif before in _WITH_A_VALUE or word.startswith("-"):
            continue
        elif "://" not in word and (before == "-e" or word.startswith(".") or "/" in word):
            _add_folder(found, instructions, word, command)
        else:
            found.packages.append(NamedPackage(word, is_conda, command))


def _add_folder(
    found: Installs, instructions: Instructions, word: str, command: ShellCommand
) -> None:
    path, _, extras = word.partition("[")
    folder = joined(command.folder, path)
    if instructions.repository.is_folder(folder) and instructions.repository.is_installable(folder):
        names = [each for each in re.findall(r"[\w-]+", extras) if not is_aside(each)]
        extras = f"[{','.join(names)}]" if names else ""
        found.folders.setdefault(folder, (extras, command.where))


def versions_in_prose(instructions: Instructions, *names: str) -> Iterator[tuple[str, str]]:
    """As in "PyTorch 1.7 or later": a range of versions, and where it stands."""
    pattern = _VERSION_IN_PROSE.format(names="|".join(map(re.escape, names)))
    for path in instructions.documents:
        text = instructions.repository.text(path)
        for found in re.finditer(pattern, text, re.IGNORECASE):
            before, rest = text[: found.start()], text[found.start() :].partition("\n")[0]
            heading = ["", *_HEADING.findall(before)][-1]
            start = before.rpartition("\n")[2]
            sentence = start.rpartition(". ")[2] + rest.partition(". ")[0]
            is_command = re.search(r"(pip3?|conda|mamba|mim) (install|create) ", sentence)
            if is_command or NEGATION.search(sentence):
                continue
            if not _OF_SETTING_UP.search(heading + start + rest):
                continue
            is_floor = found["or_later"] or found["sign"] in (">=", "≥", ">")
            number = found["number"]
            line = text.count("\n", 0, found.start()) + 1
            yield (f">={number}" if is_floor else f"=={number}.*"), f"{path}:{line}"


def torch_of_the_image(instructions: Instructions) -> Iterator[tuple[str, str]]:
    """The same from a Dockerfile's FROM."""
    for path in instructions.set_up_files:
        for number, line in enumerate(instructions.repository.text(path).splitlines(), 1):
            if found := re.match(r"FROM +pytorch/pytorch:(\d+\.\d+)", line):
                yield f"=={found[1]}.*", f"{path}:{number}"
