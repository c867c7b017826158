"""Step 2: how the run ended."""

import pytest

from envfix.diagnose.logs import events
from envfix.diagnose.logs.attempts import attempts
from envfix.diagnose.logs.outcome import how_it_ended
from support.logs import OUT_OF_MEMORY, TIME_LIMIT, diagnosis, steps, traceback, uncaught

DONE = "Training complete\n"
LEAK = "UserWarning: resource_tracker: There appear to be 2 leaked semaphore objects to clean up\n"


def bar(done):
    return f"Epoch 3/3: {done}%|####| {done}/100 [00:07<00:08, 5.1it/s]\n"


def epochs(first, last):
    return "".join(f"Epoch {number}/5 loss 0.1\n" for number in range(first, last + 1))


EXITED = "E0102 api.py:869] failed (exitcode: 1) local_rank: 1 (pid: 7) of binary: python\n"
LOGS = {
    "failed": [
        uncaught("KeyError: 3") + steps(100) + DONE,
        steps() + traceback("KeyError: 3") + DONE,
        steps()
        + "job.sh: line 9:  77 Segmentation fault      (core dumped) python fit.py\n"
        + DONE,
        steps() + "srun: error: n1: task 3: Exited with exit code 1\n" + DONE,
        steps() + "[F102 03:04:05.6 ProcessGroupNCCL.cpp:1306] giving up\n",
        "job.sh: line 4: torchrun: command not found\nJob finished\n",
        steps() + steps(5, loss="nan") + DONE,
        uncaught(OUT_OF_MEMORY) + TIME_LIMIT,
        bar(100) + "Training failed: bad batch\nDone\n",
        bar(100) + "Loss is nan, stopping training\n",
        bar(100) + "Error: the validation set is empty\n",
        "CRITICAL no samples left, aborting\n" + epochs(1, 3),
        epochs(1, 5) + DONE + "cp: cannot stat 'model.pt': No such file or directory\n",
        traceback("OSError: cannot save") + epochs(1, 5) + DONE,
        epochs(1, 3) + uncaught("KeyError: 3") + EXITED + epochs(4, 5) + DONE,
        traceback("ValueError: from each of eight ranks") * 8,
        (steps() + traceback("ValueError: no answer")) * 6 + uncaught("ValueError: no answer"),
        (steps() + traceback("ValueError: no answer")) * 6 + traceback("KeyError: 3"),
    ],
    "interrupted": [
        steps() + uncaught("KeyboardInterrupt"),
        steps() + TIME_LIMIT + "srun: error: n1: task 0: Terminated\n",
        steps() + "Terminated\n" + DONE,
        steps() + "Killing subprocess 7\nMain process received SIGTERM, exiting\n",
    ],
    "finished": [
        steps() + DONE + LEAK,
        bar(50) + bar(100),
        epochs(1, 3) + traceback("OSError: no checkpoint") + epochs(4, 5) + DONE,
        epochs(1, 3) + uncaught("KeyError: 3") + EXITED + epochs(1, 5) + DONE,
        "ERROR: could not read one image\n" + epochs(1, 5) + DONE,
        traceback("OSError: truncated image") + steps() + DONE,
        steps() + steps(5, loss="nan") + steps() + DONE,
        "job.sh: line 2: module: command not found\n" + steps() + DONE,
        steps() + DONE + "Exception ignored in: <function f>\n" + traceback("OSError: x"),
        uncaught("KeyError: 3") + steps(2000) + DONE,
        "mean absolute error: 0.3, failed samples: 0, Killed enemies: 7\n" + DONE,
    ],
    "unfinished": [
        steps(),
        bar(50) + "Job finished at noon\n",
        DONE + steps(),
        epochs(1, 5) + DONE + epochs(1, 3),
        "Loading the data\n",
        traceback("ValueError: no answer", prefix="(Worker pid=7) ") * 6,
        "Capturing CUDA graphs: 100%|####| 35/35 [00:02<00:00, 17.00it/s]\n",
        (steps() + traceback("ValueError: no answer")) * 6,
        "Model loaded successfully\nApplication startup complete.\n",
    ],
}


@pytest.mark.parametrize(
    ("expected", "number"),
    [(outcome, number) for outcome, logs in LOGS.items() for number in range(len(logs))],
)
def test_outcome(db, expected, number):
    last = attempts(events.read(db, "log", LOGS[expected][number]))[-1]
    assert how_it_ended(last).outcome == expected


def test_the_files_of_one_run_are_judged_together():
    warnings = "UserWarning: this is deprecated\n"
    assert diagnosis(steps() + DONE, warnings).outcome == "finished"
    assert diagnosis(epochs(1, 5) + DONE, epochs(1, 3)).outcome == "unfinished"
    assert diagnosis(steps() + DONE, uncaught("KeyError: 3")).outcome == "failed"
