"""A job on GPUs is ended only for what a healthy but slow one cannot show."""

from dataclasses import replace

import pytest

from envfix.diagnose.ranks.model import Collective, Frame, Rank
from envfix.host.profile import parse_profiles
from envfix.job import blind_spots, verdicts
from envfix.job.messages import RankReport
from envfix.packages.stack import Package, Stack
from support.cli import REPOSITORY

ITEM = (Frame("/project/train.py", 71, "main", code="total += loss.item()"),)
SLEEP = (Frame("/project/train.py", 50, "main", code="queue.get()"),)


def call(name="all_reduce", number=412, group="0", elements=8, **more):
    return Collective(name, number, group, (elements,), "float32", **{"on_gpu": True} | more)


def spins(*recorded):
    return Rank(None, "computing", ITEM, recorded=recorded, uses_cuda=True)


def sleeps(*recorded):
    return Rank(None, "waiting", SLEEP, recorded=recorded, uses_cuda=True)


def inside(function, state="computing", uses_cuda=True):
    frame = Frame("/site-packages/torch/distributed/distributed_c10d.py", 1, function)
    return Rank(None, state, (frame, *SLEEP), uses_cuda=uses_cuda)


def reports(ranks):
    """Each rank in a task of its own, as under srun."""
    numbered = [replace(rank, number=number) for number, rank in enumerate(ranks)]
    return [RankReport((rank,), len(ranks)) for rank in numbered]


BEFORE = call(number=411, is_done=True)
RETURNED = Rank(None, "returned", SLEEP)

SLOW = {
    "all behind one long kernel": [spins(call())] * 3,
    "asleep behind it": [replace(spins(call()), state="waiting")] * 2,
    "one has queued more": [spins(call(), call(number=413)), spins(call())],
    "gloo with tensors on a GPU": [spins(call(on_gpu=False))] * 2,
    "in a barrier that no recorder has": [inside("barrier")] * 2,
    "a broadcast whose root is ahead": [
        spins(call("broadcast", is_done=True), call(number=413)),
        spins(call("broadcast")),
    ],
    "a pipeline": [spins(call("send 0->1", None)), spins(call("recv 1<-0", None))],
    "waiting for a pair that is behind a kernel": [
        *[spins(BEFORE, call(group="pair"))] * 2,
        spins(BEFORE, call()),
    ],
    "a pair goes on after the third has finished": [*[spins(call(group="pair"))] * 2, RETURNED],
    "one rank's record is missing": [spins(call()), inside("barrier")],
    "NCCL starts": [inside("init_process_group", "waiting", uses_cuda=False)] * 2,
    "NCCL starts for a new group": [inside("new_group"), inside("new_group"), spins(call())],
}
STUCK = {
    "another collective": [spins(call()), spins(call("barrier"))],
    "another size": [spins(call()), spins(call(elements=9))],
    "one never calls it": [spins(BEFORE, call()), sleeps(BEFORE)],
    "one never calls it, and has no record": [spins(call()), sleeps()],
    "one never reaches a barrier": [inside("barrier"), sleeps()],
    "one never joins": [inside("init_process_group", "waiting"), sleeps()],
    "one has left": [spins(call()), RETURNED],
    "one has failed": [spins(call("recv 0<-1", None)), Rank(None, "raised", SLEEP)],
    "each waits in a group for the other": [
        spins(BEFORE, call(group="a", number=1, is_done=True), call()),
        spins(BEFORE, call(group="a", number=2)),
    ],
    "a pair waits behind a pair that lacks one": [
        spins(call(group="rows")),
        spins(call(group="columns"), call(group="rows")),
        sleeps(call(group="columns", number=411, is_done=True)),
    ],
}


@pytest.mark.parametrize("case", SLOW)
def test_may_be_slow(case):
    assert verdicts.of_a_stall(reports(SLOW[case]), 300, ()).id == "job-silent"


@pytest.mark.parametrize("case", STUCK)
def test_is_stuck(case):
    assert verdicts.of_a_stall(reports(STUCK[case]), 300, ()).id == "job-stalled"


@pytest.mark.parametrize(("elements", "finding"), [(8, "job-stalled"), (10**9, "job-silent")])
@pytest.mark.parametrize(
    ("own", "peers"),
    [({"has_started": True}, {"has_started": True}), ({}, {"is_done": True})],
    ids=["all have started it", "a peer has finished it"],
)
def test_a_collective_that_is_running_is_stuck_unless_it_is_large(own, peers, elements, finding):
    first, second = (call(elements=elements, group_size=2, **each) for each in (own, peers))
    ranks = [spins(first), spins(second, call(number=413, group_size=2))]
    assert verdicts.of_a_stall(reports(ranks), 300, ()).id == finding


def test_a_rank_that_has_not_started_it_may_be_behind_a_kernel():
    ranks = [spins(call(group_size=2, has_started=started)) for started in (True, False)]
    assert verdicts.of_a_stall(reports(ranks), 300, ()).id == "job-silent"


def test_the_parent_of_ranks_that_have_yet_to_join_is_not_one_that_they_wait_for():
    joining = inside("init_process_group", "waiting", uses_cuda=False)
    report = RankReport((sleeps(), joining, joining))
    assert verdicts.of_a_stall([report], 300, ()).id == "job-silent"


def test_nobody_is_blamed_while_nccl_starts():
    ranks = [inside("init_process_group", state) for state in ("working", "waiting", "waiting")]
    assert verdicts.of_a_long_wait(reports(ranks)) is None


def said_at_the_start(version):
    host = parse_profiles((REPOSITORY / "tests/host/real/h200.json").read_text(), "h200")[0]
    stack = Stack((Package("torch", version),))
    return list(blind_spots.of(["torchrun"], stack, host, is_hooked=True))


def test_it_says_when_it_does_not_know_the_recorder():
    (text,) = said_at_the_start("9.0.0.dev20300101+cu150")
    assert "may not see the collectives of torch 9.0.0" in text
    assert said_at_the_start("2.16.1") == []
