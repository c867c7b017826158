"""Edits a TOML file of the user's, keeping its comments, layout and line ends."""

import codecs
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envfix.base.errors import BadInput

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_BOM = codecs.BOM_UTF8.decode()


def exact_text(path: Path) -> str:
    """With its byte order mark and its line ends. Empty if there is no such file."""
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except UnicodeDecodeError:
        raise BadInput(f"envfix cannot edit {path}", hint="save it as UTF-8") from None


def as_read(text: str) -> str:
    """An exact text as `read_input` would give it."""
    return text.removeprefix(_BOM).replace("\r\n", "\n")


def edited(path: Path, text: str, edit: Callable[["TOMLDocument"], object]) -> str:
    """The exact `text` of the file `path`, after `edit`."""
    import tomlkit  # only a command that changes the project needs it

    try:
        document = tomlkit.parse(as_read(text))
    except ValueError as error:
        raise BadInput(f"envfix cannot edit {path}: {error}") from None
    edit(document)
    new = tomlkit.dumps(document)
    if "\r\n" in text:
        new = new.replace("\n", "\r\n")
    return _BOM + new if text.startswith(_BOM) else new


def table_at(document: Any, keys: Iterable[str]) -> Any:
    """Makes the tables that are missing."""
    import tomlkit

    outer = list(keys)
    for depth, key in enumerate(outer, 1):
        if key not in document:
            is_inline = isinstance(document, tomlkit.items.InlineTable)
            only_holds_tables = depth < len(outer)
            document[key] = (
                tomlkit.inline_table() if is_inline else tomlkit.table(only_holds_tables)
            )
        document = document[key]
    return document


def set_values(table: Any, values: Mapping[str, object]) -> None:
    """None deletes a key. A list is changed item by item, so that its comments stay."""
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, tuple) and isinstance(table.get(key), list):
            _set_items(table[key], value)
        elif isinstance(value, dict):
            inner = table_at(table, [key])
            changed = {name: each for name, each in value.items() if inner.get(name) != each}
            set_values(inner, dict.fromkeys(inner.keys() - value.keys()) | changed)
        else:
            table[key] = list(value) if isinstance(value, tuple) else value


def insert(array: Any, index: int, item: str) -> None:
    if "\n" in array.as_string():
        array.insert(index, item)
        return
    # On one line, tomlkit leaves out the space after an item that it puts first.
    later = [array.pop() for _ in array[index:]]
    array.extend([item, *reversed(later)])


def _set_items(array: Any, wanted: Collection[str]) -> None:
    for index in reversed(range(len(array))):
        if array[index] not in wanted:
            del array[index]
    for index, item in enumerate(wanted):
        if item not in array:
            insert(array, min(index, len(array)), item)
