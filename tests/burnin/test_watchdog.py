"""Who is blamed when the ranks fall silent."""

import pytest

from envfix.burnin.watchdog import ProcessStatus, Watchdog
from envfix.host.sensors import Process

TIMEOUT = 10


def rank(number, *, collectives=0, waits_for="peers", state="S"):
    process = Process(100 + number, state, session=100 + number, major_faults=0)
    return ProcessStatus(
        process, number, waits_for=waits_for, loading=False, collectives=collectives
    )


def blamed(ranks, folder, *, now=TIMEOUT + 1):
    watchdog = Watchdog(folder, [one.process.pid for one in ranks], import_timeout=60)
    watchdog.restart(0)
    watchdog.statuses = {one.process.pid: one for one in ranks}
    return [status.rank for status in watchdog.stalled(now, range(len(ranks)), TIMEOUT)]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([rank(0, collectives=8), rank(1, collectives=7), rank(2, collectives=8)], [1]),
        ([rank(0, collectives=7), rank(1, collectives=7), rank(2, collectives=8)], [0, 1]),
        ([rank(0, collectives=7), rank(1, collectives=8, waits_for=None)], [1]),
        ([rank(0, waits_for=None), rank(1, state="T")], [1]),
    ],
    ids=["fewest collectives", "two behind", "outside a collective", "stopped"],
)
def test_the_rank_that_the_others_wait_for_is_blamed(ranks, expected, tmp_path):
    assert blamed(ranks, tmp_path) == expected
    assert blamed(ranks, tmp_path, now=TIMEOUT - 1) == []
