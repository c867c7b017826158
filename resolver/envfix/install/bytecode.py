"""Gives Python files their bytecode, without which `import torch` takes twice as long wherever it cannot be written."""

import os
import re
import struct
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_MOST_COMPILERS = 16  # login nodes have hundreds of cores, and other users
_HEADER = struct.Struct("<4sIII")  # PEP 552
_LEFT_OUT = ("__pycache__", "tests")  # packages' own test suites are a third of the source, and no job imports them


def compile_bytecode(staging: Path) -> None:
    """Packages ship files that are not meant to compile, so the exit status says nothing."""
    python = staging / "bin/python"
    libraries = [folder for folder in staging.glob("lib/python[0-9].*") if not folder.is_symlink()]
    if not libraries or not python.exists():
        return
    sources: list[os.DirEntry[str]] = []
    for library in libraries:
        tag = "cpython-" + re.sub("[^0-9]", "", library.name)
        sources += [source for source in _sources(library) if not _adopt_shipped(source, tag)]
    sources.sort(key=lambda source: source.stat().st_size, reverse=True)  # for even shares
    workers = min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)

    def compile_share(worker: int) -> None:
        names = b"\n".join(os.fsencode(source.path) for source in sources[worker::workers])
        command = [str(python), "-I", "-S", "-m", "compileall", "-qq", "-i", "-"]
        subprocess.run(command, input=names, capture_output=True, check=False)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(compile_share, range(workers)))


def _sources(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False) and entry.name not in _LEFT_OUT:
            yield from _sources(entry.path)
        elif entry.name.endswith(".py") and entry.is_file():
            yield entry


def _adopt_shipped(source: os.DirEntry[str], tag: str) -> bool:
    """Whether the package's own bytecode serves. Packing rounds times, which leaves much of it stale by one second."""
    path = f"{os.path.dirname(source.path)}/__pycache__/{source.name[:-3]}.{tag}.pyc"
    size, time = source.stat().st_size, int(source.stat().st_mtime)
    try:
        with open(path, "rb") as stream:
            magic, flags, its_time, its_size = _HEADER.unpack(stream.read(_HEADER.size))
            if flags or its_size != size or abs(its_time - time) != 1:
                return (flags, its_size, its_time) == (0, size, time)
            code = stream.read()
    except (FileNotFoundError, struct.error):
        return False
    os.unlink(path)  # it is a hard link into the cache
    Path(path).write_bytes(_HEADER.pack(magic, flags, time, size) + code)
    return True
