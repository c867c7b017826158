"""How the source and its loop counters tell why one rank is elsewhere."""

import pytest

from envfix.diagnose.ranks.explain import explain
from envfix.diagnose.ranks.model import Frame, Rank
from envfix.diagnose.ranks.source import with_source

SOURCE = """\
for epoch in range(3):
    barrier()  # start
    for step, batch in enumerate(loader):
        all_reduce(batch)  # step
    if rank == 0:
        barrier()  # checkpoint
    barrier()  # end
while True:
    if rank == 0:
        broadcast(stop)  # root
    else:
        broadcast(stop)  # leaf
    if stop:
        break
    all_reduce(batch)  # fit
barrier()  # done
"""


@pytest.fixture
def at(tmp_path):
    (tmp_path / "train.py").write_text(SOURCE)

    def rank(number, comment, **counters):
        lines = enumerate(SOURCE.splitlines(), 1)
        line, text = next((n, text) for n, text in lines if text.endswith(f"# {comment}"))
        call = Frame(
            "/site-packages/torch/distributed/distributed_c10d.py", 1, text.split("(")[0].strip()
        )
        own = with_source(Frame(str(tmp_path / "train.py"), line, "<module>"), counters)
        return Rank(number, stack=(call, own))

    return rank


@pytest.mark.parametrize(
    ("odd", "others", "kind"),
    [
        (("checkpoint", {"epoch": 0}), ("step", {"epoch": 1, "step": 0}), "another"),
        (("checkpoint", {}), ("step", {}), "another"),
        (("checkpoint", {"epoch": 0}), ("step", {"epoch": 0, "step": 9}), "ran-out"),
        (("end", {}), ("step", {}), "ran-out"),
        (("start", {"epoch": 1}), ("step", {"epoch": 0, "step": 9}), "ran-out"),
        (("done", {}), ("fit", {}), "left"),
    ],
)
def test_one_of_three(at, odd, others, kind):
    ranks = [at(0, odd[0], **odd[1]), *(at(number, others[0], **others[1]) for number in (1, 2))]
    explanation = explain(ranks)
    assert (explanation.kind, explanation.culprits) == (kind, (ranks[0],))


def test_the_many_may_be_those_who_ran_out(at):
    explanation = explain([at(0, "step"), at(1, "end"), at(2, "end")])
    assert (explanation.kind, [rank.number for rank in explanation.culprits]) == ("ran-out", [1, 2])


def test_the_root_of_a_broadcast_is_not_blamed_for_its_own_line(at):
    explanation = explain([at(0, "root"), at(1, "leaf"), at(2, "leaf")])
    assert (explanation.kind, explanation.culprits) == ("together", ())
