"""Pins on the command line that name a build of torch."""

import pytest

from support.cli import envfix

A100 = ["--gpu-model=A100", "--driver=550", "--glibc=2.28"]


@pytest.fixture
def lock(likeness, no_driver):
    return lambda *arguments: envfix("lock", *arguments, env=no_driver | likeness.env)


@pytest.mark.parametrize(
    "pin",
    [
        ["pytorch=*=*rocm*"],
        ["pytorch[build=*xpu*]"],
        ["torchvision=*=*rocm*"],
        ["torch==2.6.0+rocm6.2.4"],
        ["pytorch=2.6.0+xpu"],
        ["--torch", "2.6.0+rocm6.2.4"],
        ["pypi:torch==2.6.0+rocm6.2.4"],
    ],
)
@pytest.mark.slow
def test_another_makers_build_is_refused(lock, pin):
    result = lock(*pin)
    assert (result.code, "NVIDIA only" in result.err) == (1, True), result.err
    assert "preference" not in result.err


def test_on_nvidia_gpus_it_is_replaced_and_that_is_said(lock):
    result = lock("--torch", "2.5.1+rocm6.2", *A100)
    assert "pytorch-2.5.1-cuda" in result.out
    assert "asks for a ROCm build" in result.err


def test_a_wheels_cuda_is_preferred(lock):
    assert "pytorch-2.5.1-cuda118" in lock("--torch", "2.5.1+cu118", *A100).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pytorch=*=*nothing*"], "matches pytorch=*=*nothing*"),
        (["torchvision=*=*nothing*"], "matches torchvision=*=*nothing*"),
        (["pytorch=*=cuda*"], "there is no CPU build of pytorch=*=cuda*"),
        (["pytorch=*=cpu*", *A100], "there is no CUDA build of pytorch=*=cpu*"),
        (["pytorch=*=cpu*", "--torch-from=wheels"], "which no wheel can be"),
    ],
)
@pytest.mark.slow
def test_no_wheel_stands_in_for_a_build_string(lock, arguments, message):
    result = lock(*arguments)
    assert (result.code, message in result.err) == (1, True), result.err


def test_a_build_string_that_exists_is_met(lock):
    assert "pytorch-2.5.1-cuda118" in lock("pytorch=*=cuda118*", *A100).out
