import pytest

from envfix.base.errors import BadInput
from envfix.check.machines import described_gpu
from envfix.knowledge.hardware import ArchList
from envfix.packages.accelerator import CPU, UNKNOWN, Cuda, accelerator_of
from envfix.packages.stack import Package


@pytest.mark.parametrize(
    ("archs", "capability", "coverage"),
    [
        ("8.0 8.6", "8.9", "kernels"),
        ("6.0", "6.1", "kernels"),
        ("3.7 5.0", "3.5", "none"),
        ("9.0 10.0", "12.0", "none"),
        ("8.6 9.0+PTX", "12.0", "ptx"),
        ("7.5 12.0+PTX", "7.0", "none"),
        ("8.0 8.6", "8.7", "none"),
    ],
)
def test_coverage(db, archs, capability, coverage):
    assert db.gpus.coverage(ArchList.parse(archs), capability) == coverage


@pytest.mark.parametrize(("cuda", "coverage"), [("13.0", "none"), ("13.2", "kernels")])
def test_an_orin_runs_the_kernels_of_an_a100_from_cuda_13_2(db, cuda, coverage):
    assert db.gpus.coverage(ArchList.parse("8.0 9.0"), "8.7", cuda) == coverage


def test_every_model_is_known_by_its_own_name(db):
    models = db.gpus.models()
    assert {name: described_gpu(db, name).compute_capability for name in models} == models


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("a100", "8.0"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("A10", "8.6"),
        ("rtx3090ti", "8.6"),
        ("GeForce GTX 1080 Ti", "6.1"),
        ("TITAN V", "7.0"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("GeForce GTX TITAN X", "5.2"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "12.0"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blac...", "12.0"),
        ("NVIDIA RTX PRO 5000 72GB Blackwell", "12.0"),
        ("NVIDIA RTX 5000 Ada Gene...", "8.9"),
        ("NVIDIA RTX 6000 Ad...", "8.9"),
        ("NVIDIA GeForce RTX 3060 ...", "8.6"),
        ("NVIDIA GeForce RTX 40...", "8.9"),
        ("GeForce GTX 108...", "6.1"),
        ("Tesla V100-SXM2...", "7.0"),
        ("NVIDIA GeForce RTX 3050 Laptop GPU", "8.6"),
        ("NVIDIA GeForce RTX 3050 A Laptop GPU", "8.9"),
        ("3090 Ti", "8.6"),
        ("GRID A100D-40C", "8.0"),
        ("Orin (nvgpu)", "8.7"),
        ("NVIDIA Jetson AGX Orin", "8.7"),
        ("NVIDIA Thor", "11.0"),
        ("DGX Spark", "12.1"),
        ("Quadro P4000", "6.1"),
        ("Quadro M4000M", "5.0"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ],
)
def test_model_names(db, name, capability):
    assert described_gpu(db, name).compute_capability == capability


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("RTX 6000", "could be"),
        ("A10000", "not in the"),
        ("NVIDIA GeForce ...", "not in the"),
        ("GeForce RTX 20...", "could be"),
        ("", "not in the"),
    ],
)
def test_a_model_is_never_guessed(db, name, message):
    with pytest.raises(BadInput, match=message):
        described_gpu(db, name)


@pytest.mark.parametrize(
    ("version", "build", "accelerator"),
    [
        ("1.6.0", "cuda92py36h7ecc001_1", Cuda("9.2")),
        ("2.10.0", "cuda129_mkl_py313_h623d66f_303", Cuda("12.9")),
        ("0.10.1", "py37h9e046cd_0_cpu", CPU),
        ("1.1.0", "py3.5_cuda10.0.130_cudnn7.5.1_0", Cuda("10.0")),
        ("2.1.0+cu118", None, Cuda("11.8")),
        ("2.1.0", None, UNKNOWN),
    ],
)
def test_accelerators(version, build, accelerator):
    assert accelerator_of(Package("torch", version, build)) == accelerator
