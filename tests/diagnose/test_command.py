"""`envfix diagnose` as a user runs it. `--job` is in burnin/test_cluster.py, under a real Slurm."""

import gzip
import json

import pytest

from support.cli import envfix
from support.logs import CASES, OUT_OF_MEMORY, SITE, prefixed, steps, traceback, uncaught
from support.packages import write

DONE = "Training complete\n"


def diagnose(log, *options):
    return envfix("diagnose", "-", "--json", *options, input=log)


def test_a_healthy_log_passes():
    result = diagnose((CASES / "healthy-warnings.log").read_text())
    assert (result.code, result.json["verdict"], result.json["outcome"]) == (0, "pass", "finished")


def test_an_exception_that_the_run_outlived_is_a_warning():
    result = diagnose(traceback("OSError: truncated image") + steps() + DONE)
    assert (result.code, result.json["verdict"], result.json["outcome"]) == (0, "warn", "finished")


def test_a_log_that_just_stops_says_where_and_when():
    log = prefixed("2026-01-02 03:04:05 ", steps())
    result = diagnose(log)
    assert (result.code, result.json["verdict"]) == (0, "warn")
    assert result.json["outcome"] == "unfinished"
    assert "2026-01-02 03:04:05" in result.evidence
    assert "step 29" in result.evidence
    assert diagnose(log, "--strict").code == 1


def test_the_report_shows_what_came_before_the_end():
    log = prefixed("2026-01-02 03:04:05 ", steps())
    log += uncaught(OUT_OF_MEMORY, prefix="[rank3]: ")
    for rank in range(3):
        log += uncaught("RuntimeError: Connection closed by peer", prefix=f"[rank{rank}]: ")
    out = " ".join(envfix("diagnose", "-", input=log).out.split())
    assert out.startswith("The run failed. last progress: 2026-01-02 03:04:05 epoch 1")
    assert "rank 3: torch.OutOfMemoryError" in out
    assert "ranks 0, 1, 2: RuntimeError: Connection closed by peer" in out


def test_the_text_report_has_evidence_remedy_and_folklore_and_no_escapes():
    result = envfix(
        "diagnose",
        CASES / "sigkill-one-line.log",
        "-",
        input="x \x9b31m\x07 terminated with signal SIGKILL",
    )
    assert result.code == 1
    for part in (
        "host-oom (likely)",
        "signal SIGKILL",
        "remedy: ",
        "will not help: Changing the Python",
        "FAIL: host-oom",
    ):
        assert part in result.out
    assert result.out.replace("\n", "").isprintable()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_log_stays_text_and_keeps_its_secrets(options):
    error = "ValueError: [bold red]x[/] \x1b[2J\x9b31m \x07 \u202e $(id)"
    error += " https://me:SECRET1@h.example/a?token=SECRET2"
    result = envfix("diagnose", "-", *options, input=traceback(error, "a\x1b]0;T\x1b\\.py"))
    assert result.code == 1
    assert "[bold red]x[/]" in result.out
    assert "SECRET" not in result.out
    assert result.out.replace("\n", "").isprintable()


def test_a_rank_of_thousands_of_digits():
    result = diagnose("RuntimeError: boom\n[rank" + "9" * 5000 + "]: x\n")
    assert (result.code, result.json["first_rank"]) == (1, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        (gzip.compress(bytes(range(256)) * 9), "is not text"),
        (gzip.compress(steps(900).encode())[:-300], "cut short"),
    ],
)
@pytest.mark.slow
def test_what_is_no_log_is_refused(content, message):
    result = envfix("diagnose", "-", input=content)
    assert result.code == 2
    assert message in result.err


def test_a_folder_as_torchrun_fills_it(tmp_path):
    errors = ["RuntimeError: Connection closed by peer", OUT_OF_MEMORY]
    for rank, error in enumerate(errors):
        folder = tmp_path / f"none_x/attempt_0/{rank}"
        folder.mkdir(parents=True)
        (folder / "stdout.log").write_text(steps())
        (folder / "stderr.log.gz").write_bytes(gzip.compress(uncaught(error).encode()))
    (tmp_path / "weights.pt").write_bytes(bytes(range(256)))
    result = envfix("diagnose", tmp_path, "--json")
    assert (result.causes, result.json["first_rank"]) == (["gpu-oom"], 1)
    assert len(result.json["logs"]) == 4


def test_a_folder_of_several_jobs_is_refused(tmp_path):
    for job in (7, 8):
        (tmp_path / f"slurm-{job}.out").write_text(steps())
    result = envfix("diagnose", tmp_path)
    assert result.code == 2
    assert "several jobs: 7, 8" in result.err


def test_standard_error_that_was_not_given_is_missed(tmp_path):
    (tmp_path / "job.out").write_text(steps() + DONE)
    (tmp_path / "job.err").write_text(uncaught(OUT_OF_MEMORY))
    result = envfix("diagnose", tmp_path / "job.out", "--json")
    assert result.json["verdict"] == "warn"
    assert "job.err" in json.dumps(result.json["skipped"])


def test_the_environment_gives_the_real_versions(tmp_path):
    packages = ("python-3.11.9", "peft-0.15.0", "transformers-4.30.2")
    write(tmp_path, {"bin/python": ""} | {f"conda-meta/{each}-0.json": "{}" for each in packages})
    error = "ImportError: cannot import name 'Cache' from 'transformers'"
    log = uncaught(error, f"{SITE}/peft/model.py <module>")
    assert "peft 0.15.0, transformers 4.30.2" in diagnose(log, "-p", tmp_path).first["remedy"]
    assert diagnose(log, "-p", tmp_path / "none").code == 2


@pytest.mark.parametrize(("job", "code"), [("7; id", 2), ("--help", 2), ("7", 3)])
def test_a_job_needs_a_number_and_slurm(job, code):
    assert envfix("diagnose", f"--job={job}", env={"PATH": ""}).code == code
