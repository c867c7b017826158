"""What a Watch sees through the stand-in for NVML, and the findings that come of it."""

from contextlib import closing
from dataclasses import replace

import pytest

from envfix.check.events import event_findings
from envfix.host.detect import detect
from envfix.host.watch import GpuWatch
from support.waiting import wait_for

ECC = ("xid-ecc-memory-errors", "error")
BUSY = {"gpu0_utilization": 99}


@pytest.fixture
def become(nvml, monkeypatch):
    def set_variables(**settings):
        for name, value in nvml("535.104.05", "A100", gpu0_max_width=16, **settings).items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({}, []),
        ({"gpu0_xid": 79}, [("xid-79-gpu-off-bus", "error")]),
        ({"gpu0_xid": 62}, [("xid-119-gsp-timeout", "error")]),
        ({"gpu0_xid": 140}, [ECC]),
        ({"gpu0_xid": 43}, [("xid-43-program-fault", "info")]),
        ({"gpu0_xid": 13}, [("xid-during-run", "warning")]),
        ({"gpu0_uncorrected": 1}, [ECC]),
        ({"gpu0_uncorrected": 1, "gpu0_xid": 48}, [ECC]),
        ({"gpu0_handle": "!15"}, [("xid-79-gpu-off-bus", "error")]),
        ({"gpu0_throttle": 40}, [("gpu-throttled", "warning")]),
        ({"gpu0_throttle": "8,8,8,0,0,0,0,0,0,0,0,0"}, [("gpu-throttled", "warning")]),
        ({"gpu0_throttle": "8,8,0"}, []),
        ({"gpu0_throttle": 4}, []),
        (BUSY | {"gpu0_width": 8}, [("pcie-link-degraded", "warning")]),
        (BUSY | {"gpu0_width": "8,16,8"}, []),
        ({"gpu0_utilization": 0, "gpu0_width": 8}, []),
    ],
)
def test_events_during_a_run(db, become, setting, expected):
    become()
    host = replace(detect({}), virtual_machine=False)
    become(**setting)
    with closing(GpuWatch([0])) as watch:
        wait_for(lambda: watch.events.samples.get(0, 0) > 8 or watch.events.lost)
    found = event_findings(db, host, host.gpus, watch.events)
    assert [(finding.id, finding.severity) for finding in found] == expected


def test_an_xid_is_explained_also_where_its_advisory_held_before(db, become):
    become(gpu0_uncorrected=1, gpu0_xid=48)
    host = detect({})
    with closing(GpuWatch([0])) as watch:
        wait_for(lambda: watch.events.xids)
    (finding,) = event_findings(db, host, host.gpus, watch.events)
    assert (finding.id, finding.evidence) == (ECC[0], ("GPU 0: Xid 48",))


def test_an_xid_that_comes_late(become, tmp_path):
    become(gpu0_xid=79, gpu0_xid_after=tmp_path / "now")
    with closing(GpuWatch([0])) as watch:
        wait_for(lambda: watch.events.samples.get(0, 0) > 3)
        assert watch.events.xids == []
        (tmp_path / "now").touch()
        wait_for(lambda: watch.events.xids == [(0, 79)])
