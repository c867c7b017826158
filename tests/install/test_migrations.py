"""Environments that earlier releases wrote are opened, changed and undone.

Each file in released/environments has the date and text of all that such a release left.
"""

import json
import os
from pathlib import Path

import pytest

from envfix.install import journal
from envfix.install.state import read_state
from support.cli import envfix
from support.packages import write
from support.site import files_in

pytestmark = pytest.mark.slow

ENVIRONMENTS = Path(__file__).parents[1] / "released/environments"


def lay_out(site, name):
    """Returns the lock's line for each version of the package `data`."""
    for path, (date, text) in json.loads((ENVIRONMENTS / f"{name}.json").read_text()).items():
        write(site.root, {path: text.replace("ROOT", str(site.root))})
        os.utime(site.root / path, ns=(date, date))
    return {version: site.channel.add("data", version) for version in "123"}


def shared(site):
    return files_in(site.prefix / "share")


@pytest.mark.parametrize("name", ["first-release", "previous-lock", "copy-beside", "repaired"])
def test_it_is_read_without_a_write_and_is_changed_and_undone(site, name):
    data, before = lay_out(site, name), files_in(site.prefix)
    assert envfix("diff", site.prefix, site.prefix).code == 0
    assert files_in(site.prefix) == before
    packages = shared(site)
    assert site.install(site.lock(data["3"])).code == 0
    assert shared(site) == {"data": "3"}
    assert site.undo().code == 0
    assert (shared(site), site.tidy()) == (packages, True)


@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        ("previous-lock", {"data": "1", "extra": "mine"}),
        ("copy-beside", {"data": "1", "extra": "1"}),
        ("repaired", {"data": "1"}),
    ],
)
def test_its_last_change_is_undone_and_done_again(site, name, earlier):
    lay_out(site, name)
    later, copy = shared(site), files_in(site.root / "my env.before-envfix")
    for expected in (earlier, later):
        assert site.undo().code == 0
        assert shared(site) == expected
    assert set(site.saved().values()) <= {"mine"}
    assert files_in(site.root / "my env.before-envfix") == copy


def test_to_install_the_same_lock_keeps_the_way_back(site):
    lay_out(site, "previous-lock")
    (site.root / "env.lock").write_text(read_state(site.prefix).lock_text)
    result = site.install(site.root / "env.lock")
    assert "already holds" in result.out
    assert "'extra'" in (site.prefix / "conda-meta/history").read_text()
    site.undo()
    assert shared(site) == {"data": "1", "extra": "mine"}


def test_a_package_that_was_added_after_the_copy_was_made_stays(site):
    lay_out(site, "copy-beside")
    write(site.prefix, {"share/htop": "3", "conda-meta/htop-3-0.json": '{"files": ["share/htop"]}'})
    site.undo()
    assert shared(site) == {"data": "1", "extra": "1", "htop": "3"}
    assert not [*site.prefix.glob("activate"), *site.prefix.glob("conda-meta/envfix-*")]


def test_an_interrupted_change_is_refused_and_then_taken_back(site):
    lay_out(site, "interrupted")
    path = journal.Places(site.prefix).journal
    steps = [json.loads(line) for line in path.read_text().splitlines()]
    for step in (step for step in steps if "files" in step):  # they have other inodes here
        step["files"] = {name: journal.identity(site.prefix / name) or [] for name in step["files"]}
    path.write_text("".join(f"{json.dumps(step)}\n" for step in steps))
    assert "was interrupted" in envfix("check", "-p", site.prefix).err
    assert "Taking back" in site.undo().err
    assert shared(site) == {"data": "1"}
    assert sorted(os.listdir(site.prefix / "conda-meta")) == ["data-1-0.json", "history"]
    assert not (site.root / "my env.before-envfix").exists()


def test_what_the_first_release_left_when_it_was_killed_is_put_right(site):
    lock = site.lock(site.tool("1"))
    site.install(lock)
    (site.root / ".my env.envfix").mkdir()
    site.prefix.rename(site.root / ".my env.envfix/old")
    (site.prefix / "conda-meta").mkdir(parents=True)
    (site.prefix / "conda-meta/envfix-unfinished").touch()
    (site.prefix / "result").write_text("saved meanwhile")
    assert "already holds" in site.install(lock).out
    assert site.saved()["result"] == "saved meanwhile"
