import pytest

from envfix.base.progress import QUIET
from envfix.burnin import health
from envfix.burnin.plan import BurninOptions
from envfix.host.detect import detect
from envfix.host.model import Host
from support.cli import envfix


@pytest.mark.parametrize(
    ("setting", "arguments", "code"),
    [
        ({}, [], 0),
        ({}, ["-p", "/no/such/environment"], 0),
        ({}, ["--no-such-option"], 0),
        ({"gpu0_throttle": 48}, ["--strict"], 0),
        ({}, ["--gpus", "4"], 1),
        ({"gpu1_handle": "!15"}, [], 1),
        ({"init": "!18"}, ["-p", "/no/such/environment"], 1),
    ],
)
@pytest.mark.slow
def test_only_a_fault_of_the_node_is_non_zero(nvml, setting, arguments, code):
    env = nvml("535.104.05", "A100", "A100", **setting) | {"PATH": ""}
    assert envfix("burnin", "--node-health", *arguments, env=env).code == code


@pytest.mark.network
@pytest.mark.parametrize(("fault", "code"), [("one_wrong_element", 1), ("broken_release", 0)])
def test_a_wrong_result_is_the_nodes_and_a_broken_environment_is_not(bench, oldest, fault, code):
    result = bench.run(oldest, "--node-health", fault=fault, env={"BROKEN_RELEASE": "1"})
    assert (result.code, result.json["verdict"], result.json["node_fault"]) == (
        code,
        "fail",
        bool(code),
    )


@pytest.fixture
def never_starts(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text("#!/bin/sh\nexec /bin/sleep 600")
    (tmp_path / "bin/python").chmod(0o755)
    return tmp_path


@pytest.mark.slow
def test_an_xid_counts_although_the_time_ran_out(db, nvml, never_starts, monkeypatch):
    for name, value in nvml("535.104.05", "A100", gpu0_xid=79).items():
        monkeypatch.setenv(name, value)
    report = health.check_node(db, detect({}), never_starts, BurninOptions(), {}, QUIET, 4)
    assert "did not finish" in report.skipped[0].reason
    assert "Xid 79" in health.node_faults(db, report.findings)[0].evidence[0]


def test_running_out_of_time_is_no_fault(db, never_starts):
    report = health.check_node(db, Host("linux-64"), never_starts, BurninOptions(), {}, QUIET, 1)
    assert (report.findings, "did not finish" in report.skipped[0].reason) == ((), True)
