"""Reads a project's folder for the first time: its files, and what is to be inferred."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.knowledge.database import Database
from envfix.lock.inference.reading import RepositoryReading
from envfix.lock.request import Request
from envfix.project import own_file
from envfix.project.files import read_project
from envfix.project.model import EDITABLE_MARK, ReadOptions
from envfix.project.own_file import OwnFiles
from envfix.project.root import folder_of_code
from envfix.project.settings import ProjectSettings, SettingsFile


def first_settings(
    db: Database, file: SettingsFile, options: ReadOptions
) -> tuple[OwnFiles | None, ProjectSettings]:
    """For a bare `up`: the project's files, and its `inferred` and `source`."""
    folder = file.path.parent
    if folder_of_code(file.path) is None:
        return own_file.find(file, options, ()), ProjectSettings()
    reading = RepositoryReading(db, folder)
    found = own_file.find(file, options, reading.pointed_files())
    if not reading.entry_points:
        return found, ProjectSettings()
    paths, extras = (found.paths, found.extras) if found else ((), ())
    declared = read_project(paths, extras, replace(options, may_be_empty=True))
    inferred = reading.inferred(
        declared, options, installs_itself=bool(found and found.is_a_package)
    )
    return found, ProjectSettings(
        inferred=inferred, source="." if _is_untold(folder, paths) else None
    )


def with_folders_read(
    db: Database, request: Request, options: ReadOptions
) -> tuple[Request, list[str]]:
    """For `-f FOLDER`: the request with files in place of its folders, and notices of that."""
    files, notices, read = [], [], None
    for path in request.files:
        if not os.path.isdir(path):
            files.append(path)
            continue
        reading = RepositoryReading(db, path)
        has_code = bool(reading.entry_points)
        found = own_file.in_folder(
            path, request.extras, options, reading.pointed_files(), has_code=has_code
        )
        if found:
            files += found.paths
            notices.append(found.notice)
            request = replace(request, extras=request.extras or found.extras)
        if has_code and not (read or request.inferred):
            read = path, reading, bool(found and found.is_a_package)
    if read:
        path, reading, is_a_package = read
        declared = read_project(files, request.extras, options, request.local)
        inferred = reading.inferred(declared, options, installs_itself=is_a_package)
        if is_a_package and path.resolve() not in (each.path for each in request.local):
            inferred[f"{EDITABLE_MARK}."] = "the project is a package"
        source = path if _is_untold(path, files) else None
        request = replace(request, inferred=tuple(inferred.items()), source=source)
    return replace(request, files=tuple(files)), notices


def _is_untold(folder: Path, files: Sequence[Path]) -> bool:
    """Whether the files alone would not lead to this folder of code."""
    return not files or folder_of_code(files[0]) != folder.resolve()
