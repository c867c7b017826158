"""Reads the user's source around a line: its text, and the loops and branches that it is in."""

import ast
import functools
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.diagnose.ranks.model import Block, Count, Frame
from envfix.diagnose.ranks.places import is_users

_LARGEST = 2 << 20
_LONGEST_CODE = 200
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class _Place:
    code: str = ""
    blocks: tuple[Block, ...] = ()
    counters: tuple[str, ...] = ()  # of all loops of its function
    only_waits: bool = False


def with_source(frame: Frame, numbers: Mapping[str, int] | None = None) -> Frame:
    """`numbers` are the frame's whole-numbered variables. Only loop counters are kept."""
    if not is_users(frame):
        return frame
    place = _place(frame.file, frame.line)
    counts = [Count(name, numbers[name]) for name in place.counters if numbers and name in numbers]
    return replace(frame, code=place.code, blocks=place.blocks, counts=tuple(counts))


def only_waits(frame: Frame) -> bool:
    """Whether the line belongs to a `while` that does nothing but sleep."""
    return is_users(frame) and _place(frame.file, frame.line).only_waits


@functools.lru_cache(maxsize=4096)
def _place(file: str, line: int) -> _Place:
    lines, scope = _parsed(file)
    if not 0 < line <= len(lines):
        return _Place()
    blocks: list[Block] = []
    innermost_loop = None
    for node, child in _path_to(scope, line):
        if isinstance(node, _SCOPES) and child:
            scope, blocks, innermost_loop = node, [], None
        elif isinstance(node, _LOOPS) and child not in node.orelse:
            blocks.append(_loop(node))
            innermost_loop = node
        elif isinstance(node, ast.If) and child:
            blocks.append(Block("if" if child in node.body else "else", node.lineno))
    loops = [node for node in _within(scope, _SCOPES) if isinstance(node, _LOOPS)]
    return _Place(
        code=lines[line - 1].strip()[:_LONGEST_CODE],
        blocks=tuple(blocks),
        counters=tuple(dict.fromkeys(name for loop in loops for name in _counters(loop))),
        only_waits=isinstance(innermost_loop, ast.While) and all(map(_idles, innermost_loop.body)),
    )


@functools.lru_cache(maxsize=64)
def _parsed(file: str) -> tuple[list[str], ast.AST]:
    """Nothing for a file that is missing, or written for a newer Python than ours."""
    try:
        if Path(file).is_file() and Path(file).stat().st_size < _LARGEST:
            with tokenize.open(file) as stream, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                text = stream.read()
                return text.split("\n"), ast.parse(text)
    except (OSError, SyntaxError, ValueError, RecursionError):
        pass
    return [], ast.Module([], [])


def _path_to(node: ast.AST, line: int) -> Iterator[tuple[ast.AST, ast.AST | None]]:
    """Each statement around the line, from the outside in, with the next one."""
    inner = None
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler):
            continue
        if child.lineno <= line <= (child.end_lineno or 0):
            inner = child
    yield node, inner
    if inner:
        yield from _path_to(inner, line)


def _within(node: ast.AST, boundaries: tuple[type, ...]) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, boundaries):
            yield child
            yield from _within(child, boundaries)


def _loop(loop: ast.For | ast.AsyncFor | ast.While) -> Block:
    own = {type(node) for node in _within(loop, (*_SCOPES, *_LOOPS))}
    return Block(
        "while" if isinstance(loop, ast.While) else "for",
        loop.lineno,
        has_break=bool(own & {ast.Break, ast.Return}),
        has_continue=ast.Continue in own,
        counters=_counters(loop),
    )


def _counters(loop: ast.For | ast.AsyncFor | ast.While) -> tuple[str, ...]:
    """`step`, in `for step in range(n)`, `for step, x in enumerate(xs)` or `step += 1`."""
    targets: list[ast.expr] = []
    if not isinstance(loop, ast.While) and "enumerate(" in ast.unparse(loop.iter):
        targets += getattr(loop.target, "elts", [])[:1]
    elif not isinstance(loop, ast.While) and "range(" in ast.unparse(loop.iter):
        targets.append(loop.target)
    for statement in loop.body:
        if isinstance(statement, ast.AugAssign) and ast.unparse(statement).endswith(" += 1"):
            targets.append(statement.target)
    return tuple(target.id for target in targets if isinstance(target, ast.Name))


def _idles(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).rpartition(".")[2] == "sleep"
    return isinstance(statement, ast.Pass | ast.Continue)
