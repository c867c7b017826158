"""`envfix detect` through the real binding and the stand-in library."""

import os
import resource
import time

import pytest

from envfix.host.nvml import DEADLINE
from envfix.host.profile import parse_profiles
from support.cli import envfix


def detect(env):
    return envfix("detect", "--json", env=env, timeout=4 * DEADLINE)


def ids(result):
    return [finding["id"] for finding in result.json["findings"]]


def test_a_healthy_node(nvml):
    links = {
        "gpu0_nvlinks": "1111",
        "gpu1_nvlinks": "0000",
        "gpu2_nvlinks": "",
        "gpu0_ancestor": 10,
        "gpu1_p2p": 1,
        "gpu0_width": 8,
        "gpu0_max_width": 16,
    }
    env = nvml(
        "535.104.05",
        "A100PCIe",
        "A100PCIe",
        "A100PCIe",
        gpu1_process="4242 1048576",
        gpu0_remaps="2 1 0 0",
        **links,
    )
    result = detect(env)
    profile = result.json
    assert (result.code, profile["verdict"], profile["schema"]) == (0, "pass", 1)
    assert (profile["driver"], profile["cuda"], profile["hostname"]) == (
        "535.104.05",
        "12.2",
        os.uname().nodename,
    )
    first, second, _ = profile["gpus"]
    assert (first["name"], first["uuid"]) == ("NVIDIA A100 80GB PCIe", "GPU-0a0b")
    assert (first["compute_capability"], first["memory_bytes"], first["remapped_rows"]) == (
        "8.0",
        80 << 30,
        3,
    )
    assert second["processes"] == [{"pid": 4242, "memory_bytes": 1 << 20}]
    assert [(link["peer_access"], link["nvlinks"]) for link in profile["links"]] == [
        (True, 4),
        (True, 0),
        (False, 0),
    ]
    assert profile["limits"]["open_files"] == resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    table = envfix("detect", env=env).out
    assert "  GPU 0     .     NV4   P2P\n" in table
    assert [gpu["nvlinks"] for gpu in profile["gpus"]] == [4, 4, 0]
    assert "PCIe x8 of x16, 4 NVLinks\n" in table
    assert "4242 (1.0 MiB)" in table
    assert table.endswith("PASS\n")


def test_links_through_a_switch_count_for_every_pair(nvml):
    profile = detect(
        nvml("580.65.06", "H100", "H100", gpu0_nvlinks="s" * 18, gpu1_nvlinks="s" * 18)
    ).json
    assert profile["links"][0]["nvlinks"] == 18


def test_no_driver_is_a_normal_answer(no_driver):
    result = detect(no_driver)
    assert (result.code, result.json["driver"], result.json["gpus"], result.json["verdict"]) == (
        0,
        None,
        [],
        "pass",
    )


def test_what_a_driver_or_gpu_lacks_is_unknown_with_a_reason(nvml):
    result = detect(nvml("470.82.01", "K80", gpu0_memory="!3", gpu0_process="7 1", gpu0_throttle=4))
    (gpu,) = result.json["gpus"]
    assert result.json["verdict"] == "pass"
    assert (gpu["memory_bytes"], gpu["fabric"], gpu["remap_pending"]) == (None, None, None)
    assert gpu["unknown"]["fabric"] == "NVML: Function Not Found"
    assert (gpu["throttling"], gpu["processes"][0]["pid"]) == (
        ["power-cap"],
        7,
    )  # through the older calls


@pytest.mark.parametrize(
    ("setting", "cause", "verdict"),
    [
        ({"init": "!18"}, "driver-mismatch", "fail"),
        ({"init": "!999"}, "driver-unavailable", "fail"),
        ({"init": "!crash"}, "driver-unavailable", "fail"),
        ({"gpu1_handle": "!15"}, "gpu-hardware", "fail"),
        ({"gpu1_memory": "!15"}, "gpu-hardware", "fail"),
        ({"gpu1_uncorrected": 2}, "gpu-hardware", "fail"),
        ({"gpu1_remaps": "0 1 0 1"}, "gpu-hardware", "fail"),
        ({"gpu1_remaps": "0 1 1 0"}, "gpu-hardware", "warn"),
        ({"gpu1_throttle": 48}, "gpu-hardware", "warn"),
        ({"gpu1_mode": 2}, "gpu-assignment", "fail"),
        ({"gpu1_fabric": "1 0"}, "fabric-manager", "fail"),
        ({"gpu1_fabric": "2 0"}, "fabric-manager", "warn"),
        ({"gpu1_fabric": "3 999"}, "fabric-manager", "fail"),
    ],
)
@pytest.mark.slow
def test_a_fault_is_a_finding_and_the_rest_is_still_reported(nvml, setting, cause, verdict):
    env = nvml("535.104.05", "A100", "A100", **setting)
    result = detect(env)
    assert (result.causes[0], result.json["verdict"], result.code) == (
        cause,
        verdict,
        int(verdict == "fail"),
    )
    assert result.json["glibc"]
    assert result.json["limits"]["shm_bytes"]
    assert "init" in setting or (
        result.json["gpus"][0]["fault"] is None and "GPU 1" in result.evidence
    )
    strict = envfix("detect", "--strict", env=env)
    assert strict.code == 1
    assert verdict.upper() in strict.out.splitlines()[-1]


@pytest.mark.slow
def test_a_call_that_never_returns_hides_neither_that_gpu_nor_the_next(nvml):
    started = time.monotonic()
    result = detect(nvml("535.104.05", "A100", "A100", gpu0_ecc="!hang"))
    assert time.monotonic() - started < 2 * DEADLINE  # it is waited for once
    assert DEADLINE <= 12
    stuck, healthy = result.json["gpus"]
    assert (result.code, result.first["id"]) == (1, "nvml-unresponsive")
    assert (stuck["fault"], stuck["compute_capability"]) == ("unresponsive", "8.0")
    assert (healthy["fault"], healthy["ecc"]) == (None, True)


def test_a_hidden_gpus_fault_is_not_this_jobs(nvml):
    result = detect(
        nvml("535.104.05", "A100", "3090", "V100", gpu0_handle="!15")
        | {"CUDA_VISIBLE_DEVICES": "2,1"}
    )
    assert [gpu["index"] for gpu in result.json["gpus"]] == [2, 1]
    assert (result.code, result.json["hidden_gpus"]) == (0, 1)


def test_mig_slices(nvml):
    env = nvml("535.104.05", "A100", gpu0_mig=1, gpu0_slots="02")
    assert detect(env).json["gpus"][0]["mig_slices"] == ["MIG-101", "MIG-103"]
    assert detect(env | {"CUDA_VISIBLE_DEVICES": "MIG-103"}).json["gpus"][0]["mig_slices"] == [
        "MIG-103"
    ]


@pytest.mark.parametrize(
    ("driver", "shown", "advisory"),
    [("535.104.05", 1, "mig-one-slice-per-process"), ("580.65.06", 2, "nccl-mig-unsupported")],
)
def test_only_a_new_driver_shows_two_slices(nvml, driver, shown, advisory):
    env = nvml(driver, "A100", gpu0_mig=1, gpu0_slots="02")
    result = detect(env | {"CUDA_VISIBLE_DEVICES": "MIG-103,MIG-101"})
    assert [gpu["mig_slices"] for gpu in result.json["gpus"]] == [["MIG-103"], ["MIG-101"]][:shown]
    assert ids(result) == [advisory]


@pytest.mark.parametrize(
    ("second", "variables", "warned"),
    [
        ("4090", {"CUDA_VISIBLE_DEVICES": "0"}, True),
        ("4090", {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, False),
        ("4090", {"CUDA_VISIBLE_DEVICES": "GPU-0a0b"}, False),
        ("4090", {"CUDA_VISIBLE_DEVICES": ""}, False),
        ("4090", {}, False),
        ("3090", {"CUDA_VISIBLE_DEVICES": "0"}, False),
    ],
)
@pytest.mark.slow
def test_an_index_among_mixed_models(nvml, second, variables, warned):
    result = detect(nvml("535.104.05", "3090", second) | variables)
    assert ("gpu-order-ambiguous" in ids(result)) == warned


@pytest.mark.parametrize("variables", [{}, {"CUDA_VISIBLE_DEVICES": "0"}])
def test_a_denied_gpu_takes_no_index_and_is_still_named(nvml, variables):
    result = detect(nvml("535.104.05", "A100", "A100", gpu0_handle="!4") | variables)
    assert [gpu["index"] for gpu in result.json["gpus"]] == [1]
    assert (ids(result), result.json["hidden_gpus"]) == (["gpu-access-denied"], 0)
    (host,) = parse_profiles(result.out, "profile")
    assert (host.listed_gpus, host.usable_gpus) == (2, host.gpus)


def test_modules_in_the_working_folder_are_not_imported(nvml, tmp_path):
    for name in ("json", "pynvml", "threading"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    assert (
        envfix("detect", "--json", env=nvml("535.104.05", "A100"), cwd=tmp_path).json["driver"]
        == "535.104.05"
    )
