"""`undo` brings back exactly the last state, and loses nothing that the user has done since."""

import os
import shutil

import pytest

from envfix.lock.on_disk import previous_path
from support.cli import envfix
from support.site import SITE, files_in

pytestmark = pytest.mark.slow


def as_conda_would(site, line):
    """Adds a package to the environment, without envfix's knowing."""
    other = site.root / "other"
    envfix("install", site.lock(line, name="other.lock"), "-p", other, env=site.env)
    (record,) = other.glob("conda-meta/*.json")
    shutil.copy(record, site.prefix / "conda-meta")
    shutil.copytree(other / "share", site.prefix / "share", dirs_exist_ok=True)
    with (site.prefix / "conda-meta/history").open("a") as history:
        history.write(f"==> 2030-01-01 00:00:00 <==\n# cmd: conda\n+mine::{record.stem}\n")
    shutil.rmtree(other)


def test_it_needs_no_archive_and_a_second_one_takes_the_first_back(site):
    site.install(site.lock(site.tool("1", **{"share/private/a": "1"})))
    (site.prefix / "share/private").chmod(0o700)
    first = files_in(site.prefix)
    site.install(site.lock(site.tool("2"), site.channel.add("data", "1")))
    second = files_in(site.prefix)
    for folder in ("cache", "served"):
        shutil.rmtree(site.root / folder)
    for expected in (first, second, first):
        assert site.undo("--offline").code == 0
        expected.pop("conda-meta/envfix/proof.json", None)
        assert files_in(site.prefix) == expected
    assert (site.prefix / "share/private").stat().st_mode & 0o777 == 0o700
    assert len(list(site.prefix.glob("conda-meta/envfix/undo/files-*"))) == 1


def test_a_package_of_the_users_that_a_lock_adopted_stays(site):
    tool, mine = site.tool("1"), site.channel.add("mine", "1")
    site.install(site.lock(tool))
    as_conda_would(site, mine)
    site.install(site.lock(tool, mine))
    assert site.undo().code == 0
    assert (site.prefix / "share/mine").read_text() == "1"


def test_a_package_that_the_user_added_after_a_takeover_stays(site):
    site.install(site.lock(site.tool("1")))
    shutil.rmtree(site.prefix / "conda-meta/envfix")
    (site.prefix / "conda-meta/envfix-lock").unlink()
    site.install(site.lock(site.tool("2")))
    as_conda_would(site, site.channel.add("mine", "1"))
    assert site.undo().code == 0
    assert (site.says()[0], (site.prefix / "share/mine").read_text()) == ("1", "1")
    history = (site.prefix / "conda-meta/history").read_text()
    assert "+mine::mine-1-0" in history and history.rindex("tool-1-0") > history.index("mine-1-0")


def test_a_version_that_the_user_has_put_in_place_of_a_changed_package_stays(site):
    def tqdm(version):
        files = {f"{SITE}/tqdm.py": version, f"{SITE}/tqdm-{version}.dist-info/METADATA": ""}
        return site.channel.add("tqdm", version, files=files)

    site.install(site.lock(site.tool("1"), tqdm("4")))
    site.install(site.lock(site.tool("2"), tqdm("5")))
    shutil.rmtree(site.prefix / SITE / "tqdm-5.dist-info")
    site.pip_install("tqdm")
    assert "Left as you installed them since: tqdm 1" in site.undo().err
    assert {path.name for path in (site.prefix / SITE).iterdir()} == {"tqdm.py", "tqdm-1.dist-info"}
    assert (site.says()[0], (site.prefix / SITE / "tqdm.py").read_text()) == ("1", "pip's")


def test_the_user_is_asked_before_it_removes_what_their_package_needs(site):
    tool = site.tool("1")
    site.install(site.lock(tool))
    site.install(site.lock(tool, site.channel.add("data", "1")))
    as_conda_would(site, site.channel.add("mine", "1", depends=["data"]))
    assert "this removes data, which your mine 1 needs" in site.undo().err


def test_it_refuses_to_bring_packages_back_for_a_python_that_has_gone(site):
    python = site.channel.add("python", "3.11.9")
    site.install(site.lock(python, site.tool("1")))
    site.install(site.lock(python, site.tool("2")))
    (site.prefix / "conda-meta/python-3.11.9-0.json").unlink()
    as_conda_would(site, site.channel.add("python", "3.12.1"))
    before, result = files_in(site.prefix), site.undo()
    assert (result.code, "has got another Python" in result.err) == (2, True)
    assert files_in(site.prefix) == before


def test_edits_since_the_change_are_saved_and_lines_in_activate_stay(site):
    site.install(site.lock(site.tool("1")))
    site.install(site.lock(site.tool("2", **{"etc/conda/activate.d/a.sh": "", "etc/new": "stock"})))
    (site.prefix / "etc/new").write_text("tuned")
    with (site.prefix / "activate").open("a") as script:
        script.write("export MINE=1\n")
    assert "etc/new" in site.undo().err
    assert site.saved() == {"etc/new": "tuned"}
    script = (site.prefix / "activate").read_text()
    assert "MINE=1" in script and "a.sh" not in script


def test_an_edit_that_it_gave_back_is_still_the_users(site):
    site.install(site.lock(site.tool("1", **{"etc/tool.conf": "stock"})))
    (site.prefix / "etc/tool.conf").write_text("tuned")
    site.install(site.lock(site.tool("2")))
    shutil.rmtree(site.prefix / "envfix-saved")
    site.undo()
    assert (site.prefix / "etc/tool.conf").read_text() == "tuned"
    site.undo()
    assert site.saved() == {"etc/tool.conf": "tuned"}


@pytest.mark.parametrize("date", [1e9, 4e9])
@pytest.mark.parametrize("changed_last", ["environment", "lock"])
def test_what_changed_last_is_told_without_a_clock(site, changed_last, date):
    first, second, third = (site.lock(site.tool(version)).read_text() for version in "123")
    lock = site.root / "env.lock"
    for before, text in ((third, first), (first, second)):
        previous_path(lock).write_text(before)
        lock.write_text(text)
        site.install(lock)
    if changed_last == "lock":
        previous_path(lock).write_text(second)
        lock.write_text(third)
    else:  # so that to install the previous lock again would fail
        for folder in ("cache", "served"):
            shutil.rmtree(site.root / folder)
    os.utime(previous_path(lock), (date, date))  # as a file server with another time sets it
    assert envfix("undo", "-p", site.prefix, "-o", lock, env=site.env).code == 0
    expected = (second, "2") if changed_last == "lock" else (first, "1")
    assert (lock.read_text(), site.says()[0]) == expected


def test_kept_files_are_counted_and_only_clean_undo_removes_them(site):
    def kept_bytes():
        return envfix("cache", "info", "--json", env=site.env).json["undo_bytes"]

    mine = site.channel.add("mine", "1")
    site.install(site.lock(site.tool("1", **{"share/large": "x" * 100_000})))
    as_conda_would(site, mine)
    site.install(site.lock(site.tool("2"), mine))
    envfix("cache", "clean", "--all", env=site.env)
    assert kept_bytes() > 100_000
    envfix("cache", "clean", "--undo", env=site.env)
    assert (kept_bytes(), site.says()[0]) == (0, "2")
    assert "Downloading 1 package" in site.undo().err
    assert (site.says()[0], (site.prefix / "share/mine").read_text()) == ("1", "1")
