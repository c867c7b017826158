"""Locks from the catalog and from the real conda-forge.

They are judged by rules written out here, and not by the database.
"""

import re

import pytest

from envfix.lock import formats
from envfix.packages.versions import version
from support.cli import envfix
from support.nvml import MODELS

# For each host, the ranges [from, below) that the CUDA toolkit, cuDNN and NCCL must lie in.
HOSTS = {
    "A100 on 535": (["A100"], "535.104.05", None, ("11.0", "13"), ("8", "99"), ("2.7.3", "99")),
    "H100 on 580": (["H100"], "580.65.06", None, ("12.0", "14"), ("8.6", "99"), ("2.15", "99")),
    "5090 on 575": (["5090"], "575.57.08", None, ("12.8", "13"), ("9.7", "99"), ("2.26", "99")),
    "V100 on 580": (["V100"], "580.65.06", None, ("9.0", "13"), ("7", "9.11"), ("2", "99")),
    "3090 on 470": (["3090"], "470.82.01", None, ("11.1", "12"), ("8", "99"), ("2.7.3", "99")),
    "K80 on 470": (["K80"], "470.82.01", None, ("9.0", "12"), ("7", "8.6"), ("2", "2.28")),
    "six TITAN V on 418": (
        ["TITANV"] * 6,
        "418.87.00",
        None,
        ("9.0", "10.2"),
        ("7", "9.11"),
        ("2", "99"),
    ),
    "1080 Ti and 5090": (
        ["1080Ti", "5090"],
        "575.57.08",
        None,
        ("12.8", "13"),
        ("9.7", "9.11"),
        ("2.26", "99"),
    ),
    "glibc 2.17": (["A100"], "535.104.05", "2.17", ("11.0", "13"), ("8", "99"), ("2.7.3", "99")),
}


@pytest.mark.parametrize("source", ["catalog", pytest.param("solver", marks=pytest.mark.network)])
@pytest.mark.parametrize(
    ("models", "driver", "glibc", "cuda", "cudnn", "nccl"), HOSTS.values(), ids=HOSTS
)
@pytest.mark.slow
def test_detected_and_described_hosts_get_one_fitting_stack(
    nvml, no_network, tmp_path, source, models, driver, glibc, cuda, cudnn, nccl
):
    common = ["lock", "--gpus", "2", *(["--glibc", glibc] if glibc else [])]
    no_index = {"ENVFIX_CACHE_DIR": tmp_path} if source == "catalog" else {}
    if source == "catalog":
        detected = envfix(*common, env=nvml(driver, *models * 2) | no_index, before=no_network)
        assert re.search("^# verified: 20", detected.out, re.MULTILINE), detected.err
    else:
        common += ["--latest", "--torch-from", "conda-forge"]
        detected = envfix(*common, env=nvml(driver, *models * 2))
        assert "# verified" not in detected.out
    described = envfix(
        *common,
        "--offline",
        "--driver",
        driver,
        *(f"--gpu-model={MODELS[one][0]}" for one in models),
        env=no_index,
    )
    assert detected.code == described.code == 0, detected.err + described.err
    lock = formats.parse(detected.out, "detected")
    assert lock.digest == formats.parse(described.out, "described").digest
    (torch,) = lock.stack.named("pytorch")
    found = [
        ".".join(re.match(r"cuda([0-9]+)([0-9])", torch.build).groups()),
        lock.stack.named("cuda-version", "cudatoolkit")[0].version,
        lock.stack.named("libcudnn", "cudnn")[0].version,
        lock.stack.named("nccl")[0].version,
    ]
    for actual, (lowest, beyond) in zip(found, (cuda, cuda, cudnn, nccl), strict=True):
        assert version(lowest) <= version(actual) < version(beyond)
    assert version(lock.meta.needs_glibc) <= version(glibc or "9")
    assert all(name.startswith("torch-load-") for name in lock.meta.advisories_met)


def test_h100_on_470_is_refused_with_the_reason(nvml):
    for result in (
        envfix("lock", env=nvml("470.82.01", "H100")),
        envfix("lock", "--gpu-model=H100", "--driver=470"),
    ):
        assert (result.code, result.out) == (1, "")
        assert "came with CUDA 11.8 and driver 520" in result.err
