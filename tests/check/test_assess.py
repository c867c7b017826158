"""What every command is told about a stack on some hosts."""

import pytest

from envfix.check.assess import assess
from envfix.environment.reader import read_prefix
from envfix.host.model import Gpu, Host
from envfix.knowledge.actions import PipInstall, Relock, as_command
from envfix.pasted.listing import parse_listing

A100 = Gpu("A100", "8.0")


def node(name, driver="550.54.14", gpu=A100):
    return Host("linux-64", hostname=name, driver=driver, glibc="2.28", gpus=(gpu,))


def judge(db, text, *hosts, gpus=None):
    return assess(db, parse_listing(f"Python 3.11.9\n{text}"), hosts or [node("n1")], gpus, None)


def test_every_bad_node_is_named_and_no_good_one(db):
    hosts = [
        node("gpu03", "470.82"),
        node("gpu01", "470.82"),
        node("good"),
        node("gpu04", "510.47"),
    ]
    (finding,) = judge(db, "torch==2.6.0", *hosts).findings
    assert [line.partition(": ")[0] for line in finding.evidence] == ["gpu01,gpu03", "gpu04"]
    assert finding.actions == (
        PipInstall(("torch==2.6.0",), reinstall=True, torch_backend="cu118"),
    )


def test_many_nodes_are_written_as_slurm_does(db):
    hosts = [node(f"gpu{number:03}", "470.82") for number in range(1, 201)]
    (line,) = judge(db, "torch==2.6.0", *hosts).findings[0].evidence
    assert line.startswith("gpu[001-200]: ")


def test_one_remedy_serves_all_nodes_and_not_only_the_bad_ones(db):
    hosts = [
        node("volta", "580.65.06", Gpu("V100", "7.0")),
        node("new", "580.65.06", Gpu("5090", "12.0")),
    ]
    # The nearer torch 2.7 has kernels for the 5090 only in a variant that has none for the V100.
    misfit, companion = judge(db, "torch==2.6.0\ntorchvision==0.19.0", *hosts).findings
    assert misfit.actions[0].specs == ("torch==2.8.*", "torchvision>=0.23,<0.24")
    assert companion.actions == misfit.actions
    of_conda = judge(db, "pytorch 2.1.0 py3.11_cuda11.8_cudnn8.7.0_0 pytorch", *hosts, gpus=4)
    assert of_conda.findings[0].actions == (Relock((), 4, ("7.0", "12.0"), "580.65.06", "2.28"),)


def test_every_wrong_companion_is_named_and_mended_by_one_command(db):
    (finding,) = judge(db, "torch==2.3.1\ntorchvision==0.19.0\ntorchaudio==2.5.0").findings
    assert sorted(line.split()[0] for line in finding.evidence) == ["torchaudio", "torchvision"]
    assert as_command(finding.actions) == (
        "pip install --force-reinstall torch==2.3.1"
        " 'torchvision>=0.18,<0.19' 'torchaudio>=2.3,<2.4'"
    )


def test_a_fault_of_the_machine_is_no_objection_to_the_stack(db):
    broken = node("n1", gpu=Gpu("A100", "8.0", ecc_uncorrected=2))
    assessment = judge(db, "torch==2.6.0", broken)
    assert (assessment.findings[0].cause, assessment.objections()) == ("gpu-hardware", [])
    with_bug = judge(db, "torch==2.1.2\nnumpy==2.0.1", broken)
    assert [finding.id for finding in with_bug.objections()] == ["torch-numpy2-abi"]
    assert with_bug.objections(allowed=["torch-numpy2-abi"]) == []


COLLECT_ENV = (
    "PyTorch version: 2.6.0{}\nCUDA used to build PyTorch: {}\nROCM used to build PyTorch: {}"
)


@pytest.mark.parametrize("gpus", [None, 0, 8])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("torch==2.6.0+rocm6.2.4\ntorchvision==0.21.0+rocm6.2.4", "ROCm"),
        ("torch==2.6.0+xpu", "XPU"),
        ("torch==2.6.0\npytorch-triton-rocm==3.2.0", "ROCm"),
        (COLLECT_ENV.format("+git1a2b3c", "N/A", "6.2.41133"), "ROCm"),
        (COLLECT_ENV.format("+xpu", "None", "N/A"), "XPU"),
    ],
)
def test_another_makers_torch_is_not_judged(db, text, name, gpus):
    assessment = judge(db, text, gpus=gpus)
    (skipped,) = assessment.skipped
    assert assessment.findings == ()
    assert skipped.reason == f"envfix is for NVIDIA only, and this is torch 2.6.0 ({name})"


@pytest.mark.parametrize("gpus", [0, 8])
def test_intels_extension_shows_what_its_patched_torch_is_for(db, gpus):
    text = "torch==2.1.0a0+cxx11.abi\nintel-extension-for-pytorch==2.1.10+{}"
    (skipped,) = judge(db, text.format("xpu"), gpus=gpus).skipped
    assert skipped.reason == "envfix is for NVIDIA only, and this is torch 2.1.0a0 (XPU)"
    assert "NVIDIA only" not in str(judge(db, text.format("cpu"), gpus=gpus).skipped)


def test_the_headline_names_the_companion_that_is_wrong(db):
    (finding,) = judge(db, "torch==2.3.1\ntorchvision==0.18.1\ntorchaudio==2.5.0").findings
    assert finding.summary == "torchaudio was built for a different torch."
    assert "torchvision" not in finding.remedy


@pytest.mark.parametrize(("driver", "capability"), [("450.80", "12.0"), ("580.65", "3.7")])
def test_a_gpu_without_a_name_has_its_capability_said_once(db, driver, capability):
    findings = judge(db, "torch==2.6.0", node("n1", driver, Gpu(None, capability))).findings
    lines = [line for finding in findings for line in finding.evidence]
    assert max(line.count("compute capability") for line in lines) == 1


def test_no_command_would_replace_a_rocm_torch(db):
    (finding,) = judge(db, "torch==2.6.0+rocm6.2.4\ntorchvision==0.19.0").findings
    assert (finding.id, finding.command) == ("torchvision-mismatch", None)


@pytest.mark.parametrize(
    ("module", "accelerator"),
    [
        ("cuda: Optional[str] = None\nhip: Optional[str] = '6.2.41133'", "ROCm"),
        ("cuda = None\nhip = None\nxpu: Optional[str] = '20250002'", "XPU"),
        ("cuda = None\nhip = None\nxpu = None", None),
    ],
)
def test_an_installed_torch_states_its_own_accelerator(db, tmp_path, module, accelerator):
    site = tmp_path / "lib/python3.12/site-packages"
    for folder in (site / "torch-2.6.0.dist-info", site / "torch", tmp_path / "bin"):
        folder.mkdir(parents=True)
    (tmp_path / "bin/python").touch()
    (site / "torch/version.py").write_text(module)
    assessment = assess(db, read_prefix(tmp_path), [node("n1")], 8, None)
    if accelerator:
        assert (assessment.findings, accelerator in assessment.skipped[0].reason) == ((), True)
    else:
        assert assessment.findings[0].id == "cpu-only-torch"


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("cudatoolkit=11.0", "arch-unsupported"), ("cpuonly=2.0", "cpu-only-build")],
)
def test_an_environment_file_names_its_build_through_another_package(db, choice, cause):
    hopper = node("n1", gpu=Gpu("H100", "9.0"))
    assert (
        judge(db, f"dependencies:\n  - pytorch=1.7.0\n  - {choice}", hopper).findings[0].cause
        == cause
    )
