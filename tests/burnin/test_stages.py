"""`burnin --stages`. For its effect under a launcher, see test_cluster.py."""

import pytest

from support.cli import envfix

LOADERS = ["dataloader (fork)", "dataloader (spawn)", "dataloader (forkserver)"]


@pytest.mark.network
@pytest.mark.parametrize(
    ("stages", "run"),
    [
        ("import", []),
        ("dataloader", LOADERS),
        ("teardown, DDP,compute", ["compute", "ddp", "teardown"]),
    ],
)
def test_import_and_the_named_stages_run_in_their_usual_order(bench, oldest, stages, run):
    result = bench.run(oldest, "--stages", stages, "--ranks", "1", "--sample-shape", "4")
    assert (result.code, result.json["verdict"]) == (0, "pass")
    assert [(stage["name"], stage["status"]) for stage in result.json["stages"]] == [
        (name, "pass") for name in ("import", *run)
    ]


@pytest.mark.network
def test_a_repeated_option_adds_stages_and_the_report_lists_them(bench, oldest):
    report = bench.run(oldest, "--stages=compute", "--stages=teardown,compute", "--ranks=1").json
    assert [stage["name"] for stage in report["stages"]] == ["import", "compute", "teardown"]
    assert report["stages_asked"] == ["compute", "teardown"]


def test_a_whole_run_has_no_stages_asked(tmp_path, no_driver):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    result = envfix("burnin", "-p", tmp_path, "--gpus=1", "--json", env=no_driver)
    assert result.json["stages_asked"] is None


@pytest.mark.network
def test_a_stage_that_is_left_out_is_not_run(bench, oldest):
    result = bench.run(oldest, "--stages", "collectives", fault="wrong_product")
    assert (result.code, result.json["findings"]) == (0, [])


@pytest.mark.network
def test_gpu_to_gpu_without_two_gpus_is_skipped(bench, oldest):
    report = bench.run(oldest, "--stages", "gpu-to-gpu").json
    assert [stage["name"] for stage in report["stages"]] == ["import"]
    assert [skipped["what"] for skipped in report["skipped"]] == ["gpu-to-gpu"]
    assert report["verdict"] == "warn"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stages", "compute,dataloder"], "dataloder"),
        (["--stages", "ddp", "--dataset", "a:b"], "--dataset is read in the dataloader stage"),
        (["--stages", "dataloader", "--duration", "5"], "--duration is spent in the ddp stage"),
    ],
)
def test_refusals(tmp_path, arguments, message):
    result = envfix("burnin", "-p", tmp_path, *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
