"""The one writer: its tries, its mark, and how commands take turns."""

import errno
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from envfix.base.errors import Unavailable
from envfix.base.progress import QUIET
from envfix.environment.reader import Environment
from envfix.host.detect import detect
from envfix.install import mutex
from envfix.install.journal import Places
from envfix.install.plan import InstallRequest, PrefixChange
from envfix.install.transaction import transaction
from envfix.lock.formats import read_lock
from envfix.lock.on_disk import previous_path
from support.cli import envfix, environment, with_tmpfs
from support.packages import write
from support.site import CRASH, SITE, Site, as_user, files_in
from support.waiting import wait_for

pytestmark = pytest.mark.slow

WITHOUT_LOCKS = """
import errno, fcntl, runpy
def flock(*arguments): raise OSError(errno.ENOSYS, "no locks")
fcntl.flock = flock
runpy.run_module("envfix", run_name="__main__")
"""


@pytest.fixture
def begin(site, db, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, str(value))
    return lambda: transaction(site.prefix, db, detect(), QUIET)


def request(site, *lines, **options):
    path = site.lock(*lines, name="next.lock")
    return InstallRequest(lock=read_lock(path), text=path.read_text(), base=site.root, **options)


def of_prefix(site, **options):
    stack = Environment.read(site.prefix).stack
    return PrefixChange(before=stack, stack=stack, **options)


def test_tries_that_are_kept_or_taken_back_are_one_step_for_undo(site, begin):
    lock = site.lock(site.tool("1"), header="# envfix-lock: 1")
    site.install(lock)
    start, files = lock.read_text(), files_in(site.prefix)
    with begin() as change:
        for version, is_kept in (("2", True), ("3", False), ("4", True), ("5", False)):
            tool = site.tool(version, **{f"share/{version}": ""})
            change.apply(request(site, tool, lock_file=lock, old_text=start))
            assert site.says()[0] == version
            if is_kept:
                change.commit()
            else:
                change.take_back()
        assert change.changes.lines() == ["~ tool 1 -> 4"]
    assert "tool-4-0" in lock.read_text() and previous_path(lock).read_text() == start
    assert envfix("undo", "-p", site.prefix, "-o", lock, env=site.env).code == 0
    del files["conda-meta/envfix/proof.json"]
    assert (lock.read_text(), files_in(site.prefix)) == (start, files)


def test_an_edit_between_two_tries_is_saved(site, begin):
    site.install(site.lock(site.tool("1")))
    with begin() as change:
        change.apply(request(site, site.tool("2")))
        change.commit()
        (site.prefix / "bin/tool").write_text("edited")
        change.apply(request(site, site.tool("3")))
        change.commit()
    assert site.saved() == {"bin/tool": "edited"}


def test_others_are_refused_until_the_commit_and_change_nothing(site, begin):
    site.install(site.lock(site.tool("1", **{"bin/python": ""})))
    with begin() as change:
        change.apply(request(site, site.tool("2", **{"bin/python": ""})))
        assert Environment.read(site.prefix).named("tool").version == "2"
        before = files_in(site.prefix)
        for command in (["check"], ["burnin"], ["fix", "--dry-run"]):
            result = envfix(*command, "-p", site.prefix, env=site.env)
            assert (result.code, "under way" in result.err) == (2, True)
        assert files_in(site.prefix) == before
        change.commit()
        assert "under way" not in envfix("check", "-p", site.prefix, env=site.env).err


def test_a_commit_fails_if_its_journal_is_gone(site, begin):
    site.install(site.lock(site.tool("1")))
    with begin() as change:
        change.apply(request(site, site.tool("2")))
        Places(site.prefix).journal.unlink()
        # The first writes its note for `undo` beforehand, which checks the journal too.
        for commit in (change.commit, change.begin().commit):
            with pytest.raises(Unavailable, match="another command has interfered"):
                commit()


def test_a_damaged_package_comes_again_from_its_record_and_the_edit_is_saved(site, begin):
    site.install(site.lock(site.tool("1", **{"share/lost": "stock"})))
    (site.prefix / "share/lost").unlink()
    (site.prefix / "bin/tool").write_text("edited")
    with begin() as change:
        change.apply(
            of_prefix(site, restore=frozenset(Environment.read(site.prefix).stack.packages))
        )
        change.commit()
    assert (site.says()[0], (site.prefix / "share/lost").read_text()) == ("1", "stock")
    assert site.saved() == {"bin/tool": "edited"}


def test_a_venvs_script_is_rewritten_with_its_mode_and_undo_brings_it_back(site, begin):
    write(site.prefix, {"pyvenv.cfg": "version = 3.11.9", "bin/train": "old"})
    (site.prefix / "bin/train").chmod(0o750)
    before = files_in(site.prefix)
    with begin() as change:
        change.apply(of_prefix(site, files={"bin/train": b"new"}))
        change.commit()
    assert files_in(site.prefix) == before | {"bin/train": "new"}
    assert (site.prefix / "bin/train").stat().st_mode & 0o777 == 0o750
    assert site.undo().code == 0
    assert files_in(site.prefix) == before


def test_a_package_that_came_from_no_index_is_saved_when_a_repair_replaces_it(site, begin):
    site.install(site.lock(site.tool("1")))
    for name in ("mine", "public"):
        site.pip_install(name)
    write(site.prefix / SITE, {"mine-1.dist-info/direct_url.json": '{"url": "file:///fork"}'})
    outgoing = frozenset(each.package for each in Environment.read(site.prefix).pip)
    with begin() as change:
        change.apply(of_prefix(site, outgoing=outgoing))
        change.commit()
    assert [name for name in site.saved() if name.endswith(".py")] == [f"{SITE}/mine.py"]


def test_a_plan_for_an_environment_that_has_changed_is_refused(site, begin):
    site.install(site.lock(site.tool("1")))
    plan = of_prefix(site, files={"bin/tool": b""})
    site.pip_install("mine")
    with begin() as change, pytest.raises(Unavailable, match="has changed since"):
        change.apply(plan)


def test_a_file_that_a_record_names_through_a_link_goes_and_comes_back_with_the_link(site):
    site.install(site.lock(site.tool("1", **{"lib64/a": "a"})))
    (site.prefix / "lib").symlink_to("lib64")
    record = site.prefix / "conda-meta/tool-1-0.json"
    facts = json.loads(record.read_text().replace("lib64/a", "lib/a"))
    facts["files"].append("lib")
    facts["paths_data"]["paths"].append({"_path": "lib", "path_type": "softlink"})
    record.write_text(json.dumps(facts))
    assert site.install(site.lock(site.tool("2"))).code == 0
    assert (list(site.prefix.glob("lib*")), site.saved()) == ([], {})
    site.undo()
    assert (site.prefix / "lib").is_symlink() and (site.prefix / "lib/a").read_text() == "a"


def test_without_file_locks_a_second_command_waits_for_the_first(site):
    def start(lock):
        command = [sys.executable, "-c", WITHOUT_LOCKS, "install", lock, "-p", site.prefix]
        return subprocess.Popen(command, env=environment(site.env), stderr=-1, text=True)

    site.install(site.lock(site.tool("1")))
    reached, go = site.root / "reached", site.root / "go"
    script = f"touch '{reached}'; until [ -e '{go}' ]; do sleep 0.05; done"
    with start(site.lock(site.tool("2", **{"bin/.tool-post-link.sh": script}))) as first:
        try:
            wait_for(reached.exists)
            second = start(site.lock(site.tool("3"), name="other.lock"))
            said = second.stderr.readline()
        finally:
            go.touch()
        rest = second.communicate(timeout=60)[1]
    assert said.startswith("Waiting for another envfix") and "~ tool 2 -> 3" in rest
    assert (first.returncode, second.returncode, site.tidy()) == (0, 0, True)


def test_without_file_locks_a_crash_holds_nobody_up(site):
    options = {"program": sys.executable, "env": site.env, "timeout": 50}
    site.install(site.lock(site.tool("1")))
    crashing = site.lock(site.tool("2", **{"bin/.tool-post-link.sh": CRASH}))
    envfix("-c", WITHOUT_LOCKS, "install", crashing, "-p", site.prefix, **options)
    assert Places(site.prefix).holder.exists()
    assert envfix("-c", WITHOUT_LOCKS, "undo", "-p", site.prefix, **options).code == 0
    assert (site.says()[0], site.tidy()) == ("1", True)


def test_a_holder_on_another_machine_counts_as_alive_while_its_file_is_touched(site, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "no locks")

    def beat():
        for number in range(15):
            if "far away" in holder.read_text():
                os.utime(holder, (number, number))
                beats.append(number)
            threading.Event().wait(0.1)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(mutex, "_SILENCE", 1)
    holder, beats = Places(site.prefix).holder, []
    write(holder.parent, {holder.name: json.dumps({"pid space": "far away"})})
    heart = threading.Thread(target=beat)
    heart.start()
    with mutex.exclusive(site.prefix, QUIET):
        assert len(beats) == 15
    heart.join()


def test_a_colleague_takes_back_an_interrupted_change_and_then_undoes_one(needs, no_driver):
    needs(os.geteuid() == 0, "root, to act as two users")
    with tempfile.TemporaryDirectory() as name:
        site = Site(Path(name), no_driver)
        os.chown(site.root, 0, 5000)
        site.root.chmod(0o2770)
        for version, files in (("1", {}), ("2", {}), ("3", {"bin/.tool-post-link.sh": CRASH})):
            site.install(site.lock(site.tool(version, **files)), before=as_user(5001, 0o002))
        undo = ["undo", "-p", site.prefix, "-o", site.root / "none.lock"]
        for version in "21":
            result = envfix(*undo, env=site.env, before=as_user(5002, 0o002))
            assert (result.code, site.says()[0], site.tidy()) == (0, version, True), result.err


def on_few_inodes(site, inodes, script):
    """Runs a shell script in which $0 is envfix, and ./small has only so many inodes."""
    (site.root / "small").mkdir()
    before = [*with_tmpfs(site.root / "small", f"8m,nr_inodes={inodes}"), "sh", "-c", script]
    return envfix(before=before, env=site.env, cwd=site.root)


def test_too_few_inodes_are_found_beforehand(site, mount_namespaces):
    site.lock(site.tool("1", **{f"{SITE}/m{number}.py": "" for number in range(600)}))
    result = on_few_inodes(site, 1000, '"$0" install env.lock -p small/env; ls -A small')
    assert "it needs at least 1,203 files, and its file system has room for 999" in result.err
    assert result.out == ""


def test_a_change_is_taken_back_when_the_inodes_have_run_out(site, mount_namespaces):
    fill = f"n=0; while true 2>/dev/null > '{site.root}'/small/$n; do n=$((n+1)); done; true"
    deep = {f"share/{number}/a/b/c": "old" for number in range(12)}
    site.lock(site.tool("1", **deep), name="first.lock")
    site.lock(site.tool("2", **{"bin/.tool-post-link.sh": fill}))
    script = """"$0" install first.lock -p small/env >&2; "$0" install env.lock -p small/env
        cat small/env/share/11/a/b/c; ls small/env/conda-meta/envfix"""
    result = on_few_inodes(site, 400, script)
    assert "No space left" in result.err and "Traceback" not in result.err
    assert result.out == "oldproof.json\nstate.json\n"


def test_bytecode_is_in_its_packages_record(site):
    python = site.channel.add(
        "python", "3.11.9", files={"bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"'}
    )
    site.install(site.lock(python, site.tool("1", **{f"{SITE}/tool/a.py": ""})))
    (compiled,) = (str(path.relative_to(site.prefix)) for path in site.prefix.rglob("a.*.pyc"))
    record = json.loads((site.prefix / "conda-meta/tool-1-0.json").read_text())
    assert compiled in record["files"]
    assert {"_path": compiled, "path_type": "pyc_file"} in record["paths_data"]["paths"]


def test_condas_history_asks_for_every_locked_package_and_keeps_the_users_pins(site):
    data, history = site.channel.add("data", "1"), site.prefix / "conda-meta/history"
    site.install(site.lock(site.tool("1"), data, site.channel.add("old", "1")))
    assert history.read_text().endswith("# update specs: ['data', 'old', 'tool']\n")
    with history.open("a") as file:
        file.write("==> 2030-01-01 00:00:00 <==\n# update specs: [\"data=1\", 'tool[version=1]']\n")
    site.install(site.lock(site.tool("2"), data))
    assert history.read_text().split("# cmd: envfix\n")[-1].splitlines() == [
        "-conda-forge/linux-64::old-1-0",
        "-conda-forge/linux-64::tool-1-0",
        "+conda-forge/linux-64::tool-2-0",
        "# update specs: ['tool']",
        "# remove specs: ['old']",
    ]
