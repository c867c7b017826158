"""The commands in a repository's README, Dockerfile, notebooks and shell scripts, as words."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from envfix.project.code.repository import Repository, joined

_GUIDE = re.compile(
    r"(docs?/(en/)?)?(install|setup|get(ting)?[-_]?started|quick[-_]?start|train|usage)\w*"
    r"\.(md|rst|txt)"
)
_SET_UP = re.compile(
    r"((scripts|docker)/)?(dockerfile|(\w+[-_])?(install|setup|env(ironment)?)([-_]\w+)?\.(ba)?sh)"
)
_BEFORE_A_COMMAND = re.compile(
    r"^(?:\s|[-*+>$%!]\s|[!%]|\d+\.\s|RUN\s|\([\w.-]+\)|\S*\$\s|sudo\s)*"
)
_IS_A_COMMAND = re.compile(
    r"(\w+=\S* +)*(\S*(python[\d.]*|pip3?|\.sh|\.py)|\$\{?\w+\}?|cd|conda|(micro)?mamba|uv|mim"
    r"|poetry|(ba|z)?sh|source|sbatch|srun|torchrun|accelerate|deepspeed|mpirun|mpiexec|horovodrun"
    r"|torchpack|nohup|streamlit)( |$)"
)
_OPTIONAL = re.compile(r"optional|baseline|contribut|for develop|documentation", re.IGNORECASE)
NEGATION = re.compile(r"\b(not|never|no longer|broken|unsupported|except)\b|n't", re.IGNORECASE)
_LONGEST_LINE = 4000
_MOST_COMMANDS = 2000  # of one file
_MOST_SCRIPTS = 100


@dataclass(frozen=True)
class ShellCommand:
    words: tuple[str, ...]  # without the variables that are set before it
    folder: str  # where it is typed
    file: str
    line: int
    block: int  # commands of one file with the same number stand together
    is_optional: bool = False  # by the heading above it

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


class Instructions:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository

    @cached_property
    def documents(self) -> list[str]:
        """The README, and then the guides beside it."""
        readmes = [each for each in self._near_the_top if re.fullmatch(r"(?i)readme(\.\w+)?", each)]
        return readmes + [each for each in self._near_the_top if _GUIDE.fullmatch(each.lower())]

    @cached_property
    def set_up_files(self) -> list[str]:
        return [each for each in self._near_the_top if _SET_UP.fullmatch(each.lower())]

    @cached_property
    def told(self) -> list[ShellCommand]:
        """What the documents tell a reader to type, with the scripts that this would run."""
        seen = set(self.documents)
        return [each for path in self.documents for each in self._with_scripts(path, "", seen)]

    @cached_property
    def commands(self) -> list[ShellCommand]:
        """Those that are told, and then those of other files that set things up."""
        notebooks = [each for each in self._near_the_top if each.endswith(".ipynb")]
        others = (*self.set_up_files, *notebooks)
        return [*self.told, *(each for path in others for each in self._commands_in(path, ""))]

    @cached_property
    def python_path(self) -> tuple[str, ...]:
        """The folders that they may put on PYTHONPATH. Empty if none of them sets it."""
        files = dict.fromkeys([*self.documents, *(each.file for each in self.commands)])
        text = "\n".join(map(self.repository.text, files))
        words = re.findall(r"[\w./-]+", " ".join(re.findall(r"PYTHONPATH=\S*", text)))
        tails = (word.split("/", cut)[-1] for word in words for cut in (0, 1, 2))
        named = filter(self.repository.is_folder, (joined("", each) for each in tails))
        return tuple(dict.fromkeys([*named, ""])) if "PYTHONPATH" in text else ()

    def file_named(self, word: str, command: ShellCommand) -> str | None:
        """A path may start with a variable, or be for a folder that an earlier step entered."""
        path = re.sub(r".*(\$\w+|[)}`])/", "", word)
        for folder in (command.folder, "", command.file.rpartition("/")[0]):
            if self.repository.is_file(joined(folder, path)):
                return joined(folder, path)
        ending = "/" + joined("", path)
        elsewhere = [each for each in self.repository.files if each.endswith(ending)]
        return elsewhere[0] if len(elsewhere) == 1 else None

    @cached_property
    def _near_the_top(self) -> list[str]:
        return [
            joined(folder, name)
            for folder in ("", "docs", "doc", "docs/en", "scripts", "docker")
            for name, is_folder in self.repository.entries(folder).items()
            if not is_folder
        ]

    def _with_scripts(self, path: str, folder: str, seen: set[str]) -> Iterator[ShellCommand]:
        for command in self._commands_in(path, folder):
            yield command
            for word in command.words[:3]:
                script = (
                    self.file_named(word, command) if word.endswith((".sh", ".slurm")) else None
                )
                if script and script not in seen and len(seen) < _MOST_SCRIPTS:
                    seen.add(script)
                    yield from self._with_scripts(script, command.folder, seen)

    def _commands_in(self, path: str, start: str) -> Iterator[ShellCommand]:
        folder, block, count, is_optional = start, 0, 0, False
        for number, line in _joined_lines(self.repository.text(path)):
            if line.lstrip().startswith(("```", "~~~")):
                folder, block = start, block + 1
            elif line.startswith("#") and block % 2 == 0 and path.lower().endswith(".md"):
                is_optional = _OPTIONAL.search(line) is not None
            for words in _commands_of(line[:_LONGEST_LINE]):
                count += 1
                if count > _MOST_COMMANDS:
                    return
                if words[0] != "cd":
                    yield ShellCommand(words, folder, path, number, block, is_optional)
                    continue
                places = (joined(each, "".join(words[1:2])) for each in (folder, ""))
                folder = next(filter(self.repository.is_folder, places), start)


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    number = 1
    for line in re.split(r"(?<!\\)\n", re.sub(r"\\[ \t]+\n", "\\\\\n", text)):
        yield number, line.replace("\\\n", " ")
        number += line.count("\n") + 1


def _commands_of(line: str) -> Iterator[tuple[str, ...]]:
    """In prose, a command stands between backticks."""
    if "`" in line and NEGATION.search(line.partition("`")[0].rpartition(". ")[2]):
        return
    for text in re.findall(r"`([^`]+)`", line) or [line]:
        for part in re.split(r"&&|\|\||;\s|\|", re.sub(r"(^|\s)#.*", "", text)):
            part = _BEFORE_A_COMMAND.sub("", part)
            if not _IS_A_COMMAND.match(part):
                continue
            try:
                words = shlex.split(part)
            except ValueError:  # an apostrophe
                words = part.split()
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            if words:
                yield tuple(words)
