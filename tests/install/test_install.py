"""`envfix install` against local channels."""

import json
import random
import signal
import subprocess

import pytest

from support.channel import serving
from support.cli import with_tmpfs
from support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_it_links_for_the_final_path_and_says_how_to_activate(site):
    hooks = {
        "etc/conda/activate.d/a.sh": "export HOOKED=yes",
        "etc/conda/env_vars.d/a.json": '{"SET": "$(a) b"}',
    }
    result = site.install(site.lock(site.tool("1", **hooks)))
    line = next(
        line for line in result.out.splitlines() if line.startswith("activate: ")
    ).removeprefix("activate: ")
    shell = subprocess.check_output(["bash", "-c", f'{line}; tool; echo "$HOOKED $SET"'], text=True)
    assert shell == f"1 {site.prefix}\nyes $(a) b\n"
    assert "conda activate" not in result.out
    assert site.tidy()


def test_a_second_run_changes_nothing_and_a_damaged_environment_is_repaired(site):
    lock = site.lock(site.tool("1"))
    site.install(lock)
    assert "already holds" in site.install(lock).out
    (site.prefix / "bin/tool").unlink()
    assert "Installed" in site.install(lock).out
    assert site.says().startswith("1 ")


@pytest.mark.parametrize("http", [False, True])
def test_a_wrong_hash_is_refused_every_time(site, http):
    good = site.tool("1")
    with serving(site.root / "served") as server:
        line = site.over_http(good, server) if http else good
        assert site.install(site.lock(line)).code == 0
        for _ in range(2):
            result = site.install(site.lock(line[:-8] + "0" * 8))
            assert result.code == 3
            assert "does not have the hash" in result.err
    assert site.says().startswith("1 ")


@pytest.mark.parametrize("fault", [404, 401, 500, "cut"])
def test_a_failed_update_leaves_the_old_environment_and_a_rerun_finishes(site, fault):
    site.install(site.lock(site.tool("1")))
    with serving(site.root / "served") as server:
        lock = site.lock(
            *(
                site.over_http(line, server)
                for line in (site.channel.add("data", "1"), site.tool("2"))
            )
        )
        server.faults["tool-2"] = fault
        result = site.install(lock)
        assert result.code == 3
        assert f"cannot download {server.url}" in result.err
        assert len(server.requests) < 12
        assert site.says().startswith("1 ")
        assert site.tidy()
        server.faults.clear()
        assert site.install(lock).code == 0
    assert site.says().startswith("2 ")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_download_leaves_no_environment(site, number):
    with serving(site.root / "served") as server:
        lock = site.lock(site.over_http(site.tool("1"), server))
        server.faults["tool"] = "stall"
        process = site.start(lock)
        wait_for(lambda: server.requests)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=20)[1]
        assert process.returncode in (128 + number, -signal.SIGKILL)
        assert not site.prefix.exists()
        server.faults.clear()
        assert site.install(lock).code == 0
    assert site.tidy()


def test_killed_at_the_last_moment_the_old_environment_comes_back(site):
    site.install(site.lock(site.tool("1")))
    killed = site.install(site.lock(site.tool("2", **{"bin/.tool-post-link.sh": "kill -9 $PPID"})))
    assert killed.code == -signal.SIGKILL
    assert site.says().startswith("1 ")
    assert site.tidy()
    failing = site.install(
        site.lock(site.tool("3", **{"bin/.tool-post-link.sh": "echo no licence >&2; exit 1"}))
    )
    assert failing.code == 3
    assert "no licence" in failing.err
    assert site.says().startswith("1 ")
    assert site.tidy()


def test_two_installs_at_once_take_turns(site):
    slow = {"bin/.tool-post-link.sh": "sleep 1"}
    processes = [
        site.start(site.lock(site.tool(version, **slow), name=version)) for version in "12"
    ]
    assert [process.wait(60) for process in processes] == [0, 0]
    (record,) = site.prefix.glob("conda-meta/*.json")
    assert site.says().startswith(json.loads(record.read_text())["version"] + " ")
    assert site.tidy()


def test_offline_makes_no_connection(site):
    with serving(site.root / "served") as server:
        lock = site.lock(site.over_http(site.tool("1"), server))
        assert "not in the cache: tool" in site.install(lock, "--offline").err
        site.install(lock)
        site.prefix = site.root / "second"
        assert site.install(lock, "--offline").code == 0
        assert len(server.requests) == 1


def test_what_is_linked_is_the_copy_that_was_checked(site):
    lock = site.lock(site.tool("1"))
    site.install(lock)
    site.channel.add("tool", "1", files={"bin/tool": "#!/bin/sh\necho swapped"})
    site.prefix = site.root / "second"
    assert site.install(lock).code == 0
    assert site.says().startswith("1 ")


def test_a_folder_that_is_no_environment_is_left_alone(site):
    site.prefix.mkdir()
    (site.prefix / "thesis.tex").write_text("years")
    assert site.install(site.lock(site.tool("1"))).code == 2
    assert [path.name for path in site.prefix.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("header", "subdir", "code", "message"),
    [
        ("# envfix-lock: 1\n# needs-glibc: 2.99", "linux-64", 1, "needs glibc 2.99"),
        ("", "linux-ppc64le", 1, "is for linux-ppc64le"),
        (f"# envfix-lock: 1\n# download-bytes: {10**16}", "linux-64", 3, "not enough disk space"),
        (
            f"# envfix-lock: 1\n# min-download-bytes: {10**16}",
            "linux-64",
            3,
            "not enough disk space",
        ),
        ("# envfix-lock: 1\n# packages: 2", "linux-64", 2, "cut short"),
    ],
)
def test_what_rules_it_out_is_found_before_any_download(site, header, subdir, code, message):
    with serving(site.root / "served") as server:
        result = site.install(
            site.lock(
                site.over_http(site.tool("1"), server).replace("linux-64", subdir), header=header
            )
        )
    assert (result.code, server.requests, site.prefix.exists()) == (code, [], False)
    assert message in result.err


def test_glibc_is_checked_for_another_tools_lock_too(site):
    result = site.install(
        site.lock(site.channel.add("tool", "1", depends=["__glibc >=2.99,<3.0.a0"]))
    )
    assert (result.code, site.prefix.exists()) == (1, False)


@pytest.mark.parametrize("full", ["cache", "envs"])
def test_a_full_disk(site, mount_namespaces, full):
    (site.root / full).mkdir()
    site.prefix = site.root / "envs/env"
    lock = site.lock(
        site.channel.add(
            "large", "1", files={"share/large": random.Random(0).randbytes(3 << 20).hex()}
        )
    )
    result = site.install(lock, before=with_tmpfs(site.root / full, "1m"))
    assert (result.code, site.prefix.exists()) == (3, False)
    assert "space" in result.err


def test_a_lock_for_other_gpus_is_warned_about_before_the_download(site, nvml):
    site.env |= nvml("575.57.08", "K80")
    result = site.install(site.lock(site.channel.add("pytorch", "2.10.0", "cuda129_py313_h0_303")))
    assert result.code == 0
    assert result.err.index("no kernels for GPU 0") < result.err.index("Downloading")


@pytest.mark.network
def test_python_files_get_their_bytecode(modern):
    command = [modern / "bin/python", "-B", "-v", "-c", "import torch, sympy"]
    loaded = [
        line
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
        if "code object from" in line
    ]
    assert len(loaded) > 500
    assert [line for line in loaded if not line.endswith(".pyc'")] == []
