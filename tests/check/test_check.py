"""`check`.

The texts in listings/ are model-labelled. Those with a source in labels.json are trimmed from that
public report.
"""

import json
from pathlib import Path

import pytest

from support.channel import Channel
from support.cli import envfix

LISTINGS = Path(__file__).with_name("listings")
LABELS = json.loads((LISTINGS / "labels.json").read_text())


@pytest.fixture
def check(no_driver):
    def run(text, *arguments, env=no_driver):
        result = envfix("check", "-", "--json", *arguments, input=text, env=env)
        assert result.code == (result.json["verdict"] == "fail")
        return result

    return run


def errors(result):
    return [
        finding["cause"] for finding in result.json["findings"] if finding["severity"] == "error"
    ]


@pytest.mark.parametrize("name", LABELS)
def test_labelled_texts(check, name):
    label = LABELS[name]
    assert (
        errors(check((LISTINGS / name).read_text(), *label["args"]))[:1]
        == [label["cause"]][: bool(label["cause"])]
    )


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.slow
def test_no_break_spaces_and_bare_carriage_returns_change_nothing(check, name):
    text, arguments = (LISTINGS / name).read_text(), LABELS[name]["args"]
    messy = text.replace(" ", "\N{NO-BREAK SPACE}").replace("\n", "\r")
    assert check(messy, *arguments).json == check(text, *arguments).json


@pytest.mark.parametrize(
    ("torch", "driver", "models", "cause", "change"),
    [
        ("2.6.0", "550.54.14", ["A100"], None, None),
        ("2.6.0+cu126", "550.54.14", ["A100"], None, None),
        ("2.5.1", "550.54.14", ["4090"], None, None),
        (
            "2.9.1+cu130",
            "550.54.14",
            ["A100"],
            "driver-too-old",
            "install torch==2.9.1",
        ),
        (
            "2.6.0+cpu",
            "550.54.14",
            ["A100"],
            "cpu-only-build",
            "install torch==2.6.0",
        ),
        (
            "2.6.0",
            "575.57.08",
            ["A100", "5090"],
            "arch-unsupported",
            "install 'torch==2.7.*' for cu128",
        ),
        (
            "2.12.1",
            "580.65.06",
            ["V100"],
            "arch-unsupported",
            "install torch==2.12.1 for cu126",
        ),
    ],
)
@pytest.mark.slow
def test_wheels_on_detected_gpus(check, nvml, tmp_path, torch, driver, models, cause, change):
    for program, script in (
        ("nvcc", "echo release 13.0"),
        ("nvidia-smi", "sleep 600"),
    ):  # neither is consulted
        (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / program).chmod(0o755)
    result = check(
        f"torch=={torch}\n", env=nvml(driver, *models) | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    )
    assert errors(result) == ([cause] if cause else [])
    assert cause or (set(result.causes) <= {"security"} and not result.json["skipped"])
    assert change is None or f"{change}." in result.first["remedy"]
    assert len(models) == 1 or ("GPU 1" in result.evidence and "GPU 0" not in result.evidence)


def test_a_driver_mismatch_here_or_in_the_text(check, nvml):
    assert errors(check("torch==2.6.0", env=nvml("550.54.14", "A100", init="!18"))) == [
        "driver-mismatch"
    ]
    assert errors(
        check("torch==2.6.0\nFailed to initialize NVML: Driver/library version mismatch")
    ) == ["driver-mismatch"]


@pytest.mark.parametrize(
    ("text", "advisory", "change"),
    [
        ("torch==2.1.2\nnumpy==2.0.1", "torch-numpy2-abi", "install 'numpy<2'"),
        (
            "torch==2.3.1\ntorchvision==0.19.0",
            "torchvision-mismatch",
            "torch==2.3.1 'torchvision>=0.18,<0.19'",
        ),
        (
            "torch==2.3.1+cu121\ntorchvision==0.18.1+cu118",
            "torchvision-mismatch",
            "'torchvision>=0.18,<0.19'",
        ),
        (
            "torch==2.3.1\nnvidia-nccl-cu11==2.14.3\nnvidia-nccl-cu12==2.20.5",
            "cuda-wheels-mixed",
            "remove nvidia-nccl-cu11, then install nvidia-nccl-cu12==2.20.5",
        ),
        (
            "pytorch 2.1.0 py3.10_cuda11.8_cudnn8.7.0_0 pytorch\ntorch 2.4.0 pypi_0 pypi",
            "pip-torch-over-conda",
            "remove torch, then install conda's pytorch==2.1.0",
        ),
        ("pytorch 1.12.1 py3.9_cuda10.2_cudnn7.6.5_0 pytorch", "torch-build-lacks-gpu-arch", None),
        (
            "python=3.6.5=0\npytorch=1.6.0=cpu_py36h0_1",
            "python-signal-32-glibc",
            "install conda's 'python>=3.6.6,<3.7'",
        ),
    ],
)
def test_a_remedy_for_a_text_names_the_change_and_is_no_command(check, text, advisory, change):
    model = "A100" if change else "K40m"
    found = check(
        text, "--gpu-model", model, "--driver", "535" if change else "470", "--glibc", "2.28"
    ).json["findings"]
    (finding,) = [one for one in found if one["id"] == advisory]
    assert finding["command"] is None
    assert f"{change or ''}. `envfix fix`, run in that environment" in finding["remedy"]


@pytest.mark.slow
def test_what_could_not_be_judged_is_said(check):
    assert [one["what"] for one in check("torch==2.6.0").json["skipped"]] == ["GPU support"]
    assert check("torch==2.10.0", "--gpus", "0").json["verdict"] == "pass"
    assert check("numpy==2.0.0").json["skipped"][0]["what"] == "torch"
    assert "signal-32" in check("torch==1.6.0+cpu", "--glibc", "2.28").json["skipped"][0]["what"]


def test_a_listing_is_not_judged_by_this_machines_limits_or_gpus(check, nvml, tmp_path):
    (long := tmp_path / ("x" * 90)).mkdir()
    text = "Python 3.11.9\ntorch==2.10.0\nGPU 0: Tesla T4 (UUID: GPU-1)\nDriver Version: 550.54.14"
    assert check(text, env=nvml("470.82.01", "K80") | {"TMPDIR": long}).json["verdict"] == "pass"


@pytest.mark.parametrize(
    "text", ["", "Dear all,\nversion 2.0 is out\nchapter 1.2\n", "epoch 1\nloss 0.5\n", "{}"]
)
def test_text_that_is_no_environment_is_refused(text):
    assert envfix("check", "-", input=text).code == 2


@pytest.mark.slow
def test_a_prefix_is_read_without_running_it_and_compared_with_its_lock(tmp_path, no_driver):
    channel, prefix, lock = Channel(tmp_path), tmp_path / "env", tmp_path / "env.lock"
    python = channel.add("python", "3.11.9", files={"bin/python": "#!/bin/sh\nexit 1"})
    lock.write_text(
        "\n".join(
            [
                "@EXPLICIT",
                python,
                channel.add("pytorch", "2.1.2", "cpu_0"),
                channel.add("numpy", "1.26.4"),
            ]
        )
    )
    envfix("install", lock, "-p", prefix, env=no_driver)
    assert set(envfix("check", lock, "-p", prefix, "--json", env=no_driver).causes) == {"security"}
    info = prefix / "lib/python3.11/site-packages/numpy-2.0.0.dist-info"
    info.mkdir(parents=True)
    (info / "INSTALLER").write_text("pip\n")
    assert envfix("check", "--json", env=no_driver | {"CONDA_PREFIX": prefix}).causes == [
        "library-mismatch",
        "drift",
        *["security"] * 2,
    ]
    drifted = envfix("check", lock, "-p", prefix, "--json", env=no_driver).json["findings"][1]
    assert drifted["evidence"] == [
        "numpy 2.0.0 from pip is installed, and numpy 1.26.4 0 is locked"
    ]


def test_a_venvs_torch_states_its_own_cuda(tmp_path, nvml):
    site = tmp_path / "lib/python3.12/site-packages"
    for folder in (site / "torch-2.9.1.dist-info", site / "torch", tmp_path / "bin"):
        folder.mkdir(parents=True)
    (tmp_path / "bin/python").touch()
    (tmp_path / "pyvenv.cfg").write_text("version = 3.12.4\n")
    (site / "torch/version.py").write_text("cuda: Optional[str] = '13.0'\n")
    result = envfix("check", "-p", tmp_path, "--json", env=nvml("550.54.14", "A100"))
    assert (result.json["stack"], result.causes) == (
        "torch 2.9.1 (CUDA 13.0), python 3.12.4",
        ["driver-too-old", "security"],
    )


@pytest.mark.parametrize(("others", "code"), [("", 2), ("setuptools==84.0.0", 0)])
def test_pip_freeze_of_a_conda_environment_is_told_why_it_shows_no_torch(others, code):
    built = "file:///home/conda/feedstock_root/build_artifacts/libtorch_1791585345187/work"
    frozen = f"torch @ {built}\n{others}"
    result = envfix("check", "-", input=frozen)
    assert (result.code, "PASS" in result.out) == (code, False)
    assert "a torch that conda installed" in result.out + result.err
