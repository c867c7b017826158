"""`envfix.api`, as a program uses it."""

import dataclasses
import inspect
import json
import os
import pickle
import signal
import subprocess
import sys

import pytest
import typer

from envfix import api
from envfix.cli.app import app_for
from support.channel import serving
from support.cli import REPOSITORY, envfix, environment

LOG = REPOSITORY / "tests/diagnose/logs/signal-32.log"
A100 = {"gpus": 2, "gpu_model": "A100", "driver": "535", "glibc": "2.28"}
ONLY_FOR_THE_TERMINAL = {"json", "strict", "yes"}


@pytest.fixture(autouse=True)
def machine(monkeypatch, no_driver, likeness, tmp_path):
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)
    for name, value in (no_driver | likeness.env).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def program(text, *, one_core=False):
    # On one core, the main thread most often overtakes a thread that has just woken it.
    pin = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if one_core else []
    command = [*pin, sys.executable, "-W", "error::RuntimeWarning", "-c", text]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def test_inside_an_event_loop_it_prints_nothing_and_ends_normally():
    assert program(f"""
import asyncio
from envfix import api

async def main():
    locked = api.lock("torchvision", latest=True, torch_from="conda-forge", **{A100})
    assert locked.stack == "torch 2.10.0 (CUDA 12.9), python 3.13.16", locked
    api.lock(gpus=0, latest=True, output="env.lock")
    assert api.install("env.lock", "env").changed
    assert api.diagnose({str(LOG)!r}).findings[0].cause == "python-bug"

asyncio.run(main())
""") == (0, "")


def test_a_program_that_ends_straight_after_rattlers_last_answer_does_not_crash():
    """Run through `asyncio.run`, about every second of these ends in SIGSEGV or SIGABRT."""
    text = "from envfix.lock.backends.conda import Index; Index('linux-64').records('python')"
    assert {program(text, one_core=True) for _ in range(8)} == {(0, "")}


def test_ctrl_c_during_a_download_reaches_the_program_which_ends_normally(
    likeness, monkeypatch, tmp_path
):
    with serving(likeness.folder.parent) as server:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
        monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
        api.lock(gpus=0, latest=True, output="env.lock")
        server.faults[".tar.bz2"] = "stall"
        assert program("""
import os, signal, threading
from envfix import api

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def interrupt(event):
    if event.kind == "start":
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

try:
    api.install("env.lock", "env", progress=interrupt)
except KeyboardInterrupt:
    print("interrupted")
""") == (0, "interrupted\n")
    assert not (tmp_path / "env").exists()


def test_variables_and_signals_are_left_as_they_were(monkeypatch, tmp_path):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, ())

    (tmp_path / "condarc").write_text("proxy_servers: {https: 'http://127.0.0.1:9'}")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "bin/python").chmod(0o755)
    before = state()
    api.lock(gpus=0, latest=True)
    assert api.run("python", prefix=tmp_path).returncode == 1
    assert api.burnin(tmp_path, node_health=True).node_fault is False
    assert state() == before


def test_a_sites_proxy_is_used_although_no_variable_stays(likeness, monkeypatch, tmp_path):
    with serving(tmp_path) as proxy, serving(likeness.folder.parent) as mirror:
        (tmp_path / "condarc").write_text(f"proxy_servers: {{http: '{proxy.url}'}}")
        for name in ("HTTP_PROXY", "NO_PROXY", "http_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", mirror.url)
        with pytest.raises(api.Unavailable):
            api.lock(gpus=0, latest=True)
    assert (proxy.requests[0].startswith(mirror.url), mirror.requests) == (True, [])


def test_run_and_node_health_work_off_the_main_thread():
    assert program("""
import asyncio, sys
from envfix import api

async def main():
    job = await asyncio.to_thread(api.run, sys.executable, "-c", "import sys; sys.exit(5)")
    assert (job.returncode, job.verdict, job.findings[0].id) == (5, "fail", "job-failed"), job
    assert not (await asyncio.to_thread(api.burnin, node_health=True)).node_fault

asyncio.run(main())
""") == (0, "")


def test_a_result_has_the_fields_of_the_commands_json(tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.1.2\nnumpy==2.0.1")
    for result, command in [
        (api.check("freeze.txt", gpus=0), ["check", "freeze.txt", "--gpus", "0"]),
        (api.diagnose(LOG), ["diagnose", LOG]),
        (api.burnin(node_health=True), ["burnin", "--node-health"]),
        (api.catalog_list(), ["catalog", "list"]),
        (api.db_list(), ["db", "list"]),
    ]:
        printed = envfix(*command, "--json", env=os.environ).json
        assert json.loads(json.dumps(result.to_json())) == printed
        assert [key for key in printed if not hasattr(result, key)] == []


def test_progress_comes_as_events_and_a_detected_host_is_a_target(nvml, monkeypatch):
    for name, value in nvml("575.57.08", "5090").items():
        monkeypatch.setenv(name, value)
    host, events = api.detect(), []
    assert (host.verdict, host.gpus[0].compute_capability) == ("pass", "12.0")
    result = api.lock(host=host, torch="<2.6", torch_from="conda-forge", progress=events.append)
    assert [str(event) for event in events[:2]] == ["Solving", "Solving: ended"]
    assert [event.finding for event in events if event.kind == "finding"] == list(result.findings)
    assert (result.verdict, result.path, result.findings[0].id) == ("warn", None, "ptx-only-gpu")
    assert result.text.count("/pytorch-2.5.1-") == 1


def test_a_remedy_is_data_and_no_command_where_no_environment_is_named(tmp_path):
    (tmp_path / "freeze.txt").write_text("torch==2.1.2\nnumpy==2.0.1")
    finding = api.check("freeze.txt", gpus=0).findings[0]
    assert (finding.actions, finding.command) == ((api.PipInstall(("numpy<2",)),), None)


def test_a_failure_is_plain_data_whose_text_needs_no_solver(likeness, monkeypatch):
    with pytest.raises(api.Unfit) as raised:
        api.lock("torchvision", torch="2.11", torch_from="conda-forge", **A100)
    again = pickle.loads(pickle.dumps(raised.value))
    assert "no matching build of torchvision solves beside it" in str(again)
    assert (str(again), again.exit_code) == (str(raised.value), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.lock(python=3.10), "python takes text"),
        (lambda: api.lock(gpus="2"), "gpus is a whole number"),
        (lambda: api.lock(gpus=-1), "gpus is a whole number"),
        (lambda: api.lock(torch_from="pip"), "one of conda-forge, wheels"),
        (lambda: api.lock(format="toml"), "one of explicit, conda-lock"),
        (lambda: api.up(ranks=0), "ranks is a whole number"),
        (lambda: api.burnin("env", start_method="thread"), "one of fork, spawn, forkserver"),
        (lambda: api.diagnose(), "no log"),
        (lambda: api.run(), "no command"),
        (
            lambda: api.db_update("ftp://me:hunter2@mirror.example/db"),
            "^ftp://mirror.example/db is not",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(api.BadInput, match=message):
        call()


def test_every_public_name_has_a_docstring_and_a_place_in_the_manual():
    manual = (REPOSITORY / "docs/api.md").read_text()
    for name in api.__all__:
        assert f"`{name}" in manual, name
        documentation = inspect.getdoc(getattr(api, name))
        assert documentation and not documentation.startswith(f"{name}("), name


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield "_".join((*path, name)), command


@pytest.mark.parametrize(("name", "command"), list(commands(typer.main.get_command(app_for([])))))
def test_every_option_is_a_keyword(name, command):
    function = api.list_locked if name == "list" else getattr(api, name)
    keywords = set(inspect.signature(function).parameters)
    if "options" in keywords:
        shared = api.LockOptions if name in ("lock", "up") else api.ChangeOptions
        keywords |= {field.name for field in dataclasses.fields(shared)}
    options = {text for option in command.params for text in option.opts if text.startswith("--")}
    keywords = {keyword.rstrip("_") for keyword in keywords}  # `from` is Python's own word
    assert {option[2:].replace("-", "_") for option in options} - keywords <= ONLY_FOR_THE_TERMINAL


def test_ctrl_c_ends_the_job_and_then_the_loop():
    assert program("""
import signal
from envfix import api

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    for _ in range(3):
        api.run("sh", "-c", "echo started; kill -INT $PPID; exec sleep 60")
except KeyboardInterrupt:
    print("interrupted")
""") == (0, "started\ninterrupted\n")


def test_a_job_that_cannot_start_says_why():
    assert "No such file" in api.run("echo hi").why_not_started
    with pytest.raises(api.BadInput, match="takes text, not 3"):
        api.run("echo", 3)


def test_run_does_not_pass_a_torch_that_it_cannot_judge(tmp_path):
    (tmp_path / "venv/lib/python3.11/site-packages/torch-2.6.0+rocm6.2.4.dist-info").mkdir(
        parents=True
    )
    (tmp_path / "venv/bin").mkdir()
    (tmp_path / "venv/bin/python").symlink_to(sys.executable)
    result = api.run("true", prefix="venv")
    assert (result.verdict, "NVIDIA only" in result.skipped[0].reason) == ("warn", True)
    script = "raise AssertionError('Torch not compiled with CUDA enabled')"
    assert api.run("python", "-c", script, prefix="venv").findings[0].id == "not-nvidia"


def test_the_result_of_lock_stands_for_its_file():
    locked = api.lock(["numpy", "jinja2"], gpus=0, latest=True, output="env.lock")
    assert api.install(locked, "env").changed
    assert not api.diff(locked, "env")
    with pytest.raises(api.BadInput, match="that lock has no file"):
        api.install(api.lock(gpus=0, latest=True), "env")
