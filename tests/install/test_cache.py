"""The cache is trusted with nothing, can be shared, and can be cleaned."""

import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from support.channel import serving
from support.cli import envfix
from support.site import Site, as_user
from support.waiting import wait_for

pytestmark = pytest.mark.slow


def archives(site):
    return sorted(path.name.partition(".tar")[0] for path in site.root.glob("cache/archives/*/*"))


def test_an_edit_in_one_environment_reaches_no_other(site):
    lock = site.lock(site.channel.add("data", "1.0"))
    first, second, third = (site.root / name for name in "abc")
    for site.prefix in (first, second):
        site.install(lock)
    with (first / "share/data").open("r+") as file:
        file.write("6.6")
    site.prefix = third
    site.install(lock)
    assert [(prefix / "share/data").read_text() for prefix in (second, third)] == ["1.0", "1.0"]


@pytest.mark.parametrize("kind", ["emptied", "swapped"])
def test_an_archive_that_is_not_the_locks_is_fetched_again(site, kind):
    with serving(site.root / "served") as server:
        lock = site.lock(site.over_http(site.tool("1"), server))
        site.install(lock)
        (archive,) = site.root.glob("cache/archives/*/*")
        site.tool("2")
        other = (site.channel.folder / "linux-64/tool-2-0.tar.bz2").read_bytes()
        archive.write_bytes(other if kind == "swapped" else b"")
        site.prefix = site.root / "second"
        assert "not in the cache: tool" in site.install(lock, "--offline").err
        assert site.install(lock).code == 0
    assert site.says().startswith("1 ")


def test_ctrl_c_leaves_no_download_behind(site):
    with serving(site.root / "served") as server:
        lines = [
            site.over_http(site.channel.add(f"p{number}", "1"), server) for number in range(20)
        ]
        server.faults["p3-"] = "stall"
        process = site.start(site.lock(*lines))
        wait_for(lambda: len(server.requests) > 10)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=20)
    assert list(site.root.glob("cache/downloads/*")) == []


def test_the_size_of_wheels_counts_against_the_disk(site):
    wheel = f"# pip big @ http://127.0.0.1:9/big-1-py3-none-any.whl#sha256={'0' * 64}"
    header = f"# envfix-lock: 1\n# pypi-download-bytes: {10**16}"
    result = site.install(site.lock(site.tool("1"), wheel, header=header))
    assert (result.code, "not enough disk space" in result.err) == (3, True)


def test_a_cache_that_cannot_be_made_is_named_with_the_way_out(site):
    site.env["ENVFIX_CACHE_DIR"] = "/proc/no-home/cache"
    result = site.install(site.lock(site.tool("1")))
    assert result.code == 3
    assert "cannot use the cache /proc/no-home/cache" in result.err
    assert "ENVFIX_CACHE_DIR" in result.err


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_a_group_shares_one_cache(needs, no_driver, umask):
    needs(os.geteuid() == 0, "root, to act as two users")

    with tempfile.TemporaryDirectory() as name:
        site = Site(Path(name), no_driver)
        for folder in (site.root, site.root / "cache"):
            folder.mkdir(exist_ok=True)
            os.chown(folder, 0, 5000)
            folder.chmod(0o2770)
        common = site.tool("1")
        for number in (5001, 5002):
            site.prefix = site.root / str(number)
            lock = site.lock(common, site.channel.add(f"of-{number}", "1"))
            result = site.install(lock, before=as_user(number, umask))
            assert result.code == 0, result.err
        assert "Downloading 1 package\n" in result.err
        assert all(path.stat().st_mode & 0o040 for path in site.root.glob("cache/archives/**/*"))
        shutil.rmtree(site.root / "5001")
        envfix("cache", "clean", env=site.env, before=as_user(5002, umask))
        assert archives(site) == ["of-5002-1-0", "tool-1-0"]


def test_clean_keeps_what_environments_need_and_what_is_not_ours(site):
    for version in "123":
        site.install(site.lock(site.tool(version)))
    (site.root / "cache/archives/notes.txt").write_text("mine")
    info = envfix("cache", "info", "--json", env=site.env).json
    assert info["environments"] == [str(site.prefix)]
    assert 0 < info["unused_bytes"] < info["used_bytes"]

    assert envfix("cache", "clean", env=site.env).out == f"Freed {info['unused_bytes']} B.\n"
    assert archives(site) == ["tool-2-0", "tool-3-0"]  # the one before is for `undo`
    envfix("cache", "clean", "--all", env=site.env)
    assert archives(site) == []
    assert (site.root / "cache/archives/notes.txt").exists()
    assert site.says().startswith("3 ")


def test_clean_spares_what_an_install_has_downloaded_and_not_yet_unpacked(site):
    with serving(site.root / "served") as server:
        lines = [site.over_http(site.channel.add(name, "1"), server) for name in ("fast", "slow")]
        server.faults["slow-"] = "late"
        process = site.start(site.lock(*lines))
        wait_for(lambda: archives(site))
        envfix("cache", "clean", env=site.env)
        server.closing.set()
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 0, said
    assert (site.prefix / "share/fast").exists()


@pytest.mark.parametrize(("ending", "days"), [(signal.SIGINT, 0), (signal.SIGKILL, 2)])
def test_clean_frees_what_an_install_that_was_given_up_has_downloaded(site, ending, days):
    with serving(site.root / "served") as server:
        lines = [site.over_http(site.channel.add(name, "1"), server) for name in ("fast", "slow")]
        server.faults["slow-"] = "stall"
        process = site.start(site.lock(*lines))
        wait_for(lambda: archives(site))
        process.send_signal(ending)
        process.communicate(timeout=20)
    then = time.time() - days * 24 * 3600
    for path in site.root.glob("cache/*/*"):
        os.utime(path, (then, then))
    envfix("cache", "clean", env=site.env)
    assert archives(site) == []
    assert list(site.root.glob("cache/reservations/*")) == []


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_cleaning_leaves_uvs_own_cache_in_the_same_folder(tmp_path, options):
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv/CACHEDIR.TAG").touch()
    assert envfix("cache", "clean", *options, env={"ENVFIX_CACHE_DIR": tmp_path}).code == 0
    assert (tmp_path / "uv/CACHEDIR.TAG").exists()


def test_a_size_that_is_rounded_down_is_told_as_the_least(site):
    header = f"# envfix-lock: 1\n# min-download-bytes: {128 << 20}"
    result = site.install(site.lock(site.tool("1"), header=header))
    assert "Downloading 1 package, at least 128 MiB\n" in result.err
