"""`envfix catalog build`, with the smallest real torch."""

import datetime
import json

import pytest

from envfix.base.errors import Unfit
from envfix.curate.binary import confirmed_archs
from envfix.knowledge.builds import TorchBuild
from envfix.lock import formats
from envfix.packages.accelerator import CPU, Cuda
from support.cli import REPOSITORY, envfix
from support.project import Project

SMALL = ["--gpus", "0", "--python", "3.6", "--torch", "1.6"]


@pytest.mark.network
def test_an_entry_is_added_serves_a_lock_and_survives_a_failed_rebuild(tmp_path, oldest, no_driver):
    folder, env = tmp_path / "catalog", Project(tmp_path, oldest, no_driver).env
    added = envfix("catalog", "build", folder, "--add", "small", *SMALL, env=env)
    assert added.code == 0, added.err
    text = (folder / "small.json").read_text()
    (proof,) = json.loads(text)["proofs"]
    assert abs(datetime.date.fromisoformat(proof["date"]) - datetime.date.today()).days <= 1
    assert (proof["gpus"], proof["ranks"], "://" in text) == ([], 2, False)
    ours, solved = (
        formats.parse(
            envfix("lock", *SMALL, *more, env=env | {"ENVFIX_CATALOG": folder}).out, "lock"
        )
        for more in ([], ["--latest"])
    )
    assert (ours.meta.catalog, ours.packages) == ("small", solved.packages)
    fault = {"PYTHONPATH": REPOSITORY / "tests/burnin/faults", "FAULT": "wrong_product"}
    rebuilt = envfix("catalog", "build", folder, env=env | fault)
    assert (rebuilt.code, (folder / "small.json").read_text()) == (1, text)
    assert "small is left as it was: the burn-in did not pass" in rebuilt.err


@pytest.mark.network
def test_a_binary_that_is_not_what_its_name_says(oldest):
    assert confirmed_archs(oldest, TorchBuild("1.6.0", accelerator=CPU)) is None
    with pytest.raises(Unfit, match="built for the CPU"):
        confirmed_archs(oldest, TorchBuild("1.6.0", accelerator=Cuda("10.1")))


def test_a_proof_on_gpus_is_not_traded_for_one_on_the_cpu(tmp_path, likeness, no_driver):
    entry = json.loads((REPOSITORY / "lockfiles/cuda12.9.json").read_text())
    entry["proofs"][0] |= {"gpus": ["A100"], "driver": "535.104.05"}
    (tmp_path / "ours.json").write_text(json.dumps(entry))
    result = envfix("catalog", "build", tmp_path, env=no_driver | likeness.env)
    assert (result.code, json.loads((tmp_path / "ours.json").read_text())) == (1, entry)
    assert "build it on a GPU node" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "has no entries"),
        (["--only", "x"], "no entry x"),
        (["numpy"], "--add NAME"),
        (["--add", "../x"], "plain"),
    ],
)
@pytest.mark.slow
def test_refusals(tmp_path, arguments, message):
    result = envfix("catalog", "build", tmp_path / "new", *arguments)
    assert (result.code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.err
