"""Code that a package's record lists, and that is not there."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from envfix.environment.search_path import PathOrigin, names_in
from envfix.environment.survey import Survey
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.packages.stack import PYPI, Package, normalised

# Images are often slimmed by these, and nothing that a job imports is in them.
_SPARE = ("/tests/", "/test/", "/include/", "/share/")


def is_foundation(db: Database, name: str) -> bool:
    """Whether `check` looks at this package's files. All packages' would take it too long."""
    core = ("libtorch", "numpy", "numpy-base", "triton", "nccl", "cudnn", "libcudnn")
    return name in db.torch_family or name in core or among(name, db.translations.cuda_wheels)


def missing_files(
    db: Database, survey: Survey, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[Package, list[str]]]:
    """Of the environment's own packages. pip removes the files of conda's that it replaces."""
    of_pip = [
        each for each in survey.found if each.place.source is PathOrigin.OWN and not each.is_conda
    ]
    for each in of_pip:
        if is_wanted(each.name) and (absent := _absent(each.place.folder, each.files)):
            yield Package(each.name, each.version, origin=PYPI), absent
    replaced = {each.name for each in of_pip}
    for package in survey.own.packages:
        name = db.names.pypi_names.get(package.name, normalised(package.name))
        whole = {"libtorch": "torch", "numpy-base": "numpy"}.get(name, name)
        if not package.build or whole in replaced or not is_wanted(name):
            continue
        if absent := _absent(survey.prefix, _files_of(survey.prefix, package)):
            yield package, absent


def _files_of(prefix: Path, package: Package) -> list[str]:
    """Only the list is parsed. The rest of a record is several times as long."""
    record = prefix / f"conda-meta/{package.name}-{package.version}-{package.build}.json"
    text = record.read_text("utf-8", errors="replace")
    try:
        files = json.JSONDecoder().raw_decode(text, text.index("[", text.index('"files":')))[0]
    except ValueError:
        return []
    return list(files)


def _absent(root: Path, files: Iterable[str]) -> list[str]:
    """One listing of each folder is far quicker than a look at each file, above all over NFS."""
    by_folder: dict[str, list[str]] = {}
    for path in files:
        if path.endswith((".py", ".so", "/torch_shm_manager")) or ".so." in path:
            folder, _, name = path.rpartition("/")
            by_folder.setdefault(folder, []).append(name)
    absent = []
    for folder, names in by_folder.items():
        if not folder.startswith("..") and not any(part in f"/{folder}/" for part in _SPARE):
            present = set(names_in(f"{root}/{folder}"))
            absent += [os.path.join(folder, name) for name in names if name not in present]
    return absent
