"""Which builds count as fitting: PTX without cuDNN, Arm's wheels, and the CPU's family."""

from dataclasses import replace

import pytest

from envfix.base.errors import Unfit
from envfix.check.candidates import judge
from envfix.check.fit import stack_fit
from envfix.check.machines import TargetOptions, target_hosts
from envfix.check.target import reduce_target
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.hardware import ArchList
from envfix.lock.request import Request
from envfix.lock.solve.resolve import make_lock
from envfix.packages.accelerator import Cuda
from envfix.packages.stack import PYPI, Package, Stack
from support.channel import Channel


def host_with(db, model, driver, platform="linux-64"):
    [host] = target_hosts(db, TargetOptions((), (model,), driver, "2.36"), None)
    return replace(host, platform=platform)


def lock(db, channel, monkeypatch, *specs, gpus):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", channel.env["CONDA_CHANNEL_ALIAS"])
    request = Request(specs, gpus=gpus, torch_from="conda-forge")
    return make_lock(db, request, [host_with(db, "H100", "580")]).lock.stack


@pytest.mark.parametrize(
    ("model", "cuda", "origin", "fits"),
    [
        ("H100", "11.2", "conda-forge", True),  # cuDNN 8.6 for CUDA 11 knows it
        ("H100", "11.2", PYPI, False),
        ("H100", "10.2", "conda-forge", False),
        ("RTX 5090", "11.8", "conda-forge", False),
        ("RTX 5090", "12.0", "conda-forge", True),
    ],
)
def test_ptx_fits_only_where_a_cudnn_can_have_kernels(db, model, cuda, origin, fits):
    build = TorchBuild("1.12.0", Cuda(cuda), ArchList.parse("7.0 7.5+PTX"))
    target = reduce_target(db, [host_with(db, model, "580")], 1)
    candidate = judge(db, build, [Package("torch", "1.12.0", origin=origin)], target)
    assert candidate.needs_ptx and (candidate.objection is None) == fits


def test_a_ptx_build_is_locked_only_with_a_cudnn_that_has_kernels(db, tmp_path, monkeypatch):
    channel = Channel(tmp_path)
    channel.add("pytorch", "1.11.0", "cuda112py39h0_2", ["cudnn >=8.2,<9"])
    channel.add("cudnn", "8.4.1.50")
    channel.add("cudnn", "8.8.0.121")
    assert lock(db, channel, monkeypatch, gpus=1).named("cudnn")[0].version == "8.8.0.121"

    channel = Channel(tmp_path / "old")
    channel.add("pytorch", "1.11.0", "cuda112py39h0_2", ["cudnn >=8.2,<9"])
    channel.add("cudnn", "8.4.1.50")
    with pytest.raises(Unfit):
        lock(db, channel, monkeypatch, gpus=1)


def test_the_solver_knows_the_baseline_of_the_cpu(db, tmp_path, monkeypatch):
    channel = Channel(tmp_path)
    channel.add("pytorch", "2.10.0", "cpu_py313_h0_0")
    channel.add("awkward-cpp", "38")
    channel.add("awkward-cpp", "52", depends=["__archspec 1.* x86_64"])
    channel.add("awkward-cpp", "53", depends=["__archspec 1.* x86_64_v3"])
    stack = lock(db, channel, monkeypatch, "awkward-cpp", gpus=0)
    assert stack.named("awkward-cpp")[0].version == "52"


@pytest.mark.parametrize(
    ("torch", "ids"), [("2.11.0", ["driver-too-old-for-cuda"]), ("2.10.0", [])]
)
def test_pypis_arm_wheels_are_cuda_builds_from_2_11(db, torch, ids):
    host = host_with(db, "GH200", "550.54.15", "linux-aarch64")
    findings, _ = stack_fit(db, host, Stack((Package("torch", torch, origin=PYPI),)), 1)
    assert [finding.id for finding in findings] == ids

    wheel = Package("torch", torch, origin=PYPI, cuda="13.0")
    candidate = judge(db, TorchBuild(torch, Cuda("13.0")), [wheel], reduce_target(db, [host], 1))
    assert candidate.needs_torch_index == (not ids)
