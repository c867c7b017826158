"""Writes a project's files, and reads them as envfix does."""

from envfix.project.files import read_project


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


def read(folder, files, *extras, **options):
    """The first of the files."""
    write(folder, files)
    return read_project([folder / next(iter(files))], extras, "linux-64", **options)


def texts(pins):
    return [pin.text for pin in pins]
