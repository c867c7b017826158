"""Locks in which git has left a merge conflict."""

import subprocess

import pytest

from envfix.base.errors import BadInput
from envfix.lock import formats
from envfix.lock.formats import Format
from envfix.lock.model import Lock, LockedPackage


def text_of(form, request, *names):
    packages = tuple(
        LockedPackage(f"https://mirror.example/c/linux-64/{name}-1.0-0.conda", "a" * 64, "f" * 32)
        for name in ("python", *names)
    )
    header = {"envfix-lock": "1", "request": request}
    return formats.render(Lock("linux-64", packages, header, ("c",)), form)


def merged(folder, ours, base, theirs, *options):
    for name, text in {"ours": ours, "base": base, "theirs": theirs}.items():
        (folder / name).write_bytes(text.encode())
    command = ["git", "merge-file", "-p", *options, "ours", "base", "theirs"]
    return subprocess.run(command, cwd=folder, capture_output=True).stdout.decode()


@pytest.mark.parametrize("form", Format)
@pytest.mark.parametrize("options", [(), ("--diff3",), ("--marker-size=12",)])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("added", [((), ()), (("a",), ("b",))], ids=["header", "packages too"])
def test_a_conflict_is_refused_and_gives_its_sides(tmp_path, form, options, newline, added):
    ours, base, theirs = (
        text_of(form, request, *names).replace("\n", newline)
        for request, names in (("ours", added[0]), ("base", ()), ("theirs", added[1]))
    )
    text = merged(tmp_path, ours, base, theirs, *options)
    with pytest.raises(BadInput, match=r"env\.lock has an unresolved merge conflict, at line \d"):
        formats.parse(text, "env.lock")
    assert formats.sides_of_conflict(text) == [ours, theirs]
    assert formats.sides_of_conflict(ours) == []


@pytest.mark.parametrize("marker", ["<<<<<<< HEAD", "||||||| base", "=======", ">>>>>>> topic"])
def test_a_marker_that_an_edit_left_behind_is_refused(marker):
    with pytest.raises(BadInput, match="merge conflict, at line 1"):
        formats.parse(f"{marker}\n{text_of(Format.EXPLICIT, '{}')}", "env.lock")


def test_a_conflict_inside_the_base_belongs_to_neither_side():
    inner = "<<<<<<<<< one\nx\n=========\ny\n>>>>>>>>> two\n"
    text = f"top\n<<<<<<< HEAD\na\n||||||| base\n{inner}=======\nb\n>>>>>>> topic\nend"
    assert formats.sides_of_conflict(text) == ["top\na\nend", "top\nb\nend"]
