"""How long the survey waits, and what it makes of silence."""

import time

import pytest

from envfix.base.errors import Unavailable
from envfix.host.detect import detect
from envfix.host.nvml import survey


@pytest.fixture
def machine(nvml, monkeypatch):
    def become(**settings):
        for name, value in nvml("535.104.05", "A100", "A100", **settings).items():
            monkeypatch.setenv(name, value)

    return become


@pytest.fixture
def before_the_probe(tmp_path, monkeypatch):
    def run(code):
        (tmp_path / "sitecustomize.py").write_text(f"import os, time\n{code}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return run


def faults(found):
    return found.state, [gpu.fault for gpu in found.gpus]


@pytest.mark.parametrize("call", ["init", "gpu1_handle"])
def test_starting_may_take_longer_than_a_call(machine, call):
    machine(**{call: "~1.5"})
    assert faults(survey(1)) == ("ok", [None, None])


@pytest.mark.parametrize(
    ("call", "expected"),
    [("init", ("unresponsive", [])), ("gpu1_handle", ("ok", [None, "unresponsive"]))],
)
def test_starting_may_not_take_for_ever(machine, call, expected):
    machine(**{call: "!hang"})
    assert faults(survey(start_timeout=1)) == expected


@pytest.mark.slow
def test_a_slow_gpu_is_waited_for_and_keeps_its_links(machine):
    machine(gpu1_remaps="~1.5 0 0 0 0", gpu1_ecc="~1.5 1")  # four calls
    found = survey(3)
    assert (faults(found), found.links[0].peer_access) == (("ok", [None, None]), True)


def test_a_link_that_does_not_answer(machine):
    machine(gpu0_p2p="!hang")
    found = survey(1)
    assert (found.state, "between GPUs 0 and 1" in found.unknown["driver"]) == (
        "unresponsive",
        True,
    )


def test_a_python_that_starts_late_is_waited_for(machine, before_the_probe):
    machine()
    before_the_probe("time.sleep(1.5)")
    assert faults(survey(1, start_timeout=1)) == ("ok", [None, None])


@pytest.mark.parametrize("code", ["time.sleep(60)", "os._exit(1)"])
def test_a_probe_that_never_speaks_is_no_verdict(machine, before_the_probe, code):
    machine()
    before_the_probe(code)
    with pytest.raises(Unavailable, match="could not be judged"):
        survey(probe_timeout=1)


@pytest.mark.parametrize("call", ["init", "gpu1_handle", "gpu1_ecc"])
def test_the_callers_deadline_is_no_verdict(machine, call):
    machine(**{call: "!hang"})
    with pytest.raises(Unavailable, match="time ran out"):
        detect({}, deadline=time.monotonic() + 1)


@pytest.mark.slow
def test_a_stuck_call_is_a_verdict_also_while_another_gpu_starts(machine):
    machine(gpu0_ecc="!hang", gpu1_handle="!hang")
    found = survey(0.5, deadline=time.monotonic() + 5)
    assert faults(found) == ("ok", ["unresponsive", None])


def test_a_name_that_is_not_utf8_costs_only_the_name(machine):
    machine(gpu0_name="\udcf8\udc95")
    gpu = survey().gpus[0]
    assert (gpu.name, gpu.fault, gpu.compute_capability) == (None, None, "8.0")
    assert "utf-8" in gpu.unknown["name"]


@pytest.mark.parametrize(("samples", "reasons"), [("8,8,0", ()), ("8,c,c", ("hardware-slowdown",))])
def test_only_throttling_that_lasts_is_kept(machine, samples, reasons):
    machine(gpu0_throttle=samples)
    assert survey().gpus[0].throttling == reasons


@pytest.mark.parametrize(("answers", "state"), [("1 0,3 0", "complete"), ("3 3", None)])
def test_a_fabric_that_only_looks_broken(machine, answers, state):
    machine(gpu0_fabric=answers)
    assert survey().gpus[0].fabric == state
