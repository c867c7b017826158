"""Step 3: the cause, and a remedy that speaks of this log."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.diagnose.logs.excerpts import excerpts
from envfix.knowledge.conditions import Situation
from envfix.packages.stack import Package, Stack
from support.cli import envfix
from support.logs import (
    CASES,
    OUT_OF_MEMORY,
    SITE,
    TIME_LIMIT,
    cause,
    diagnosis,
    prefixed,
    steps,
    traceback,
    uncaught,
)

STEPS = steps()
HEALTHY = (CASES / "healthy-warnings.log").read_text()
PEER = traceback(
    "RuntimeError: [gloo/pair.cc:534] Connection closed by peer",
    f"{SITE}/torch/distributed/c10d.py",
    "[rank0]: ",
)
LAUNCHER = traceback(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    f"{SITE}/torch/distributed/run.py",
)
WATCHDOG = (
    "[rank0]:[E ProcessGroupNCCL.cpp:563] Watchdog caught collective operation timeout:"
    " WorkNCCL(SeqNum=91)\n"
)
OWN = traceback("ZeroDivisionError: division by zero", prefix="[rank2]: ")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (PEER + OWN + LAUNCHER, "user-code"),
        (WATCHDOG + OWN + "failed (exitcode: -9) local_rank: 0\n", "user-code"),
        (
            WATCHDOG + "E0102 api.py:869] failed (exitcode: -9) local_rank: 1\n" + LAUNCHER,
            "host-oom",
        ),
        (
            WATCHDOG + TIME_LIMIT,
            "collective-mismatch",
        ),
        (
            TIME_LIMIT + "Killed\n" + OWN,
            "killed",
        ),
        (PEER + LAUNCHER, "unknown"),
        (traceback("RuntimeError: CUDA error: unspecified launch failure"), "unknown"),
        (traceback("myproject.BadShard: shard 3 is short"), "user-code"),
        (
            traceback("ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1"),
            "library-mismatch",
        ),
        (traceback("AssertionError"), "user-code"),
        (traceback("ValueError: x").rpartition("    work")[0], "unknown"),
        ("Segmentation fault (core dumped)\n", "unknown"),
        (STEPS + "Killed\n", "host-oom"),
        (
            traceback("RuntimeError: CUDA out of memory. Tried to allocate")
            + STEPS
            + traceback("KeyError: 3"),
            "user-code",
        ),
        (traceback("RuntimeError: Cannot re-initialize CUDA in\nforked subprocess."), "cuda-fork"),
        (json.dumps({"message": traceback("IndexError: no")}), "user-code"),
    ],
)
def test_cause_is_told_from_aftermath(log, expected):
    assert cause(log) == expected


IMPORTING = f"{SITE}/peft/model.py <module>"
INSIDE = f"{SITE}/peft/model.py"


@pytest.mark.parametrize(
    ("log", "expected", "named"),
    [
        (uncaught("KeyError: 'lr'"), "user-code", "/home/user/fit.py:9"),
        (
            uncaught("ModuleNotFoundError: No module named 'cv2'"),
            "missing-package",
            "opencv-python",
        ),
        (uncaught("ModuleNotFoundError: No module named 'models'"), "user-code", "models"),
        (
            uncaught("ImportError: cannot import name 'X' from 'transformers'", IMPORTING),
            "library-mismatch",
            "peft, transformers",
        ),
        (
            uncaught("OSError: We couldn't connect to 'https://hub.example' to load it", INSIDE),
            "network",
            "hub.example",
        ),
        (
            uncaught("OSError: [Errno 116] Stale file handle: '/data/a.npy'"),
            "filesystem",
            "/data/a.npy",
        ),
        (uncaught("RuntimeError: Error building extension 'ops'", INSIDE), "toolchain", "compil"),
        (uncaught("NameError: name 'x' is not defined", INSIDE), "unknown", ""),
        (
            uncaught("EOFError: Ran out of input", f"{SITE}/torch/serialization.py"),
            "user-code",
            "size",
        ),
        (uncaught("OSError: [Errno 98] Address already in use"), "rendezvous", "port"),
        (uncaught(OUT_OF_MEMORY), "gpu-oom", "2.00 GiB"),
        (STEPS + steps(4, start=30, loss="nan"), "numerics", ""),
        (STEPS + TIME_LIMIT, "killed", "job 7 on n1"),
        (
            "".join(WATCHDOG.replace("rank0", f"rank{rank}") for rank in (0, 1, 3)),
            "collective-mismatch",
            "no time-out from rank 2",
        ),
    ],
)
def test_who_is_blamed_and_what_the_remedy_names(log, expected, named):
    (finding,) = diagnosis(log).findings
    assert finding.cause == expected
    assert named in finding.remedy


@pytest.mark.parametrize(("stopped", "expected"), [("03:31", "killed"), ("09:00", "hang")])
def test_a_time_limit_is_a_hang_only_after_a_long_silence(stopped, expected):
    log = "".join(prefixed(f"2026-01-02 03:{minute:02}:00 ", steps(1)) for minute in range(30))
    assert cause(log + TIME_LIMIT.replace("09:00", stopped, 1)) == expected


def test_a_rank_that_only_saw_another_go_did_not_fail_first():
    crashed = "E0102 api.py:869] failed (exitcode: -11) local_rank: 1 (pid: 7) of binary: python\n"
    summary = "Root Cause (first observed failure):\n[0]:\n  rank      : 1 (local_rank: 1)\n"
    found = diagnosis(PEER + crashed + LAUNCHER + summary)
    assert (found.first_rank, "crashed" in found.finding.summary) == (1, True)
    assert diagnosis(PEER).first_rank is None


@pytest.mark.parametrize(("other", "expected"), [(1, None), (-15, 0)])
def test_torchruns_first_rank_counts_only_if_it_ended_the_others(other, expected):
    entry = "  rank      : {} (local_rank: 0)\n  exitcode  : {} (pid: 7)\n  error_file: <N/A>\n"
    summary = f"Failures:\n[1]:\n{entry.format(1, other)}"
    summary += f"Root Cause (first observed failure):\n[0]:\n{entry.format(0, 1)}"
    assert diagnosis(traceback("KeyError: 'lr'") + LAUNCHER + summary).first_rank == expected


def test_the_stack_of_a_crash_is_shown():
    log = (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f (most recent call first):\n"
    )
    log += (
        f'  File "{SITE}/cv2/a.py", line 5 in read\n  File "/home/user/fit.py", line 40 in main\n'
    )
    assert diagnosis(log).finding.evidence[-1] == 'File "/home/user/fit.py", line 40 in main'


def test_the_last_attempt_counts_and_an_earlier_one_is_mentioned():
    last, earlier = diagnosis(uncaught("KeyError: 'lr'") + uncaught(OUT_OF_MEMORY)).findings
    assert (last.cause, earlier.id) == ("gpu-oom", "earlier-attempt")
    assert earlier.evidence == ("user-code: KeyError: 'lr'",)


def test_interleaved_ranks_and_the_one_that_failed_first():
    mixed = "".join(a + b for a, b in zip(PEER.splitlines(True), OWN.splitlines(True), strict=True))
    found = diagnosis(mixed + LAUNCHER)
    assert found.first_rank == 2
    assert found.findings[0].evidence[:2] == (
        'File "/home/user/fit.py", line 7, in main',
        "ZeroDivisionError: division by zero",
    )
    assert diagnosis(PEER, OWN).findings[0].evidence[0].startswith("log1: ")


def test_versions_in_paths_narrow_the_candidates():
    error = "AttributeError: '_thread.RLock' object has no attribute '_recursion_count'"
    ids = [
        [one.id for one in diagnosis(traceback(error, f"/lib/python3.{minor}/x.py")).findings]
        for minor in (12, 9)
    ]
    assert ["multiprocess-recursion-count" in found for found in ids] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("shift", [-40, -20, -1, 0, 5000])
@pytest.mark.parametrize("filler", [b"loading shard 17 of 100000 from the archive\n", b"x"])
def test_a_cause_deep_in_a_large_log_is_found_wherever_the_blocks_end(db, shift, filler):
    padding = (filler * ((3 << 20) // len(filler) + 6000))[: (3 << 20) + shift]
    log = padding + b" RuntimeError: received 0 items of ancdata\n" + padding + LAUNCHER.encode()
    assert len(excerpts(db, io.BytesIO(log))) < 4 << 20
    assert cause(log) == "fd-limit"


@given(
    st.lists(
        st.sampled_from([*(PEER + OWN + LAUNCHER + HEALTHY).splitlines(), "KeyboardInterrupt"])
        | st.text(),
        max_size=12,
    )
)
def test_any_text_gets_an_answer_and_a_fatal_line_at_its_end_is_never_passed(lines):
    assert cause("\n".join([*lines, uncaught(OUT_OF_MEMORY)]).encode(errors="replace")) is not None


@pytest.mark.parametrize(
    ("header", "error"),
    [
        ("PyTorch version: 2.6.0+xpu", "AssertionError: Torch not compiled with CUDA enabled"),
        ("torch==2.6.0+rocm6.2.4", "RuntimeError: HIP error: invalid device function"),
        ("", "RuntimeError: HIP error: invalid device function"),
        ("torch 2.1.0+rocm5.6", "RuntimeError: Found no NVIDIA driver on your system."),
        ("PyTorch version: 2.6.0+rocm6.2.4", "RuntimeError: miopenStatusUnknownError"),
    ],
)
@pytest.mark.slow
def test_an_error_of_another_makers_gpu_is_not_judged(header, error):
    result = envfix("diagnose", "-", "--json", input=f"{header}\n{traceback(error)}")
    assert [finding["id"] for finding in result.json["findings"]] == ["not-nvidia"]
    assert "NVIDIA only" in result.json["skipped"][0]["reason"]
    assert error in result.evidence


@pytest.mark.parametrize(
    ("tag", "error", "expected"),
    [
        ("rocm6.2", "ERROR: Unexpected bus error encountered in worker.", "shm-exhausted"),
        ("xpu", "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0", "host-oom"),
        ("rocm6.2", "KeyError: 'label'", "user-code"),
        ("cpu", "AssertionError: Torch not compiled with CUDA enabled", "cpu-only-build"),
    ],
)
def test_what_does_not_depend_on_the_maker_is_still_named(tag, error, expected):
    assert cause(f"PyTorch version: 2.6.0+{tag}\n{traceback(error)}") == expected


def test_the_environment_shows_the_maker_where_the_log_does_not():
    log = traceback("AssertionError: Torch not compiled with CUDA enabled")
    situation = Situation(stack=Stack((Package("torch", "2.6.0+xpu"),)))
    assert diagnosis(log, situation=situation).finding.id == "not-nvidia"


@pytest.mark.parametrize("label", ["", "0: "])
def test_the_frames_that_run_quotes_in_its_report_are_not_another_attempt(label):
    log = STEPS + OWN + PEER + LAUNCHER
    report = [
        "error: The job's own code raised ZeroDivisionError. [user-exception]",
        '  | File "/home/user/fit.py", line 22, in <module>',
        f'  | File "{SITE}/torch/nn/modules/linear.py", line 134, in forward',
        "  | ZeroDivisionError: division by zero",
    ]
    found = diagnosis(log + "".join(f"{label}envfix: {line}\n" for line in report))
    assert (found.findings, found.first_rank) == (diagnosis(log).findings, 2)
