"""Causes that need hardware or a kernel's OOM kill, from the failures that they would produce."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from envfix.burnin.causes import diagnose
from envfix.burnin.plan import BurninOptions, Setup, Step
from envfix.burnin.ranks import StepFailure
from envfix.burnin.triage import triage
from envfix.host.model import Gpu, Host, Link
from envfix.knowledge.conditions import Situation
from envfix.knowledge.facts import facts_of

SETUP = Setup(Path("python"), {}, 2, BurninOptions())
STALL = StepFailure("stall", ("all 2 ranks stalled together",))
NODE = Host(
    "linux-64",
    driver="550.54.14",
    gpus=(Gpu("A40", "8.6"),) * 2,
    links=(Link(0, 1, True, 0),),
    iommu="on",
    virtual_machine=False,
)


def diagnosis(db, failure, host=NODE):
    return diagnose(db, Situation(facts_of(host), environ={}), SETUP, Step("collectives"), failure)


@pytest.mark.parametrize(("counted", "cause"), [(True, "host-oom"), (False, "killed")])
def test_sigkill_is_the_memory_limit_only_if_the_counter_rose(db, counted, cause):
    failure = StepFailure(
        "signal", ("rank 0",), "is killed by signal: Killed", signal.SIGKILL, oom_kill=counted
    )
    assert diagnosis(db, failure).finding.cause == cause


def test_a_stall_is_laid_to_the_iommu_only_where_it_is_on(db):
    assert diagnosis(db, STALL).finding.cause == "p2p-hang"
    assert diagnosis(db, STALL, replace(NODE, iommu="off")).finding.cause == "hang"


@pytest.mark.parametrize(
    ("passes", "cause", "workaround"),
    [
        (
            lambda setup: "NCCL_P2P_DISABLE" in setup.environ,
            "p2p-hang",
            "export NCCL_P2P_DISABLE=1",
        ),
        (lambda setup: True, "hang", None),
        (lambda setup: False, "hang", None),
    ],
)
def test_a_workaround_is_proved_only_against_a_failed_control(db, passes, cause, workaround):
    found = diagnosis(db, STALL, replace(NODE, iommu="off"))
    finding, _ = triage(found, SETUP, Step("collectives"), lambda title, setup, step: passes(setup))
    assert (finding.cause, finding.workaround) == (cause, workaround)
