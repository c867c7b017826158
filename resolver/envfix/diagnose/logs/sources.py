"""Finds and opens the log files of a run: plain, compressed, or in a folder."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import json
import lzma
import os
import re
import shlex
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

from envfix.base.errors import BadInput
from envfix.base.files import open_input
from envfix.base.text import join_names
from envfix.diagnose.logs.excerpts import excerpts
from envfix.diagnose.ranks.dumps import is_dump_among_other_files
from envfix.knowledge.database import Database

MOST_FILES = 1024

_MOST_ENTRIES = 50_000
_LOG_NAME = re.compile(
    r"(?:\.(?:log|out|err|jsonl|[oe][0-9]+)|(?:log|out|err)\w*\.txt|std(?:out|err))"
    r"(?:\.[0-9]+)?(?:\.(?:gz|bz2|xz))?$",
    re.IGNORECASE,
)
_SLURM_JOB = re.compile(r"slurm[-_]([0-9]+)")
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def log_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        files += _in_folder(path) if os.path.isdir(path) else [path]
    if len(files) > MOST_FILES:
        hint = "give the launcher's log, or those of a few ranks"
        raise BadInput(f"{len(files)} logs are more than the limit of {MOST_FILES}", hint=hint)
    return list(dict.fromkeys(files))


def errors_left_out(files: Sequence[Path]) -> list[Path]:
    """A job's standard error, where it lies beside the standard output that was given."""
    beside = (path.with_suffix(".err") for path in files if path.suffix == ".out")
    return [path for path in beside if path not in files and _has_content(path)]


def read_log(db: Database, path: Path, *, among: int) -> str:
    """The parts that could matter. The more logs it is `among`, the less of each is kept."""
    try:
        with _opened(path) as stream:
            text = excerpts(db, stream, among)
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        hint = "unpack what is left of it, and give that"
        raise BadInput(f"{path} is damaged or cut short: {error}", hint=hint) from None
    except OSError as error:
        raise BadInput(f"cannot read the log {path}: {error.strerror or error}") from None
    except UnicodeError:
        raise BadInput(f"{path} starts as UTF-16 text, but is not") from None
    if text.count("\N{REPLACEMENT CHARACTER}") > len(text) / 4:
        hint = "unpack it first: only gzip, bzip2 and xz are read as they are"
        raise BadInput(f"{path} is not text", hint=hint)
    return text


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with open_input(path) as given:
        stream = io.BufferedReader(cast(io.RawIOBase, given))
        try:
            start = stream.peek(8)
            unpack = next((f for magic, f in _UNPACKERS.items() if start.startswith(magic)), None)
            if unpack:
                yield unpack(stream)
            elif json.detect_encoding(start) == "utf-16":  # as Windows' `>` writes
                yield cast(BinaryIO, codecs.EncodedFile(stream, "utf-8", "utf-16", "replace"))
            else:
                yield stream
        finally:
            stream.detach()  # standard input stays open


def _in_folder(folder: Path) -> list[Path]:
    found = list(itertools.islice(_files_below(folder), _MOST_ENTRIES + 1))
    if len(found) > _MOST_ENTRIES:
        hint = "give the folder of one run's logs"
        raise BadInput(f"{folder} has more than {_MOST_ENTRIES} files", hint=hint)
    logs = sorted(path for path in found if _is_log(path) or is_dump_among_other_files(path))
    if not logs:
        hint = f"if they have other names: envfix diagnose {shlex.quote(str(folder))}/*"
        raise BadInput(f"{folder} has no file named like a log (.log, .out, .err)", hint=hint)
    jobs = sorted({int(job[1]) for path in logs if (job := _SLURM_JOB.match(path.name))})
    if len(jobs) > 1:
        raise BadInput(
            f"{folder} has the logs of several jobs: {join_names(map(str, jobs))}",
            hint=f"give those of one: envfix diagnose {shlex.quote(str(folder))}/*{jobs[-1]}*",
        )
    return logs


def _is_log(path: Path) -> bool:
    return bool(_LOG_NAME.search(path.name)) and path.is_file()


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "site-packages"]
        yield from (Path(parent, name) for name in names)


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0
