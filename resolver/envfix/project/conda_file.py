"""environment.yml. It is read as nodes, so that each entry keeps its line."""

import ast
import re
from pathlib import Path

import yaml

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.yaml_limits import check_aliases
from envfix.project import pip_file, requirement
from envfix.project.model import Pin, Project

_SELECTOR = re.compile(r"\s*-[^#]*#.*\[([\w ()]+)\]\s*$")
_SELECTOR_KEY = re.compile(r"sel\((.*)\)")
_SYSTEMS = {
    "linux",
    "unix",
    "win",
    "osx",
    "linux64",
    "linux32",
    "win64",
    "win32",
    "osx64",
    "x86",
    "x86_64",
    "aarch64",
    "arm64",
    "ppc64le",
}
_OPERATORS = {"and", "or", "not", "(", ")"}


class NotAnEnvironment(BadInput):
    """The file is YAML of some other kind."""


def read(path: Path, project: Project, platform: str) -> None:
    """Adds to `project` what the file asks for on `platform`."""
    sections = _mapping(_parse(path, platform))
    if "dependencies" not in sections:
        raise NotAnEnvironment(
            f"{path} has no `dependencies:` section",
            hint="a requirements file needs a name ending in .txt",
        )
    project.channels += [text for _, text in _texts(sections.get("channels"), path)]
    if "variables" in sections:
        project.notices.append(
            f"{path}: `variables:` are not part of a lock; export them in the job"
        )
    pip_reader = pip_file.PipFileReader(project)
    for node in _items(sections["dependencies"], path):
        entries = _mapping(node)
        if not entries:
            project.conda += _pins(node, path)
        for key, value in entries.items():
            if key == "pip":
                pip_reader.read_lines(_texts(value, path), path)
                continue
            selector = _SELECTOR_KEY.fullmatch(key)
            if key and not selector:
                raise _not_a_package(value, path)
            pins = _pins(value, path)
            if not selector or _selected(selector[1], platform):
                project.conda += pins


def _parse(path: Path, platform: str) -> yaml.Node | None:
    """Pasted prompts and other platforms' lines are blanked, so the rest keep their numbers."""
    lines = read_input(path, "environment file").splitlines()
    for index, line in enumerate(lines):
        selector = _SELECTOR.match(line)
        if pip_file.PROMPT.fullmatch(line) or (selector and not _selected(selector[1], platform)):
            lines[index] = ""
    text = "\n".join(lines)
    try:
        check_aliases(text)
        document: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except ValueError as error:
        raise BadInput(f"{path}, {error}") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        number = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", "not YAML")
        raise BadInput(f"{path}, line {number}: {problem}") from None
    return document


def _pins(node: yaml.Node, path: Path) -> list[Pin]:
    """The package that an entry names; none if it is blank."""
    if not isinstance(node, yaml.ScalarNode):
        raise _not_a_package(node, path)
    text = node.value.strip()
    if not text:
        return []
    requirement.check_length(text, _where(node, path))
    return [Pin(text, _where(node, path))]


def _not_a_package(node: yaml.Node, path: Path) -> BadInput:
    return BadInput(f"{_where(node, path)}: expected a package, or `pip:` with a list")


def _where(node: yaml.Node, path: Path) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _mapping(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {str(key.value).lower(): value for key, value in node.value}


def _items(node: yaml.Node | None, path: Path) -> list[yaml.Node]:
    if node is None or node.tag.endswith(":null"):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise BadInput(f"{_where(node, path)}: expected a list, each entry after a '- '")
    return list(node.value)


def _texts(node: yaml.Node | None, path: Path) -> list[tuple[int, str]]:
    """The entries of a list, each with its line number."""
    texts = []
    for item in _items(node, path):
        if not isinstance(item, yaml.ScalarNode):
            raise BadInput(f"{_where(item, path)}: expected one line of text")
        texts.append((item.start_mark.line + 1, item.value))
    return texts


def _selected(expression: str, platform: str) -> bool:
    """conda-build's selectors for platforms. Anything else in brackets is only a comment."""
    words = re.findall(r"\w+|[()]", expression.lower())
    if not set(words) <= _SYSTEMS | _OPERATORS:
        return True
    try:
        tree = ast.parse(" ".join(words), mode="eval")
        return _holds(tree.body, _systems_of(platform))
    except (SyntaxError, RecursionError, MemoryError):  # the last two: nested too deeply to parse
        return True


def _systems_of(platform: str) -> set[str]:
    if platform == "linux-64":
        return {"linux", "unix", "linux64", "x86", "x86_64"}
    return {"linux", "unix", platform.removeprefix("linux-")}


def _holds(node: ast.expr, systems: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in systems
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return not _holds(node.operand, systems)
    if isinstance(node, ast.BoolOp):
        # No short cut: a malformed operand has to be noticed wherever it stands.
        operands = [_holds(operand, systems) for operand in node.values]
        if isinstance(node.op, ast.And):
            return all(operands)
        return any(operands)
    raise SyntaxError("not a selector")
