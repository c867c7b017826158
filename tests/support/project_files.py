"""Writes a project's files, and reads them as envfix does."""

from envfix.knowledge import database
from envfix.project import files as project_files
from envfix.project.model import ReadOptions


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


def read_options(platform="linux-64", **options):
    lists = database.bundled().ecosystem
    lists = (lists.setup_py_tools, lists.always_required, lists.come_with_torch)
    return ReadOptions(platform, *lists, **options)


def read_project(paths, extras, platform, **options):
    return project_files.read_project(paths, extras, read_options(platform, **options))


def read(folder, files, *extras, **options):
    """The first of the files."""
    write(folder, files)
    return read_project([folder / next(iter(files))], extras, "linux-64", **options)


def texts(pins):
    return [pin.text for pin in pins]
