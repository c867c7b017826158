"""What the user has in an environment survives a change to it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envfix import api
from envfix.install import journal
from support.channel import PLACEHOLDER
from support.cli import envfix
from support.site import CRASH, SITE, files_in

pytestmark = pytest.mark.slow


def test_files_folders_modes_and_additions_to_activate_stay(site):
    site.install(site.lock(site.tool("1", **{"etc/only-in-1": "", "share/old/file": ""})))
    (site.prefix / "etc/private").mkdir(0o700)
    (site.prefix / "etc/private/key").write_text("mine")
    (site.prefix / "etc").chmod(0o750)
    (site.prefix / "empty").mkdir()
    with (site.prefix / "activate").open("a") as script:
        script.write("export MINE=1\n")
    key = (site.prefix / "etc/private/key").stat()

    site.install(site.lock(site.tool("2", **{"etc/conda/activate.d/a.sh": "export HOOK=2"})))
    assert (site.prefix / "etc/private/key").stat() == key
    modes = [(site.prefix / name).stat().st_mode & 0o777 for name in ("etc", "etc/private")]
    assert modes == [0o750, 0o700]
    assert (site.prefix / "empty").is_dir()
    assert not (site.prefix / "share").exists()
    shell = ["bash", "-c", 'source "$0/activate"; echo $MINE $HOOK', site.prefix]
    assert subprocess.check_output(shell) == b"1 2\n"
    assert site.saved() == {}


def test_what_is_in_the_way_or_edited_is_saved_and_undo_puts_it_back(site):
    site.install(site.lock(site.tool("1", **{"etc/tool.conf": "stock"})))
    mine = {"etc/tool.conf": "tuned", "etc/lib.conf": "mine", "data/a": "a", "doc": "a file"}
    for name, text in mine.items():
        (site.prefix / name).parent.mkdir(exist_ok=True)
        (site.prefix / name).write_text(text)
    theirs = {"etc/lib.conf": "theirs", "data": "a file", "doc/index": "in a folder"}
    result = site.install(site.lock(site.tool("2", **theirs)))
    assert theirs.items() <= files_in(site.prefix).items()
    assert site.saved() == mine
    assert "etc/lib.conf" in result.err

    assert site.undo().code == 0
    assert mine.items() <= files_in(site.prefix).items()
    assert site.says().startswith("1 ")


def test_a_failed_change_leaves_every_file_as_it_was(site):
    site.install(site.lock(site.tool("1", **{"share/a/b": "stock", "share/c": "stock"})))
    (site.prefix / "share/c").write_text("edited")
    (site.prefix / "new").write_text("mine")
    (site.prefix / "share/a").chmod(0o700)
    before = files_in(site.prefix)
    failing = {"new/file": "", "bin/.tool-post-link.sh": "exit 1"}
    assert site.install(site.lock(site.tool("2", **failing))).code == 3
    assert files_in(site.prefix) == before
    assert (site.prefix / "share/a").stat().st_mode & 0o777 == 0o700
    assert not (site.prefix / "envfix-saved").exists()


def test_pips_packages_stay_unless_the_lock_has_one_of_their_name(site):
    python = site.channel.add("python", "3.11.9")
    site.install(site.lock(python, site.tool("1")))
    site.pip_install("kept")
    site.pip_install("replaced")
    theirs = {f"{SITE}/replaced/__init__.py": "", f"{SITE}/replaced-2.dist-info/METADATA": ""}
    result = site.install(site.lock(python, site.tool("2", **theirs)))
    names = {path.name for path in (site.prefix / SITE).iterdir()}
    assert names == {"kept.py", "kept-1.dist-info", "replaced", "replaced-2.dist-info"}
    assert "replaced-1" in result.err
    assert site.saved()[f"{SITE}/replaced.py"] == "pip's"


def test_a_new_python_names_only_the_users_own_packages_and_only_once(site):
    of_conda = {f"{SITE}/lib-1.dist-info/INSTALLER": "pip"}
    site.install(site.lock(site.channel.add("python", "3.11.9"), site.tool("1", **of_conda)))
    site.pip_install("mine")
    lock = site.lock(site.channel.add("python", "3.12.1"), site.tool("2"))
    assert "Python: mine-1." in site.install(lock).err
    assert not (site.prefix / "lib/python3.11").exists()
    assert site.install(lock).err == ""
    site.undo()
    assert (site.prefix / SITE / "mine.py").read_text() == "pip's"


def test_a_job_that_writes_inside_the_prefix_loses_nothing(site):
    slow = {"bin/.tool-post-link.sh": "sleep 0.3"}
    site.install(site.lock(site.tool("1")))
    (site.prefix / "runs").mkdir()
    writer = (
        'n=0; until [ -e stop ]; do n=$((n+1)); echo >"$n.out" || exit; sleep 0.01; done; echo $n'
    )
    with subprocess.Popen(["sh", "-c", writer], cwd=site.prefix / "runs", stdout=-1) as job:
        site.install(site.lock(site.tool("2", **slow)))
        (site.prefix / "runs/stop").touch()
        written = int(job.communicate(timeout=20)[0])
    assert len(list(site.prefix.glob("runs/*.out"))) == written


def test_the_user_is_told_first_of_a_job_that_runs_from_the_prefix(site, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, str(value))
    first = site.tool("1", **{"bin/train": "#!/bin/sh\nread line"})
    site.install(site.lock(first))
    questions = []
    with subprocess.Popen([site.prefix / "bin/train"], stdin=subprocess.PIPE) as job:
        only_adds = site.lock(first, site.channel.add("data", "1"))
        assert api.install(only_adds, site.prefix, confirm=questions.append).changed
        with pytest.raises(api.Declined):
            api.install(site.lock(site.tool("2")), site.prefix, confirm=questions.append)
    (question,) = questions
    assert f"in use by {job.pid} (sh train)" in question
    assert site.says().startswith("1 ")


@pytest.mark.parametrize(("point", "code"), [("data", 0), ("share", 3)])
def test_a_folder_that_is_mounted_inside_is_never_changed(site, mount_namespaces, point, code):
    site.install(site.lock(site.tool("1")))
    outside = site.root / "outside"
    for folder in (outside, site.prefix / point):
        folder.mkdir()
    (outside / "d").write_text("precious")
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    mount = [
        "sh",
        "-c",
        'mount --bind "$0" "$1" && shift && exec "$@"',
        outside,
        site.prefix / point,
    ]
    result = site.install(site.lock(site.tool("2", **{"share/x": ""})), before=unshare + mount)
    assert result.code == code
    assert files_in(outside) == {"d": "precious"}
    assert site.says().startswith("1 " if code else "2 ")
    assert ("something is mounted" in result.err) == bool(code)


def test_after_a_crash_the_next_command_takes_the_change_back_and_keeps_new_files(site):
    first = site.lock(site.tool("1"), name="first.lock")
    site.install(first)
    crashing = site.tool("2", **{"new/file": "", "bin/.tool-post-link.sh": CRASH})
    assert site.install(site.lock(crashing)).code == -signal.SIGKILL
    assert "was interrupted" in envfix("burnin", "-p", site.prefix).err
    (site.prefix / "new/result").write_text("saved meanwhile")
    result = site.install(first)
    assert "Taking back" in result.err
    assert "already holds" in result.out
    assert files_in(site.prefix / "new") == {"result": "saved meanwhile"}
    assert site.tidy()


def test_undo_after_a_crash_goes_back_one_step(site):
    site.install(site.lock(site.tool("1")))
    site.install(site.lock(site.tool("2")))
    site.install(site.lock(site.tool("3", **{"bin/.tool-post-link.sh": CRASH})))
    assert site.undo().code == 0
    assert site.says().startswith("2 ")


def test_a_recovery_that_may_not_read_the_old_files_keeps_them_and_the_journal(site, monkeypatch):
    site.install(site.lock(site.tool("1")))
    site.install(site.lock(site.tool("2", **{"bin/.tool-post-link.sh": CRASH})))
    places, lstat = journal.Places(site.prefix), os.lstat
    modes = {folder.stat().st_mode for folder in (*places.work.iterdir(), *places.undo.glob("f*"))}
    assert modes == {places.work.stat().st_mode}  # as open to a group as the environment is

    def as_a_stranger(path):
        if Path(path).is_relative_to(places.undo):
            raise PermissionError(path)
        return lstat(path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "lstat", as_a_stranger)
        journal.leave(site.prefix, remove_prefix=False)
    assert site.undo().code == 0
    assert site.says().startswith("1 ")


def test_an_edit_is_saved_in_a_noarch_package_as_conda_records_it(site):
    site.install(site.lock(site.tool("1", **{f"{SITE}/six.py": "stock"})))
    (record,) = site.prefix.glob("conda-meta/tool-*.json")
    facts = json.loads(record.read_text())
    for entry in facts["paths_data"]["paths"]:
        entry["_path"] = entry["_path"].replace(SITE, "site-packages")
    record.write_text(json.dumps(facts))
    (site.prefix / SITE / "six.py").write_text("patched")
    site.install(site.lock(site.tool("2")))
    assert site.saved() == {f"{SITE}/six.py": "patched"}


def test_undo_gives_another_tools_environment_back_as_it_was(site):
    site.install(site.lock(site.tool("1"), site.channel.add("samtools", "1.9")))
    shutil.rmtree(site.prefix / "conda-meta/envfix")
    for name in ("conda-meta/envfix-lock", "activate"):
        (site.prefix / name).unlink()
    (site.prefix / "conda-meta/history").write_text("# cmd: conda create samtools")
    (site.prefix / "notes").write_text("mine")
    before = files_in(site.prefix)

    result = site.install(site.lock(site.tool("2")))
    assert "- samtools 1.9" in result.err
    assert "envfix did not make" in result.err
    assert not (site.prefix / "share/samtools").exists()

    assert site.undo().code == 0
    assert files_in(site.prefix) == before
    assert site.undo().code == 0
    assert site.says().startswith("2 ")


def test_a_conda_package_that_the_user_added_stays(site):
    other = site.root / "other"
    envfix("install", site.lock(site.channel.add("htop", "3")), "-p", other, env=site.env)
    site.install(site.lock(site.tool("1")))
    shutil.copy(other / "conda-meta/htop-3-0.json", site.prefix / "conda-meta")
    shutil.copytree(other / "share", site.prefix / "share")
    site.install(site.lock(site.tool("2")))
    assert (site.prefix / "share/htop").read_text() == "3"


def test_a_file_of_two_packages_is_the_remaining_ones_when_the_other_goes(site):
    first, second = (site.channel.add(name, "1", files={"share/both": name}) for name in "ab")
    site.install(site.lock(first))
    site.install(site.lock(first, second))
    site.install(site.lock(first))
    assert (site.prefix / "share/both").read_text() == "a"
    assert site.saved() == {}


@pytest.mark.parametrize("damage", ["", "echo edited, with the same size"])
def test_install_restores_an_emptied_or_edited_file_and_saves_the_edit(site, damage):
    lock = site.lock(site.tool("1"))
    site.install(lock)
    tool = site.prefix / "bin/tool"
    edited = damage and damage.ljust(tool.stat().st_size)
    tool.write_text(edited)
    assert "Repairing tool 1" in site.install(lock).err
    assert site.says().startswith("1 ")
    assert site.saved() == ({"bin/tool": edited} if damage else {})


def test_a_script_that_pip_wrote_runs_in_a_prefix_with_a_space(site):
    script = f"#!/bin/sh\n'''exec' {PLACEHOLDER}/bin/tool \"$0\" \"$@\"\n' '''\n"
    lock = site.lock(site.tool("1", **{"bin/torchrun": script}))
    site.install(lock)
    assert subprocess.check_output([site.prefix / "bin/torchrun"], text=True).startswith("1 ")
    os.utime(site.prefix / "bin/torchrun")
    assert "already holds" in site.install(lock).out


@pytest.mark.parametrize("name", ["wide\u3000space", "new\nline", "esc\x1b[0m", "it's $HOME"])
def test_the_printed_line_activates_any_prefix(site, name):
    site.prefix = site.root / name
    result = site.install(site.lock(site.tool("1")))
    (line,) = [line for line in result.out.split("\n") if line.startswith("activate: ")]
    shell = ["bash", "-c", line.removeprefix("activate: ") + '; printf %s "$CONDA_PREFIX"']
    assert subprocess.check_output(shell).decode() == str(site.prefix)


def test_a_colon_in_the_prefix_is_warned_about(site):
    site.prefix = site.root / "a:b"
    assert "PATH cannot hold" in site.install(site.lock(site.tool("1"))).err


def test_a_loop_of_links_is_bad_input(site):
    site.prefix.symlink_to(site.prefix)
    result = site.install(site.lock(site.tool("1")))
    assert (result.code, "loop" in result.err) == (2, True)


def test_envfix_does_not_replace_the_python_that_it_runs_on(site, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, str(value))
    site.install(site.lock(site.channel.add("python", "3.11.9")))
    monkeypatch.setattr(sys, "base_prefix", str(site.prefix))
    with pytest.raises(api.BadInput, match="envfix itself runs on"):
        api.install(site.lock(site.channel.add("python", "3.12.1")), site.prefix)
    assert (site.prefix / "share/python").read_text() == "3.11.9"


def test_nothing_behind_a_link_of_the_users_is_changed(site):
    def package(version):
        return site.channel.add("einops", version, files={f"{SITE}/einops/a.py": version})

    tool = site.tool("1")
    site.install(site.lock(tool, package("1")))
    checkout = site.root / "checkout"
    (site.prefix / SITE / "einops").rename(checkout)
    (site.prefix / SITE / "einops").symlink_to(checkout)
    refused = site.install(site.lock(tool, package("2")))
    assert (refused.code, "a link of yours" in refused.err) == (2, True)
    assert site.install(site.lock(tool)).code == 0
    assert files_in(checkout) == {"a.py": "1"}


def test_pips_version_in_place_of_a_locked_package_stays_whole_when_that_goes(site):
    tool = site.tool("1")
    site.install(site.lock(tool, site.channel.add("tqdm", "4", files={f"{SITE}/tqdm.py": ""})))
    site.pip_install("tqdm")
    site.install(site.lock(tool))
    assert (site.prefix / SITE / "tqdm.py").read_text() == "pip's"


@pytest.mark.parametrize("how", ["undo", "an older file", "a link"])
def test_install_finds_an_edit_that_its_date_does_not_show(site, how):
    lock, tool = site.lock(site.tool("1"), name="first.lock"), site.prefix / "bin/tool"
    site.install(lock)
    tool.write_text("edited")
    os.utime(tool, (1e9, 1e9))
    if how == "undo":
        site.install(site.lock(site.tool("2")))
        site.undo()
    elif how == "a link":
        tool.unlink()
        tool.symlink_to("/nowhere")
    assert "Repairing tool 1" in site.install(lock).err
    assert site.says().startswith("1 ")


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_environment_is_installed_again_for_its_path(site, move):
    lock = site.lock(site.tool("1"))
    site.install(lock)
    site.prefix = Path(move(site.prefix, site.root / "elsewhere"))
    assert "was installed as" in site.install(lock).err
    assert site.says() == f"1 {site.prefix}"
    assert "my env" not in (site.prefix / "activate").read_text()
    assert site.saved() == {}


def test_an_environment_of_the_first_release_comes_back_though_its_lock_is_gone(site):
    site.install(site.lock(site.tool("1"), site.channel.add("htop", "3")))
    shutil.rmtree(site.prefix / "conda-meta/envfix")
    assert "is not at hand" in site.install(site.lock(site.tool("2"))).err
    assert site.undo().code == 0
    assert (site.says()[0], (site.prefix / "share/htop").read_text()) == ("1", "3")


def test_what_a_new_python_cannot_see_is_named(site):
    site.install(site.lock(site.channel.add("python", "3.11.9")))
    (site.prefix / SITE).mkdir(parents=True)
    (site.prefix / SITE / "mine.pth").touch()
    assert "mine.pth" in site.install(site.lock(site.channel.add("python", "3.12.1"))).err
