"""requirements.txt, and the same lines under `pip:` in an environment file."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envfix.errors import BadInput
from envfix.files import read_input
from envfix.sites import Indexes
from envfix.stack.project.model import Local, Pin, Project

# A shell's prompt and command, pasted along with the file.
PROMPT = re.compile(
    r"(\([\w.-]+\) +)?(\S*[$%❯]|PS .*>)"  # noqa: RUF001
    r" +(cat|type|more|pip3?|conda|mamba|python3?) .*"
)

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[ =]*(.*)")
_WITHOUT_EFFECT = (
    "--pre",
    "--prefer-binary",
    "--require-hashes",
    "--no-binary",
    "--only-binary",
    "--use-feature",
    "--no-deps",
    "--no-build-isolation",
    "--no-cache-dir",
)
_ADDRESS = re.compile(r"(git\+)?[a-z]+://")
_DEEPEST = 20


def read(path: Path, project: Project, *, constraints: bool = False, depth: int = 0) -> None:
    """Adds the file to `project`. `depth` counts the files through which it is included."""
    if depth > _DEEPEST:
        raise BadInput(f"{path} includes itself, or is included more than {_DEEPEST} files deep")
    lines = _joined(read_input(path, "requirements file"))
    read_lines(lines, path, project, constraints=constraints, depth=depth)


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined at backslashes, each with the number at which it starts."""
    first, pending = 1, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        if not pending:
            first = number
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        if line.endswith("\\"):
            pending += line[:-1] + " "
        else:
            yield first, pending + line
            pending = ""


def read_lines(
    lines: Iterable[tuple[int, str]],
    path: Path,
    project: Project,
    *,
    constraints: bool = False,
    depth: int = 0,
) -> None:
    """Adds numbered lines of `path` to `project`: options and requirements."""
    for number, raw in lines:
        line = _expand_variables(raw).strip()
        where = f"{path}, line {number}"
        if not line or PROMPT.fullmatch(line):
            continue
        if option := _OPTION.fullmatch(line):
            _option(option[1], option[2].strip("'\""), path, where, project, depth)
        else:
            requirement, *trailing = re.split(r"\s+(?=--?[a-z])", line)
            for text in trailing:
                option = _OPTION.fullmatch(text)
                if option and option[1] != "--hash":
                    _option(option[1], option[2], path, where, project, depth)
            add_requirement(requirement, path.parent, where, project, constraints=constraints)


def _expand_variables(line: str) -> str:
    """As in pip, only `${NAME}` counts, and one that is not set stays as it is written."""
    return re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line)


def _option(name: str, value: str, path: Path, where: str, project: Project, depth: int) -> None:
    if name in _WITHOUT_EFFECT:
        project.notices.append(f"{where}: {name} is ignored")
    elif name == "--no-index":
        project.indexes = project.indexes.then(Indexes(disabled=True))
    elif not value:
        raise BadInput(
            f"{where}: {name} is not an option of a requirements file, or lacks its value"
        )
    elif name in ("-r", "--requirement", "-c", "--constraint"):
        included = path.parent / value.removeprefix("file:")
        if not included.is_file():
            raise BadInput(f"{where}: there is no file {included}")
        read(included, project, constraints=name in ("-c", "--constraint"), depth=depth + 1)
    elif name in ("-e", "--editable"):
        add_requirement(value, path.parent, where, project, editable=True)
    else:
        project.indexes = project.indexes.then(_index_option(name, value, path.parent, where))


def _index_option(name: str, value: str, folder: Path, where: str) -> Indexes:
    place = value
    if "://" not in value:
        place = str((folder / value).absolute())
    if name in ("-i", "--index-url"):
        return Indexes(default=place)
    if name in ("-f", "--find-links"):
        return Indexes(find_links=(place,))
    if name == "--extra-index-url":
        return Indexes(extra=(place,))
    if name == "--trusted-host":
        return Indexes(trusted_hosts=(value,))
    raise BadInput(f"{where}: {name} is not an option of a requirements file")


def add_requirement(
    text: str,
    folder: Path,
    where: str,
    project: Project,
    *,
    constraints: bool = False,
    editable: bool = False,
) -> None:
    """Adds a path, which is relative to `folder`; an address; or a PEP 508 requirement."""
    local = _without_file_scheme(text)
    if _is_path(local, editable=editable):
        place, extras = re.split(r"(?=\[[\w, -]*\]$)|$", local, maxsplit=1)
        path = Path(os.path.abspath(folder / place))
        project.local.append(Local(path=path, editable=editable, extras=extras))
    elif _ADDRESS.match(text):
        project.pypi.append(Pin(_named_by_egg(text), where))
    elif constraints:
        project.constraints.append(_pin(text, where))
    else:
        project.pypi.append(_pin(text, where))


def _without_file_scheme(text: str) -> str:
    """`file:./tool` gives `./tool`, and `tool[fast] @ file:./tool` gives `./tool[fast]`."""
    extras = ""
    if named := re.fullmatch(r"[\w.-]+(\[.*\])? *@ *(file:.*)", text):
        extras = named[1] or ""
        text = named[2]
    return re.sub(r"^file:(//)?", "", text) + extras


def _is_path(text: str, *, editable: bool) -> bool:
    if _ADDRESS.match(text):
        return False
    if text.startswith((".", "/")) or re.fullmatch(r"[\w.-]+/[^@;]*|\S+\.whl", text):
        return True
    return editable and "@" not in text


def _named_by_egg(address: str) -> str:
    """`ADDRESS#egg=tool` gives `tool @ ADDRESS`. The fragment's other parts stay."""
    egg = re.search(r"[#&]egg=([\w.-]+(?:\[[\w,-]*\])?)", address)
    if not egg:
        return address
    address = re.sub(r"#egg=[^&]*&", "#", address)
    address = re.sub(r"[#&]egg=[^&]*", "", address)
    return f"{egg[1]} @ {address}"


def _pin(text: str, where: str) -> Pin:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        hint = None
        if re.search(r"\w=\w", text):
            hint = "pip writes == where conda writes ="
        raise BadInput(f"{where}: {text[:80]!r} is not a requirement", hint=hint) from None
    return Pin(str(requirement), where)
