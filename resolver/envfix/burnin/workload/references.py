"""Finds the functions of a library that must fail when called, without calling them.

A function counts only for what it does on every call, and only for what it expects of another
installed package: a name, a keyword argument, or the way in which a base class calls it.
"""

import ast
import importlib
import inspect
import os
import re
import sys
import time
import types
from typing import Any, Dict, Iterator, List, Optional, Tuple

_SECONDS = 5
_BRANCHES = (ast.If, ast.IfExp, ast.While)
_MAY_NOT_RUN = (ast.Try, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_CHOOSES_BY_VERSION = re.compile("version|hasattr|available|greater", re.IGNORECASE)
_UNKNOWN = object()


def functions_of(package: str) -> Iterator[str]:
    """MODULE:NAME of each function and method in the package's modules that are loaded."""
    deadline = time.monotonic() + _SECONDS
    for name in sorted(sys.modules):
        if _top(name) == package and time.monotonic() < deadline and _uses_others(name):
            yield from (f"{name}:{function}" for function in _read(name)[0])


def _uses_others(module: str) -> bool:
    """Most modules need not be parsed."""
    values = list(getattr(sys.modules[module], "__dict__", {}).values())
    return any(_is_foreign(each, module) for each in values)


def check(module: str, function: str) -> None:
    """Raises what a call would. A function that this release does not have is sound."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        return
    functions, imported = _read(module)
    if function not in functions:
        return
    node = functions[function]
    _check_override(module, function)
    known = dict(imported)
    for each in ast.walk(node) if known else ():
        if isinstance(each, ast.arg):
            known.pop(each.arg, None)
        elif isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            known.pop(each.id, None)
    is_in_use = known and "deprecat" not in ast.dump(node).lower()
    for each in _always_run(node.body) if is_in_use else ():
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load):
            _value(each, known, module)
        elif isinstance(each, ast.Call):
            called = _value(each.func, known, module)
            if isinstance(called, (type, types.FunctionType)) and _is_foreign(called, module):
                misfit = _misfit(each, called)
                if misfit:
                    raise _as_raised_in([module, called.__module__], misfit)


_modules: Dict[str, Tuple[Dict[str, ast.FunctionDef], Dict[str, Any]]] = {}


def _read(module: str) -> Tuple[Dict[str, ast.FunctionDef], Dict[str, Any]]:
    """Its functions, and what it imports from other packages whatever their versions."""
    if module not in _modules:
        path = vars(sys.modules.get(module) or types.ModuleType("")).get("__file__") or ""
        try:
            with open(path, "rb") as file:
                body = ast.parse(file.read()).body if path.endswith(".py") else []
        except (OSError, SyntaxError, ValueError):
            body = []
        functions, imported = {}, set()
        for node in body:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                imported |= {each.asname or _top(each.name) for each in node.names}
            elif isinstance(node, ast.FunctionDef):
                functions[node.name] = node
            elif isinstance(node, ast.ClassDef):
                methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
                functions.update({f"{node.name}.{each.name}": each for each in methods})
        values = list(vars(sys.modules[module]).items()) if body else []
        foreign = {name: x for name, x in values if name in imported and _is_foreign(x, module)}
        _modules[module] = functions, foreign
    return _modules[module]


def _always_run(nodes: List[Any]) -> Iterator[ast.AST]:
    for node in nodes:
        if isinstance(node, _BRANCHES):
            yield from _always_run([node.test])
            if isinstance(node, ast.If) and _CHOOSES_BY_VERSION.search(ast.dump(node.test)):
                return
        elif isinstance(node, ast.BoolOp):
            yield from _always_run(node.values[:1])
        elif isinstance(node, ast.AnnAssign):
            yield from _always_run([node.value] if node.value else [])
        elif not isinstance(node, _MAY_NOT_RUN):
            yield node
            yield from _always_run(list(ast.iter_child_nodes(node)))


def _value(node: ast.AST, known: Dict[str, Any], user: str) -> Any:
    """What a dotted name stands for, as far as it leads through other packages' modules."""
    if isinstance(node, ast.Name):
        return known.get(node.id, _UNKNOWN)
    holder = _value(node.value, known, user) if isinstance(node, ast.Attribute) else None
    if not isinstance(node, ast.Attribute) or not isinstance(holder, types.ModuleType):
        return _UNKNOWN
    if not _is_foreign(holder, user):
        return _UNKNOWN
    try:
        return getattr(holder, node.attr)
    except AttributeError:
        folders = vars(holder).get("__path__") or ()
        entries = [each for folder in folders for each in os.listdir(folder)]
        if node.attr in map(_top, entries):  # a submodule, which some other import may load
            return _UNKNOWN
        message = f"module '{holder.__name__}' has no attribute '{node.attr}'"
        raise _as_raised_in([user], AttributeError(message)) from None
    except Exception:
        return _UNKNOWN


def _misfit(call: ast.Call, called: Any) -> Optional[TypeError]:
    """For a keyword argument that it does not take."""
    try:
        signature = inspect.signature(called, follow_wrapped=False)
    except (TypeError, ValueError):
        return None
    keywords = {each.arg: None for each in call.keywords if each.arg}
    try:
        signature.bind_partial(**keywords)
    except TypeError as error:
        return TypeError(f"{called.__qualname__}() {error}")
    return None


def _check_override(module: str, function: str) -> None:
    """The constructor of another package's base class calls it with arguments that it lacks.

    Other methods of the base class do not count: sound libraries have overrides that those break.
    """
    class_name, _, name = function.partition(".")
    owner = vars(sys.modules[module]).get(class_name)
    method = vars(owner).get(name) if isinstance(owner, type) else None
    if owner is None or not isinstance(method, types.FunctionType) or name.startswith("__"):
        return
    for base in owner.__mro__:
        if name not in vars(base) or not _is_foreign(base, module):
            continue
        constructor = _read(base.__module__)[0].get(f"{base.__name__}.__init__")
        misfits = [
            _misfit(each, method)
            for each in (ast.walk(constructor) if constructor else ())
            if isinstance(each, ast.Call) and _is_call_on_self(each.func, name)
        ]
        if misfits and misfits[0] and all(misfits):
            raise _as_raised_in([base.__module__, module], misfits[0])


def _is_call_on_self(node: ast.AST, name: str) -> bool:
    is_named = isinstance(node, ast.Attribute) and node.attr == name
    return is_named and getattr(getattr(node, "value", None), "id", None) == "self"


def _is_foreign(thing: Any, user: str) -> bool:
    """Whether it is from another installed package.

    torch does not count: libraries name its parts for other builds and other makers' GPUs.
    """
    if not issubclass(type(thing), (types.ModuleType, types.FunctionType, type)):
        return False
    is_module = issubclass(type(thing), types.ModuleType)
    top = _top(str(getattr(thing, "__name__" if is_module else "__module__", "")))
    path = getattr(sys.modules.get(top), "__file__", None) or ""
    is_installed = "-packages" in path or not path.startswith(os.path.dirname(os.__file__))
    return bool(path) and is_installed and top not in ("torch", _top(user))


def _as_raised_in(modules: List[str], error: Exception) -> Exception:
    """`modules` are those that the traceback of a real call would end with."""
    vars(error)["envfix_modules"] = modules
    return error


def _top(name: str) -> str:
    return name.partition(".")[0]
