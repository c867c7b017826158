"""Step 1: a log becomes lines without prefixes, events and attempts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.diagnose.logs import events, lines
from envfix.diagnose.logs.attempts import attempts
from support.logs import OUT_OF_MEMORY, SITE, TIME_LIMIT, prefixed, steps, traceback, uncaught

CRASH = uncaught("KeyError: 'lr'")
OPENING = "Loading the configuration birds.yaml\nUsing the device cuda:0\n"
EXITED = "E0102 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 7) of binary: python\n"


@given(
    st.lists(
        st.sampled_from(["{n}", "gpu", "[", "]", "<", "@", "pid=", "-", "/", " "]), max_size=8
    ),
    st.sampled_from([":", " |", "]", ">"]),
)
def test_a_prefix_of_any_shape_is_learnt_from_the_log(parts, end):
    text = (steps(5) + CRASH).splitlines()
    form = f"x{''.join(parts)}{end} "
    log = "".join(f"{form.format(n=number * 7)}{line}\n" for number, line in enumerate(text))
    assert [line.text for line in lines.split(log)] == text


@pytest.mark.parametrize("error", ["cv2.error: empty image", "sqlite3.OperationalError: locked"])
def test_the_name_of_an_exception_is_no_prefix(db, error):
    (event,) = events.read(db, "log", uncaught(error)).events
    assert event.text == error


@pytest.mark.parametrize("label", ["[rank{}]: ", "{}: ", "[default{}]:", "[1,{}]<stderr>:"])
def test_interleaved_ranks_come_apart(db, label):
    first = uncaught("KeyError: 'a'", "/home/user/a.py", prefix=label.format(0))
    second = uncaught("IndexError: b", "/home/user/b.py", prefix=label.format(5))
    pairs = zip(first.splitlines(True), second.splitlines(True), strict=True)
    found = events.read(db, "log", "".join(one + other for one, other in pairs)).events
    assert [(event.rank, event.text, event.raised.frames[-1].file) for event in found] == [
        (0, "KeyError: 'a'", "/home/user/a.py"),
        (5, "IndexError: b", "/home/user/b.py"),
    ]


@pytest.mark.parametrize(
    ("log", "force", "role"),
    [
        (CRASH, "final", "own"),
        (traceback("KeyError: 'lr'"), "provisional", "own"),
        ("Exception ignored in: <function f>\n" + traceback("OSError: x"), "noise", "own"),
        (uncaught("KeyboardInterrupt"), "final", "stop"),
        (TIME_LIMIT, "final", "stop"),
        (EXITED, "final", "echo"),
        (uncaught("RuntimeError: NCCL error in: x.cpp", f"{SITE}/torch/c.py"), "final", "waiting"),
        ("fit.py: error: unrecognized arguments: --lr\n", "final", "own"),
        ("job.sh: line 4: torchrun: command not found\n", "provisional", "own"),
        ("UserWarning: CUDA out of memory. Tried to allocate 2 GiB, retrying\n", "noise", "own"),
    ],
)
def test_what_an_event_shows(db, log, force, role):
    (event,) = events.read(db, "log", log).events
    assert (event.force, event.role) == (force, role)


def test_source_code_that_quotes_an_error_is_no_event(db):
    log = CRASH.replace("main()", 'retry_on("CUDA out of memory. Tried to allocate")')
    (event,) = events.read(db, "log", log).events
    assert not event.sightings


def test_exceptions_that_led_to_one_another_are_one_event(db):
    between = "During handling of the above exception, another exception occurred:\n"
    (event,) = events.read(db, "log", traceback("OSError: x") + between + CRASH).events
    assert [raised.name for raised in event.raised.chain] == ["OSError", "KeyError"]


OVER_ITS_MEMORY = """\
slurmstepd: error: StepId=4.batch exceeded memory limit (422756352 > 419430400), being killed
slurmstepd: error: Exceeded job memory limit
"""


@pytest.mark.parametrize(
    ("log", "count"),
    [
        (OPENING + CRASH + OPENING + steps(), 2),
        (CRASH + CRASH + uncaught(OUT_OF_MEMORY), 3),
        (OPENING + steps() + TIME_LIMIT + OPENING + steps(), 2),
        (CRASH + steps(2000), 2),
        (CRASH + steps(100), 1),  # that much may wait in a buffer
        (prefixed("[rank0]: ", CRASH) + prefixed("[rank1]: ", CRASH) + EXITED, 1),
        (prefixed("[rank0]: ", CRASH) + EXITED + prefixed("[rank8]: ", CRASH) + EXITED, 1),
        ((prefixed("[rank0]: ", CRASH) + EXITED) * 2, 2),
        (OVER_ITS_MEMORY * 2, 1),  # Slurm says so at each poll until the step is gone
        ((OPENING + OVER_ITS_MEMORY) * 2, 2),
    ],
)
def test_attempts(db, log, count):
    assert len(attempts(events.read(db, "log", log))) == count
