"""`diagnose` reads the flight recorder's dumps, and runs nothing that is in them."""

import json
import os
import pickle
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix import api
from envfix.diagnose.ranks import dumps
from support.cli import envfix, environment


def entry(name, number, *, state="scheduled", group="0", sizes=(8,), line=71):
    return {
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": number,
        "process_group": (group, ""),
        "input_sizes": [list(sizes)],
        "input_dtypes": ["Float"],
        "state": state,
        "frames": [
            {"filename": "/env/site-packages/torch/nn/x.py", "line": 9, "name": "inner"},
            {"filename": "/project/train.py", "line": line, "name": "main"},
        ],
    }


DONE = entry("all_reduce", 411, state="completed")
WAITS = [DONE, entry("all_reduce", 412)]


def write(folder, *ranks, world=None, form=pickle.dumps):
    config = {"0": {"ranks": str(list(range(world or len(ranks))))}}
    for rank, entries in enumerate(ranks):
        content = form({"version": "2.4", "pg_config": config, "entries": entries})
        (folder / f"nccl_trace_rank_{rank}").write_bytes(content)
    return folder


@pytest.mark.parametrize(
    ("first", "summary", "evidence"),
    [
        (
            [DONE, entry("all_reduce_barrier", 412, line=88)],
            "Rank 0 called another collective",
            "rank 0 is in barrier 412 at train.py:88",
        ),
        (
            [DONE, entry("all_reduce", 412, sizes=(3, 2))],
            "Rank 0 passed another shape",
            "rank 0 is in all_reduce 412 with float32[3, 2] at train.py:71",
        ),
        (
            [DONE],
            "that rank 0 did not reach",
            "rank 0 has finished all_reduce 411, and called none",
        ),
        (
            [entry("all_reduce", 411), entry("all_reduce", 412)],
            "never finished on the GPU of rank 0",
            "rank 0 is in all_reduce 411",
        ),
        (
            WAITS,
            "All ranks wait in the same place",
            "ranks 0-7 are in all_reduce 412 at train.py:71",
        ),
        ([DONE, entry("all_gather", 5, group="3")], "nothing shows which side", "5 of group 3"),
    ],
)
def test_eight_ranks(tmp_path, first, summary, evidence):
    result = api.diagnose(write(tmp_path, first, *[WAITS] * 7))
    assert (result.outcome, result.verdict) == ("failed", "fail")
    assert summary in result.findings[0].summary
    assert evidence in result.findings[0].evidence[0]


@pytest.mark.parametrize(
    ("peers", "summary"),
    [(1, "The ranks passed different shapes"), (3, "Rank 0 passed another shape")],
)
@pytest.mark.parametrize("afterwards", [[], [entry("all_reduce", 4)]])
def test_sizes_are_compared_before_a_gpu_is_blamed(tmp_path, peers, summary, afterwards):
    finished = [entry("all_reduce", 3, state="completed", sizes=(1000,)), *afterwards]
    result = api.diagnose(
        write(tmp_path, [entry("all_reduce", 3, sizes=(2000,))], *[finished] * peers)
    )
    finding = result.findings[0]
    assert (finding.summary.startswith(summary), result.recovery.action) == (True, "stop")
    assert finding.evidence[0] == "rank 0 is in all_reduce 3 with float32[2000] at train.py:71"
    assert finding.evidence[1].endswith("finished all_reduce 3 with float32[1000]")


def test_so_are_the_names(tmp_path):
    peer = [entry("broadcast", 3, state="completed"), entry("all_reduce", 4)]
    finding = api.diagnose(write(tmp_path, [entry("all_reduce", 3)], peer, peer)).findings[0]
    assert finding.summary.startswith("Rank 0 called another collective")


def test_an_all_gather_may_be_uneven(tmp_path):
    outputs = {"output_sizes": [[1], [2]]}
    ranks = ([entry("all_gather", 3, sizes=(size,)) | outputs] for size in (1, 2))
    assert "All ranks wait in the same" in api.diagnose(write(tmp_path, *ranks)).findings[0].summary


def test_two_groups_of_one_name_are_not_compared(tmp_path):
    for rank in range(4):
        members, number = ([0, 1], 3) if rank < 2 else ([2, 3], 9)
        entries = [entry("all_reduce", number, group="split")]
        dump = {"pg_config": {"split": {"ranks": str(members)}}, "entries": entries}
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(dump))
    assert "nothing shows which side" in api.diagnose(tmp_path).findings[0].summary


def test_nor_are_a_group_and_its_successor(tmp_path):
    before = [entry("all_reduce", number, state="completed") | {"pg_id": 0} for number in (1, 2)]
    waits = [entry("all_reduce", 1) | {"pg_id": 1}]
    finding = api.diagnose(write(tmp_path, before + waits, before + waits, waits)).findings[0]
    assert "All ranks wait in the same place" in finding.summary


def retired(backend, name, number):
    return entry(name, number) | {"profiling_name": f"{backend}:{name}", "retired": True}


def test_what_the_new_backend_retires_unfinished_is_not_awaited(tmp_path):
    result = api.diagnose(write(tmp_path, *[[retired("nccl2", "all_reduce", 3)]] * 2))
    assert result.findings == ()


def test_what_the_old_backend_retires_unfinished_has_timed_out(tmp_path):
    result = api.diagnose(write(tmp_path, *[[retired("nccl", "all_reduce", 3)]] * 2))
    assert result.findings[0].evidence == ("ranks 0-1 are in all_reduce 3 at train.py:71",)


def test_a_send_that_was_retired_at_once_hides_no_collective(tmp_path):
    hung = retired("nccl2", "all_reduce", 3) | {"retired": False}
    send = retired("nccl2", "send 0->1", 3) | {"is_p2p": True}
    result = api.diagnose(write(tmp_path, [hung, send], [hung]))
    assert result.findings[0].evidence == ("ranks 0-1 are in all_reduce 3 at train.py:71",)


@pytest.mark.parametrize("number", [419_430, 10**40])
def test_a_number_in_a_name_costs_nothing(tmp_path, number):
    path = tmp_path / f"trace_0_{number}.pkl"
    path.write_bytes(pickle.dumps({"entries": WAITS}))
    dumps.judge([dumps.read_dump(write(tmp_path, WAITS) / "nccl_trace_rank_0")])  # loads tables
    tracemalloc.start()
    _, skipped = dumps.judge([dumps.read_dump(path)])
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (skipped[0].what, most_bytes < 1 << 20) == (f"ranks 0-{number - 1}", True)


def test_a_rank_without_a_dump_is_only_a_guess(tmp_path):
    result = api.diagnose(write(tmp_path, WAITS, WAITS, world=3))
    assert (result.findings[0].confidence, result.skipped[0].what) == ("possible", "rank 2")


def test_dumps_in_which_all_has_finished_are_no_pass(tmp_path):
    result = api.diagnose(write(tmp_path, [DONE], [DONE]))
    assert (result.findings, result.verdict) == ((), "warn")


@pytest.mark.parametrize(
    ("log", "cause", "action"),
    [
        (
            "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=412",
            "hang",
            "retry",
        ),
        (
            "RuntimeError: CUDA error: uncorrectable ECC error encountered",
            "gpu-hardware",
            "retry-elsewhere",
        ),
    ],
)
def test_they_explain_a_time_out_but_not_an_error_of_a_ranks_own(tmp_path, log, cause, action):
    (write(tmp_path, [DONE], WAITS, WAITS) / "job.err").write_text(log)
    result = envfix("diagnose", tmp_path, "--json")
    assert (result.causes[0], result.json["recovery"]["action"]) == (cause, action)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_an_editor_saves_it(tmp_path, encoding):
    def saved(dump):
        return json.dumps(dump, indent=2).replace("\n", "\r\n").encode(encoding)

    result = api.diagnose(write(tmp_path, [DONE], WAITS, WAITS, form=saved))
    assert "rank 0 did not reach" in result.findings[0].summary


def test_code_in_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    result = envfix("diagnose", write(tmp_path, [Trap()]) / "nccl_trace_rank_0")
    assert (result.code, "which was not run" in result.err) == (2, True)
    assert not (tmp_path / "ran").exists()


def test_a_dump_that_was_cut_short_is_named(tmp_path):
    write(tmp_path, WAITS, form=lambda dump: pickle.dumps(dump)[:-30])
    with pytest.raises(api.BadInput, match=r"cannot read .*rank_0 as a recorder's dump"):
        api.diagnose(tmp_path)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5), st.lists, max_leaves=4
)
FIELDS = st.dictionaries(
    st.sampled_from([*DONE, "is_p2p", "retired", "output_sizes", "pg_id", "time_created_ns"]),
    ANYTHING,
    max_size=3,
)


@given(st.lists(st.lists(FIELDS, max_size=3), min_size=1, max_size=3))
@pytest.mark.slow
def test_any_plain_data_gets_an_answer_about_the_given_ranks(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("dumps")
    write(folder, *([WAITS[1] | change for change in rank] for rank in changes))
    finding, skipped = dumps.judge([dumps.read_dump(path) for path in folder.iterdir()])
    assert not skipped
    assert finding is None or finding.evidence[0].startswith("rank")


REAL = """
import os, time, torch, torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace
import torch._inductor.codecache
rank = 0 if os.fork() else 1 if os.fork() else 2
dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=3)
for step in range(3):
    dist.all_reduce(torch.ones(4))
    dist.barrier()
work = dist.barrier(async_op=True) if rank == 1 else dist.all_reduce(torch.ones(4), async_op=True)
time.sleep(0.5)  # a collective is marked as finished a moment after its call has returned
with open(f"trace_{rank}.part", "wb") as file:
    file.write(_dump_fr_trace())
os.rename(file.name, f"trace_{rank}")
while not all(os.path.exists(f"trace_{each}") for each in range(3)):
    time.sleep(0.05)
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.network
def test_dumps_that_torch_wrote(modern, tmp_path):
    (tmp_path / "train.py").write_text(REAL)
    command = [modern / "bin/python", "train.py"]
    subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, timeout=120)
    finding = api.diagnose(tmp_path).findings[0]
    assert finding.summary.startswith("Rank 1 skipped a collective")
    assert finding.evidence == (
        "rank 1 is in barrier 7 at train.py:10",
        "ranks 0, 2 are in all_reduce 7 at train.py:10",
    )
