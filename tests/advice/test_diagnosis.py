"""`diagnose`.

The logs in logs/ are re-created from the public reports named in labels.json, and model-labelled.
"""

import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.advice.causes import name_cause
from envfix.advice.conditions import Situation
from envfix.advice.logs.excerpts import excerpts
from envfix.stack.model import Package, Stack
from support.cli import envfix

LOGS = Path(__file__).with_name("logs")
LABELS = json.loads((LOGS / "labels.json").read_text())
STEPS = "".join(f"epoch 1 step {step} loss 0.{step}\n" for step in range(30))
SITE = "/env/lib/python3.11/site-packages/torch"


def traceback(error, file="/home/user/fit.py", prefix=""):
    lines = [
        "Traceback (most recent call last):",
        f'  File "{file}", line 7, in main',
        "    work()",
        error,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def read(db, *logs):
    data = (log if isinstance(log, bytes) else log.encode() for log in logs)
    return name_cause(
        db, [(f"log{number}", excerpts(db, io.BytesIO(one))) for number, one in enumerate(data)]
    )


def cause(db, *logs):
    return next((one.cause for one in read(db, *logs).findings if one.severity == "error"), None)


MESSES = {
    "as it is": lambda log: log,
    "windows": lambda log: "\ufeffPS C:\\> python fit.py\r\n\r\n" + log.replace("\n", "\r\n\r\n"),
    "web page": lambda log: log.replace(" ", "\N{NO-BREAK SPACE}"),
    "srun": lambda log: "".join(f" 3: {line}\n" for line in log.splitlines()),
    "timestamps": lambda log: "".join(
        f"2026-01-02T03:04:05.678Z {line}\n" for line in log.splitlines()
    ),
    "colour": lambda log: log.replace("Error", "\x1b[1;31mError\x1b[0m").replace(
        "File", "\x1b[2mFile"
    ),
    "stray bytes": lambda log: b"\xff\xfe\0\0 50%|\xe2\x96\r" + log.encode() + b"\n\x80\x81",
    "after training": lambda log: STEPS + log,
}


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("name", LABELS)
def test_public_reports(db, name, mess):
    assert cause(db, MESSES[mess]((LOGS / name).read_text())) in LABELS[name]["causes"]


PEER = traceback(
    "RuntimeError: [gloo/pair.cc:534] Connection closed by peer",
    f"{SITE}/distributed/c10d.py",
    "[rank0]: ",
)
LAUNCHER = traceback(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    f"{SITE}/distributed/run.py",
)
WATCHDOG = (
    "[rank0]:[E ProcessGroupNCCL.cpp:563] Watchdog caught collective operation timeout:"
    " WorkNCCL(SeqNum=91)\n"
)
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02 DUE TO TIME LIMIT ***\n"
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
def test_cause_is_told_from_aftermath(db, log, expected):
    assert cause(db, log) == expected


def test_interleaved_ranks_and_the_one_that_failed_first(db):
    mixed = "".join(a + b for a, b in zip(PEER.splitlines(True), OWN.splitlines(True), strict=True))
    found = read(db, mixed + LAUNCHER)
    assert found.first_rank == 2
    assert found.findings[0].evidence[:2] == (
        'File "/home/user/fit.py", line 7, in main',
        "ZeroDivisionError: division by zero",
    )
    assert read(db, PEER, OWN).findings[0].evidence[0].startswith("log1: ")


def test_versions_in_paths_narrow_the_candidates(db):
    error = "AttributeError: '_thread.RLock' object has no attribute '_recursion_count'"
    ids = [
        [one.id for one in read(db, traceback(error, f"/lib/python3.{minor}/x.py")).findings]
        for minor in (12, 9)
    ]
    assert ["multiprocess-recursion-count" in found for found in ids] == [True, False]


HEALTHY = f"""\
W0102 torch/distributed/run.py:793] Setting OMP_NUM_THREADS environment variable \
for each process to be 1 in default
[W socket.cpp:436] [c10d] The server socket has failed to bind to [::]:29400 \
(errno: 98 - Address already in use).
[E socket.cpp:472] [c10d] The server socket has failed to listen on any local network address.
[W socket.cpp:697] [c10d] The IPv6 network addresses of (n1, 29500) cannot be retrieved \
(gai error: -2).
n1:77:77 [0] NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared object file: \
No such file or directory
DeprecationWarning: This process (pid=7) is multi-threaded, use of fork() \
may lead to deadlocks in the child.
{STEPS}validation MeanAbsoluteError: 0.31
Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__ at 0x7f>
{traceback("AssertionError: can only test a child process")}\
[rank0]:[W102 ProcessGroupNCCL.cpp:1250] Warning: destroy_process_group() was not called \
before program exit
"""


def test_a_healthy_log_passes():
    result = envfix("diagnose", "-", "--json", input=HEALTHY)
    assert (result.code, result.json["verdict"]) == (0, "pass")


def test_an_exception_that_the_run_outlived_is_a_warning():
    result = envfix("diagnose", "-", "--json", input=traceback("OSError: truncated image") + STEPS)
    assert (result.code, result.json["verdict"]) == (0, "warn")


@pytest.mark.slow
@pytest.mark.parametrize("shift", [-40, -20, -1, 0, 5000])
@pytest.mark.parametrize("filler", [b"loading shard 17 of 100000 from the archive\n", b"x"])
def test_a_cause_deep_in_a_large_log_is_found_wherever_the_blocks_end(db, shift, filler):
    padding = (filler * ((3 << 20) // len(filler) + 6000))[: (3 << 20) + shift]
    log = padding + b" RuntimeError: received 0 items of ancdata\n" + padding + LAUNCHER.encode()
    assert len(excerpts(db, io.BytesIO(log))) < 4 << 20
    assert cause(db, log) == "fd-limit"


@given(
    st.lists(
        st.sampled_from([*(PEER + OWN + LAUNCHER + HEALTHY).splitlines(), "KeyboardInterrupt"])
        | st.text(),
        max_size=12,
    )
)
def test_any_text_gets_an_answer_and_a_fatal_line_at_its_end_is_never_passed(db, lines):
    assert (
        cause(db, "\n".join([*lines, "RuntimeError: CUDA out of memory."]).encode(errors="replace"))
        is not None
    )


def test_the_text_report_has_evidence_remedy_and_folklore_and_no_escapes():
    result = envfix(
        "diagnose",
        LOGS / "sigkill-one-line.log",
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


@pytest.mark.parametrize(
    "content", [b"", b" \n", gzip.compress(bytes(range(256)) * 9 + HEALTHY.encode())]
)
def test_what_is_no_log_is_refused(content):
    assert envfix("diagnose", "-", input=content).code == 2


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
def test_what_does_not_depend_on_the_maker_is_still_named(db, tag, error, expected):
    assert cause(db, f"PyTorch version: 2.6.0+{tag}\n{traceback(error)}") == expected


def test_the_environment_shows_the_maker_where_the_log_does_not(db):
    log = traceback("AssertionError: Torch not compiled with CUDA enabled")
    situation = Situation(stack=Stack((Package("torch", "2.6.0+xpu"),)))
    assert name_cause(db, [("log", log)], situation).finding.id == "not-nvidia"
