"""How what is typed joins the request that a lock records."""

from dataclasses import replace
from pathlib import Path

import pytest

from envfix.base.errors import BadInput
from envfix.check.machines import TargetOptions
from envfix.host.model import Host
from envfix.lock.merge import PARTS, check_named, merged
from envfix.lock.request import Request

A100 = TargetOptions(gpu_models=("A100",), driver="535", glibc="2.17", platform="linux-64")
PROFILE = TargetOptions(profiles=(Host("linux-aarch64", glibc="2.35"),))
RECORDED = Request(
    specs=("NumPy<2", "pypi:my_tool[cli]>1", "tqdm"),
    python="3.11",
    torch="2.5",
    gpus=2,
    channels=("https://lab.example/channel",),
    allow=("an-advisory",),
    target=A100,
    torch_from="wheels",
    relax=True,
    files=(Path("pyproject.toml"),),
    extras=("dev",),
    as_of="2024-06-01",
)


@pytest.mark.parametrize(
    "typed", [Request(), RECORDED, Request(("numpy", "pypi:My-Tool")), Request(target=A100)]
)
def test_nothing_new_changes_nothing(db, typed):
    assert merged(db, RECORDED, typed).as_text() == RECORDED.as_text()
    assert replace(merged(db, RECORDED, typed), specs=()) == replace(RECORDED, specs=())


@pytest.mark.parametrize(
    ("typed", "changed"),
    [
        ({"specs": ("einops",)}, {"specs": (*RECORDED.specs, "einops")}),
        (
            {"specs": ("pypi:numpy", "lab::my-tool=2", "torch=2.6")},
            {"specs": ("tqdm", "pypi:numpy", "lab::my-tool=2", "torch=2.6"), "torch": None},
        ),
        ({"specs": ("torch",)}, {"specs": (*RECORDED.specs, "torch")}),
        ({"files": (Path("more.txt"),)}, {"files": (*RECORDED.files, Path("more.txt"))}),
        ({"extras": ("docs",)}, {"extras": ("dev", "docs")}),
        ({"allow": ("other",)}, {"allow": ("an-advisory", "other")}),
        ({"channels": ("first",)}, {"channels": ("first", *RECORDED.channels)}),
        ({"channels": ("https://me:secret@lab.example/channel",)}, None),
        ({"python": "3.12", "torch": "2.6", "as_of": "today", "torch_from": "conda-forge"}, None),
        ({"gpus": 0}, None),
        ({"target": PROFILE}, None),
        ({"target": TargetOptions(driver="580")}, {"target": replace(A100, driver="580")}),
        (
            {"target": TargetOptions(gpu_models=("V100",), driver="470")},
            {"target": replace(A100, gpu_models=("V100",), driver="470")},
        ),
        (
            {"target": TargetOptions(gpu_models=("GH200",), driver="580")},
            {"target": TargetOptions(gpu_models=("GH200",), driver="580", glibc="2.17")},
        ),
    ],
    ids=str,
)
def test_what_is_typed_changes_its_own_part_alone(db, typed, changed):
    assert merged(db, RECORDED, Request(**typed)) == replace(RECORDED, **(changed or typed))


def test_an_option_replaces_a_spec_of_its_package(db):
    old = Request(("python=3.11", "pytorch>2"))
    assert merged(db, old, Request(python="3.12")) == Request(("pytorch>2",), python="3.12")


def test_naming_gpus_ends_a_cpu_on_purpose(db):
    assert merged(db, Request(gpus=0), Request(target=A100)).gpus is None
    assert merged(db, Request(gpus=0), Request(("tqdm",))).gpus == 0


def test_every_part_can_be_forgotten(db):
    assert merged(db, RECORDED, Request(), ["all"]) == Request()
    assert merged(db, RECORDED, Request(), {*PARTS, "python", "pytorch"} - {"all"}) == Request()
    new = merged(db, RECORDED, Request(extras=("docs",)), ["extra", "pypi:numpy", "My-Tool"])
    assert new == replace(RECORDED, extras=("docs",), specs=("tqdm",))
    assert merged(db, Request(("file", "tqdm")), Request(), ["conda:file"]) == Request(("tqdm",))


def test_only_what_was_named_can_be_removed():
    with pytest.raises(BadInput, match=r"(?s)einops is not in the request.*my_tool, numpy, python"):
        check_named(RECORDED, ["tqdm", "einops"], "")
    with pytest.raises(BadInput, match="only a pin"):
        check_named(Request(), ["torch"], "")
