"""Compiles Python files. Where Python cannot write them, `import torch` takes twice as long."""

import json
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envfix.install.replacement import source_of

_MOST_COMPILERS = 16  # login nodes have hundreds of cores, and other users
# Packages' own test suites are a third of the source, and no job imports them.
_LEFT_OUT = ("__pycache__", "tests")


def compile_bytecode(staging: Path, python: Path | None = None) -> None:
    """Python's own compileall keeps the bytecode that a package ships, if that is up to date."""
    python = python or staging / "bin/python"
    libraries = [folder for folder in staging.glob("lib/python[0-9].*") if not folder.is_symlink()]
    if not libraries or not python.exists():
        return
    sources = [source for library in libraries for source in _sources(library)]
    sources.sort(key=lambda source: source.stat().st_size, reverse=True)  # for even shares
    if not sources:
        return
    workers = min(len(os.sched_getaffinity(0)), _MOST_COMPILERS, len(sources))

    def compile_share(worker: int) -> None:
        names = b"\n".join(os.fsencode(source.path) for source in sources[worker::workers])
        command = [str(python), "-I", "-S", "-m", "compileall", "-qq", "-i", "-"]
        # Packages ship files that are not meant to compile, so the exit status says nothing.
        subprocess.run(command, input=names, capture_output=True, check=False)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(compile_share, range(workers)))


def _sources(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False) and entry.name not in _LEFT_OUT:
            yield from _sources(entry.path)
        elif entry.name.endswith(".py") and entry.is_file():
            yield entry


def add_to_conda_records(staging: Path) -> None:
    """Lists each package's bytecode in its record, so that conda removes it with the package.

    A folder that is left with nothing but bytecode would still be imported, as an empty package.
    """
    compiled: dict[str, list[str]] = {}
    for path in staging.glob("lib/python[0-9].*/**/__pycache__/*.pyc"):
        name = str(path.relative_to(staging))
        compiled.setdefault(source_of(name), []).append(name)
    for path in staging.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        listed = set(record["files"])
        added = sorted({name for source in listed for name in compiled.get(source, ())} - listed)
        if added:
            record["files"] += added
            record["paths_data"]["paths"] += ({"_path": n, "path_type": "pyc_file"} for n in added)
            path.write_text(json.dumps(record, indent=2))
