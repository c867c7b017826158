"""Turns parsed JSON or TOML into frozen dataclasses and back, naming the key at fault."""

import dataclasses
import functools
import types
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")

# Takes the data and its key. Each type's reader is made once, because inspecting types is slow.
Reader = Callable[[Any, str], Any]

# The metadata of a field that `plain` leaves out.
NOT_IN_JSON = {"in_json": False}

_SCALARS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    type(None): "null",
}


class RecordError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key.lstrip('.')}: {problem}" if key else problem)


def load(kind: type[T], data: object, *, ignore_unknown: bool = False) -> T:
    """A class with a `parse` method may also be written as the text that it parses."""
    return cast(T, _reader(cast(Any, kind), ignore_unknown)(data, ""))


def plain(value: object) -> Any:
    """`value` as the dicts, lists and scalars of JSON."""
    if dataclasses.is_dataclass(value):
        fields = [field for field in dataclasses.fields(value) if field.metadata != NOT_IN_JSON]
        return {field.name: plain(getattr(value, field.name)) for field in fields}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, PurePath):
        return str(value)
    return value


@functools.cache
def _reader(kind: Any, ignore_unknown: bool) -> Reader:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda data, key: data
    if kind in _SCALARS:
        return functools.partial(_read_scalar, kind)
    if origin is Literal:
        return functools.partial(_read_choice, arguments)
    if origin in (Union, types.UnionType):
        # All members but the last are scalars, which need no reading.
        *scalars, last = (member for member in arguments if member is not type(None))
        if type(None) in arguments:
            scalars.append(type(None))
        return functools.partial(_read_union, scalars, _reader(last, ignore_unknown))
    if origin is tuple:
        return functools.partial(_read_list, _reader(arguments[0], ignore_unknown))
    if origin is dict:
        return functools.partial(_read_table, _reader(arguments[1], ignore_unknown))
    return functools.partial(_read_record, kind, ignore_unknown)


def _read_scalar(kind: type, data: object, key: str) -> object:
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise RecordError(key, f"expected {_SCALARS[kind]}, not {data!r:.60}")


def _read_choice(choices: tuple[str, ...], data: object, key: str) -> object:
    if data not in choices:
        raise RecordError(key, f"expected one of {', '.join(choices)}, not {data!r:.60}")
    return data


def _read_union(scalars: list[type], read_last: Reader, data: object, key: str) -> object:
    return data if type(data) in scalars else read_last(data, key)


def _read_list(read_item: Reader, data: object, key: str) -> object:
    if not isinstance(data, list | tuple):
        raise RecordError(key, "expected a list")
    return tuple([read_item(item, f"{key}[{index}]") for index, item in enumerate(data)])


def _read_table(read_item: Reader, data: object, key: str) -> object:
    if not isinstance(data, dict):
        raise RecordError(key, f"expected a table, not {data!r:.60}")
    return {name: read_item(item, f"{key}.{name}") for name, item in data.items()}


def _read_record(kind: Any, ignore_unknown: bool, data: object, key: str) -> object:
    if isinstance(data, str) and hasattr(kind, "parse"):
        return _checked(key, kind.parse, data)
    if not isinstance(data, dict):
        expected = "text" if hasattr(kind, "parse") else "a table"
        raise RecordError(key, f"expected {expected}, not {data!r:.60}")
    readers, required = _fields(kind, ignore_unknown)
    if not ignore_unknown and (unknown := data.keys() - readers.keys()):
        raise RecordError(f"{key}.{min(unknown)}", "unknown key")
    if missing := required - data.keys():
        raise RecordError(f"{key}.{min(missing)}", "missing")
    values = {name: readers[name](data[name], f"{key}.{name}") for name in data if name in readers}
    return _checked(key, kind, **values)


def _checked(key: str, make: Any, /, *arguments: object, **values: object) -> object:
    try:
        return make(*arguments, **values)
    except ValueError as error:
        raise RecordError(key, str(error)) from None


@functools.cache
def _fields(kind: type, ignore_unknown: bool) -> tuple[dict[str, Reader], set[str]]:
    """The reader of each field, and the names of those that have no default."""
    readers = {name: _reader(hint, ignore_unknown) for name, hint in get_type_hints(kind).items()}
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.default is field.default_factory is dataclasses.MISSING
    }
    return readers, required
