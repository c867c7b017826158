"""Locks give small diffs, and two branches conflict over little."""

import difflib
import random
from dataclasses import replace

import pytest

from envfix.api._events import Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.base.errors import BadInput
from envfix.lock import formats
from envfix.lock.assemble import FOR_PIP
from envfix.lock.catalog import store
from envfix.lock.formats import Format
from envfix.lock.meta import LockMeta
from envfix.lock.model import LockedPackage
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.order import in_stable_order
from support.channel import Channel
from support.cli import REPOSITORY
from support.locking import LAPTOP, Site


@pytest.fixture
def site(db, tmp_path, isolated):
    site = Site(db, tmp_path, Channel(tmp_path))
    site.python("3.11.9")
    site.torch("2.5.1", "3.11", "numpy")
    for name in ("numpy", "tqdm", "ruamel.yaml"):
        site.channel.add(name, "1.26.4", depends=["python"])
    site.channel.add("accelerate", "1", depends=["pytorch", "tqdm"])
    for name in ("tool", "other"):
        site.pypi.add(name, "1.0")
    return site


def text_of(lock, form):
    packages = tuple(replace(each, md5="f" * 32) for each in lock.packages)  # for conda-lock
    return formats.render(replace(lock, packages=packages), form)


@pytest.mark.parametrize("form", Format)
@pytest.mark.parametrize("added", ["accelerate", "ruamel.yaml", "pypi:other"])
def test_a_new_package_changes_no_line_but_the_request(site, form, added):
    old = site.lock("numpy", "pypi:tool", torch_from="conda-forge")
    new = site.lock("numpy", "pypi:tool", added, old=old, torch_from="conda-forge")
    diff = difflib.ndiff(*(text_of(lock, form).splitlines() for lock in (old, new)))
    assert [line for line in diff if line.startswith("- ") and "request: " not in line] == []
    assert added.removeprefix("pypi:") in new.meta.named
    assert new.meta.packages == len(new.stack.packages)


@pytest.mark.parametrize("form", Format)
def test_a_lock_that_lost_its_last_lines_is_refused(site, form):
    lines = text_of(site.lock("tqdm", "pypi:tool"), form).splitlines(keepends=True)
    assert not [line for line in lines if " packages: " in line]
    formats.parse("".join(lines).replace("\n", "\r\n"), "lock")
    for count in range(len(lines)):
        with pytest.raises(BadInput):
            formats.parse("".join(lines[:count]), "lock")


def test_a_released_lock_keeps_its_keys_until_it_changes():
    old = formats.read_lock(REPOSITORY / "tests/released/explicit-1.txt")
    header = replace(old.meta, named=("a", "b")).to_header()
    assert (header["packages"], header["download-bytes"], header["named"]) == ("8", "2570", "a b")
    assert LockMeta.from_header(header).last_line is None


def test_dependencies_come_first_whatever_order_the_solver_gives():
    for entry in store.current():
        packages = [file.at("https://mirror.example/c/") for file in entry.files]
        ordered = in_stable_order(packages)
        assert in_stable_order(random.sample(packages, len(packages))) == ordered
        names = [locked.package.name for locked in ordered]
        torch = ordered[names.index("pytorch")]
        needed = {spec.split()[0] for spec in torch.depends}.intersection(names)
        assert needed <= set(names[: names.index("pytorch")])
        assert not any(locked.needs_python for locked in ordered[: names.index("python")])


def test_python_comes_before_the_pip_that_it_depends_on():
    depends = {"pip": ("python >=3",), "python": ("pip", "zlib"), "zlib": (), "a": ("pip",)}
    packages = [
        LockedPackage(f"https://mirror.example/c/noarch/{name}-1-0.conda", "a" * 64, None, needs)
        for name, needs in depends.items()
    ]
    names = [locked.package.name for locked in in_stable_order(packages)]
    assert names == ["zlib", "python", "pip", "a"]


def test_a_note_is_told_once(site):
    def told(*specs, **options):
        site.said.clear()
        lock = site.lock(*specs, **options)
        return lock, any("skip such packages" in event.text for event in site.said)

    old, is_told = told("pypi:tool")
    assert is_told
    assert not told("pypi:tool", "pypi:other", old=old)[1]


def test_who_installs_with_envfix_is_not_warned_of_other_tools(site):
    request, said = request_of(["pypi:tool"], LockOptions()), []
    how, reporter = SolveOptions(), Reporter(said.append)
    new = obtain(site.db, request, [LAPTOP], site.root, how, reporter, will_install=True)
    assert FOR_PIP in new.lock.meta.notes and FOR_PIP not in [event.text for event in said]
