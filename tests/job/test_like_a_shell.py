"""`envfix run` starts and ends a job as a shell would, and no command minds a closed stream."""

import os
import signal
import subprocess
import sys

import pytest

from envfix import api
from support.cli import ENVFIX, REPOSITORY, envfix, environment

LOG = REPOSITORY / "tests/diagnose/logs/size-mismatch.log"
ALL_CLOSED = "<&- >&- 2>&-"
NOTE_OPEN_STREAMS = (
    'for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open="$open$n"; done; echo "$open" > open; exit 7'
)


def redirected(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


@pytest.mark.parametrize(
    ("redirection", "still_open"), [("<&-", "12"), (">&-", "02"), ("2>&-", "01"), (ALL_CLOSED, "")]
)
@pytest.mark.slow
def test_a_closed_stream_is_closed_for_the_job(tmp_path, redirection, still_open):
    job = ["sh", "-c", NOTE_OPEN_STREAMS]
    result = envfix("run", "--", *job, before=redirected(redirection), cwd=tmp_path)
    assert (result.code, result.out) == (7, "")
    assert (tmp_path / "open").read_text().strip() == still_open


def test_a_program_with_a_closed_stream_can_run_a_job(tmp_path):
    program = "import sys; from envfix import api; sys.exit(api.run(sys.argv[1:]).returncode)"
    command = [*redirected("<&- >&-"), sys.executable, "-c", program, "sh", "-c", NOTE_OPEN_STREAMS]
    assert subprocess.run(command, env=environment(), cwd=tmp_path).returncode == 7
    assert (tmp_path / "open").read_text() == "2\n"


@pytest.mark.parametrize(
    ("arguments", "redirection", "code"),
    [
        (["--version"], ">&-", 0),
        (["detect", "--json"], ALL_CLOSED, 0),
        (["diagnose", LOG], ">&-", 1),
        (["diagnose", "-"], "<&-", 2),
        (["check", "-"], "<&-", 2),
        (["diagnose", "no-such.log"], "2>&-", 2),
        (["diagnose", "no-such.log"], "2>/dev/full", 2),
    ],
)
@pytest.mark.slow
def test_other_commands_keep_their_exit_codes(no_driver, arguments, redirection, code):
    result = envfix(*arguments, before=redirected(redirection), env=no_driver)
    assert (result.code, result.out) == (code, "")
    assert "Traceback" not in result.err


@pytest.mark.parametrize("name", ["./my job", "my job"])
def test_a_script_without_a_shebang(tmp_path, name):
    script = tmp_path / "my job"
    script.write_text('printf "%s|" "${0##*/}" "$@"; exit 5\n')
    script.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    result = envfix("run", "--", name, "a b", "-c", cwd=tmp_path, env={"PATH": path})
    assert (result.code, result.out) == (5, "my job|a b|-c|")


@pytest.mark.parametrize(("start", "mode"), [(b"\x7fELF\2\1\1\0", 0o755), (b"true", 0o644)])
def test_a_foreign_binary_and_a_plain_file_are_not_run(tmp_path, start, mode):
    program = tmp_path / "program"
    program.write_bytes(start + b"\necho ran\n")
    program.chmod(mode)
    result = envfix("run", "--", program)
    assert (result.code, result.out) == (126, "")


def test_strict_needs_the_check_to_be_made():
    held = envfix("run", "--strict", "--", "echo", "ran")
    assert (held.code, held.out) == (1, "")
    assert "not checked: no environment is active" in held.err
    assert "not started, because of --strict" in held.err
    assert envfix("run", "--", "echo", "ran").out == "ran\n"


def test_strict_starts_the_job_after_a_check_and_says_when_there_was_none(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    assert api.run("true", prefix=tmp_path, gpus=0, strict=True).started
    monkeypatch.setenv("ENVFIX_ADVISORIES", str(tmp_path / "missing"))
    held = api.run("true", prefix=tmp_path, gpus=0, strict=True)
    assert (held.started, held.verdict) == (False, "fail")
    assert "ENVFIX_ADVISORIES" in held.skipped[0].reason


@pytest.mark.parametrize("number", [40, signal.SIGRTMAX])
def test_a_job_ended_by_a_real_time_signal(number):
    result = envfix("run", "--", "sh", "-c", f"kill -{number:d} $$")
    assert result.code == -number
    assert f"ended by signal {number:d} (Real-time signal" in result.err
    assert "ValueError" not in result.err


def test_a_real_time_signal_reaches_the_job():
    job = "import signal, sys, time; signal.signal(40, lambda *_: sys.exit(7)); print(flush=True); time.sleep(20)"
    command = [ENVFIX, "run", "--", sys.executable, "-c", job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
        process.stdout.readline()
        process.send_signal(40)
        assert process.wait(20) == 7
