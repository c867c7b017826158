"""Reading users' files, writing ours, and where the cache lives."""

import contextlib
import hashlib
import io
import json
import os
import sys
from pathlib import Path
from typing import BinaryIO

from envfix.base.errors import BadInput, Unavailable
from envfix.base.text import size

MAX_INPUT_BYTES = 64 << 20


def open_input(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    """`-` is standard input, which is left open."""
    return contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")


def read_input(path: Path, what: str) -> str:
    """The text of a file that the user named; `-` is standard input."""
    try:
        with open_input(path) as stream:
            data = stream.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > MAX_INPUT_BYTES:
        raise BadInput(f"{path} is larger than {size(MAX_INPUT_BYTES)}, the limit for a {what}")
    encoding = json.detect_encoding(data)  # UTF-8, or the UTF-16 that Windows' `>` writes
    text = io.TextIOWrapper(io.BytesIO(data), encoding=encoding, errors="replace").read()
    if "\0" in text:
        raise BadInput(f"the {what} {path} is not UTF-8 text, nor UTF-16")
    return text.replace("\N{NO-BREAK SPACE}", " ")  # as in text copied from a web page


def file_hash(path: Path | str, algorithm: str = "sha256") -> str:
    """The hash of a file's content, in hexadecimal digits."""
    content = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    try:
        if (
            path.exists() and not path.is_file()
        ):  # /dev/stdout or a named pipe, which a rename would destroy
            path.write_text(text, encoding="utf-8")
            return
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with draft.open("w", encoding="utf-8") as stream:
                stream.write(text)
                if (
                    path.exists()
                ):  # only then has a power cut something to lose, and syncing can take long
                    stream.flush()
                    os.fsync(stream.fileno())
                    draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error.strerror}") from None


def cache_dir() -> Path:
    if chosen := os.environ.get("ENVFIX_CACHE_DIR"):
        return Path(chosen).absolute()
    return user_dir("XDG_CACHE_HOME", ".cache")


def user_dir(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}")) / "envfix"


def added_folders(variable: str, name: str) -> list[Path]:
    """Where a site or a user keeps additions of this kind. Later folders have the last word."""
    named = [Path(folder) for folder in os.environ.get(variable, "").split(":") if folder]
    if missing := [folder for folder in named if not folder.is_dir()]:
        raise BadInput(f"{variable} names {missing[0]}, which is not a folder")
    usual = (Path("/etc/envfix") / name, user_dir("XDG_CONFIG_HOME", ".config") / name)
    return [*filter(os.path.isdir, usual), *named]
