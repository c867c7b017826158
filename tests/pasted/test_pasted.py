"""Texts in the shapes that tools print and people type, and what is made of them."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envfix.check.assess import assess
from envfix.check.fit import build_in
from envfix.check.machines import TargetOptions
from envfix.check.pasted_host import hosts_for_text
from envfix.host.model import Gpu, Host
from envfix.pasted.listing import parse_listing
from envfix.pasted.nvidia_smi import parse_host

HERE = Host("linux-64", "here", "470.82.01", glibc="2.41", gpus=(Gpu("Tesla T4", "7.5"),))
NO_OPTIONS = TargetOptions()
PYTHON = "Python 3.11.9\n"


@dataclass
class Judged:
    build: str
    host: Host
    errors: list[str]
    warnings: list[str]
    skipped: dict[str, str]


def judge(db, text, options=NO_OPTIONS):
    stack = parse_listing(text)
    [host] = hosts_for_text(db, options, parse_host(text), lambda: HERE)
    assessment = assess(db, stack, [host], None, None)
    return Judged(
        str(build_in(db, stack, host.platform)),
        host,
        [finding.id for finding in assessment.findings if finding.severity == "error"],
        [finding.id for finding in assessment.findings if finding.severity == "warning"],
        {item.what: item.reason for item in assessment.skipped},
    )


def collect_env(
    torch="2.6.0+cu124",
    cuda="12.4",
    available="True",
    gpu="GPU 0: NVIDIA A100-SXM4-80GB",
    driver="550.54.14",
    machine="x86_64",
    packages="",
):
    return f"""\
PyTorch version: {torch}
Is debug build: False
CUDA used to build PyTorch: {cuda}
ROCM used to build PyTorch: N/A
OS: Ubuntu 22.04.4 LTS ({machine})
Libc version: glibc-2.35
Python version: 3.11.9 (main) [GCC 11.4.0] (64-bit runtime)
Python platform: Linux-5.15.0-1-{machine}-with-glibc2.35
Is CUDA available: {available}
CUDA runtime version: 11.5.119
GPU models and configuration: {gpu}
Nvidia driver version: {driver}
cuDNN version: 7.6.5
{packages}
"""


def smi(name, mode="On"):
    return (
        "| NVIDIA-SMI 575.57.08   Driver Version: 575.57.08   CUDA Version: 12.9 |\n"
        f"|   0  {name}    {mode}  | 00000000:01:00.0 Off |   N/A |\n"
    )


# Each describes torch 2.6.0 for CUDA 12.4 on an RTX 5090, for which it has no kernels.
ON_5090 = collect_env(gpu="GPU 0: NVIDIA GeForce RTX 5090", driver="575.57.08")
SHAPES = {
    "collect_env": ON_5090,
    "padded": ON_5090.replace(": ", "      : "),
    "one paragraph": ON_5090.replace("\n", " "),
    "full-width colons": ON_5090.replace(": ", "\N{FULLWIDTH COLON}"),
    "json": smi("NVIDIA GeForce RTX 5090") + '[{"name": "torch", "version": "2.6.0"}]',
    "outdated": smi("NVIDIA GeForce RTX 5090") + "torch  2.6.0  2.9.0  wheel\n",
    "build tag": smi("NVIDIA GeForce RTX 5090") + "Package  Version  Build\ntorch  2.6.0  3\n",
    "tree": smi("NVIDIA GeForce RTX 5090") + "└── torch [required: >=2, installed: 2.6.0]\n",
    "cut off": ON_5090.partition("Nvidia driver")[0],
    "transformers": (
        "- `transformers` version: 4.50.0\n- PyTorch version (GPU?): 2.6.0+cu124 (True)\n"
        "- GPU type: NVIDIA GeForce RTX 5090\n"
    ),
    "diffusers": (
        "- PyTorch version (GPU?): 2.6.0+cu124 (True)\n"
        "- Accelerator: NVIDIA GeForce RTX 5090, 32607 MiB\n"
    ),
    "openmmlab": (
        "sys.platform: linux\nGPU 0: NVIDIA GeForce RTX 5090\nPyTorch: 2.6.0\n"
        "PyTorch built with:\n  - CUDA Runtime 12.4\n  - CuDNN 7.6.5\n"
    ),
    "detectron2": (
        "PyTorch      2.6.0+cu124 @/env/torch\nGPU available  Yes\n"
        "GPU 0      NVIDIA Graphics Device (arch=12.0)\n"
    ),
    "sglang": (
        "GPU 0: NVIDIA Graphics Device\nGPU 0 Compute Capability: 12.0\nPyTorch: 2.6.0+cu124\n"
        "        GPU0    NIC0\nGPU0     X      PIX\n"
    ),
    "lightning": (
        "* CUDA:\n\t- GPU:\n\t\t- NVIDIA GeForce RTX 5090\n\t- available:   True\n"
        "\t- version:     12.4\n* Packages:\n\t- pyTorch_version:   2.6.0\n"
    ),
    "ultralytics": "Python-3.11.9 torch-2.6.0+cu124 CUDA:0 (NVIDIA GeForce RTX 5090, 32607MiB)",
    "ds_report": "torch version ........ 2.6.0\ntorch cuda version ....... 12.4\nGPU: 5090\n",
    "pip show": "Name: torch\nVersion: 2.6.0\nRequires: sympy\n" + smi("NVIDIA GeForce RTX 509..."),
    "pip install": "Successfully installed sympy-1.13.1 torch-2.6.0\nGPU: RTX5090 32GB\n",
    "bold": "**Torch:** 2.6.0 (CUDA 12.4)\n**GPU**: 1x RTX 5090\n**Driver:** 575\n",
    "table": "| Part | Version |\n|---|---|\n| PyTorch | `2.6.0+cu124` |\n| GPU | RTX 5090 |\n",
    "form": "### PyTorch version\n\n2.6.0+cu124\n\n### Other\n\nGPU: RTX 5090\n",
    "one line": "Environment: Ubuntu 24.04, torch 2.6.0+cu124, GPU: RTX 5090, driver 575.57.08",
    "prompt": (
        ">>> torch.__version__\n'2.6.0'\n>>> print(torch.version.cuda)\n12.4\n"
        ">>> torch.cuda.get_device_name(0)\n'NVIDIA GeForce RTX 5090'\n"
    ),
    "comparison": "torch.__version__ == '2.6.0+cu124'\nGPU: RTX 5090\n",
    "a name cut to its brand": "torch==2.6.0\nGPU: RTX 5090\n" + smi("NVIDIA GeForce ..."),
    "torch's warning, twice": "torch==2.6.0\n"
    + "NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with this.\n" * 2,
}


def each_line(template):
    return lambda text: "\n".join(template.format(line) for line in text.splitlines())


CHANGES = [
    str.upper,
    str.lower,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\n\n"),
    lambda text: text.replace("\n", "<br>"),
    lambda text: f"\N{ZERO WIDTH NO-BREAK SPACE}{text}",
    lambda text: f"<details>\n\n```text\n{text}\n```\n</details>",
    each_line("- {}"),
    each_line("* `{}`"),
    each_line("> {}"),
    each_line("\t{}  "),
    each_line("\x1b[32m{}\x1b[0m"),
]


@pytest.mark.parametrize("name", SHAPES)
def test_every_shape(db, name):
    judged = judge(db, SHAPES[name])
    assert judged.build == "torch 2.6.0 (CUDA 12.4)"
    assert [gpu.compute_capability for gpu in judged.host.gpus] == ["12.0"]
    assert judged.errors == ["torch-build-lacks-gpu-arch"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(list(SHAPES.values())), st.lists(st.sampled_from(CHANGES), max_size=3))
def test_the_way_of_pasting_changes_nothing(text, changes):
    pasted = text
    for change in changes:
        pasted = change(pasted)
    assert parse_listing(pasted) == parse_listing(text)
    assert repr(parse_host(pasted)).lower() == repr(parse_host(text)).lower()


def test_a_healthy_text_is_not_blamed_wherever_it_is_cut_off(db):
    text = collect_env(packages="[pip3] torch==2.6.0\n[pip3] torchvision==0.21.0")
    whole = judge(db, text)
    assert (whole.errors, whole.warnings, whole.skipped) == ([], [], {})
    for end in range(text.index("\n"), len(text), 3):
        assert judge(db, text[:end]).errors == [], text[:end]


@pytest.mark.parametrize(
    ("text", "capabilities"),
    [
        ("GPU:\n- Model: NVIDIA GeForce RTX 5090", ["12.0"]),
        ("GPUs: 2 x A100 80GB and RTX 3090", ["8.0", "8.0", "8.6"]),
        ("GPU: Tesla V100 SXM2 16GB x 2 in each node", ["7.0", "7.0"]),
        ("name, driver_version\nNVIDIA L4, 550.54.14\nNVIDIA L4, 550.54.14", ["8.9", "8.9"]),
        ("|   0  Orin (nvgpu)     N/A  | N/A      N/A |", ["8.7"]),
        ("Hardware: p4d.24xlarge\nModel: A2C\nGPU: <fill in>\nRTX 3090 works for me", []),
        ("GPU 0 has a total capacity of 23.65 GiB\nGPU: none", []),
    ],
)
def test_typed_gpus(db, text, capabilities):
    host = judge(db, f"OS: Linux\ntorch==2.6.0\n{text}").host
    assert [gpu.compute_capability for gpu in host.gpus] == capabilities


@pytest.mark.parametrize(
    ("available", "driver", "errors"),
    [
        ("True", "470.82.01", []),
        ("False", "470.82.01", ["driver-too-old-for-cuda"]),
        ("False", "550.54.14", ["no-gpu-visible"]),
        ("True", "Could not collect", []),
    ],
)
def test_torchs_own_answer_is_believed(db, available, driver, errors):
    judged = judge(db, collect_env(available=available, driver=driver))
    assert (judged.errors, judged.skipped) == (errors, {})


def test_that_answer_does_not_hold_for_another_driver(db):
    judged = judge(db, collect_env(), TargetOptions(driver="470.82.01"))
    assert judged.errors == ["driver-too-old-for-cuda"]


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        ("torch==2.6.0\nDriver Version: 470.57.02", ["driver-too-old-for-cuda"]),
        ("torch==2.6.0+cpu\nDriver Version: 550.54.14", ["cpu-only-torch"]),
        (
            "torch==2.6.0\nThe NVIDIA driver on your system is too old (found version 11040).",
            ["driver-too-old-for-cuda"],
        ),
        ("torch==2.6.0\nOS: Linux\nThe old release needs driver 470.", []),
    ],
)
def test_a_driver_is_judged_without_a_gpus_name(db, text, errors):
    assert judge(db, text).errors == errors


def test_a_list_from_another_python_is_not_judged(db):
    packages = "[pip3] numpy==2.0.1\n[pip3] torch==1.13.1\n[pip3] torchvision==0.14.1"
    judged = judge(db, collect_env(packages=packages))
    assert (judged.build, judged.errors) == ("torch 2.6.0 (CUDA 12.4)", [])
    assert "torch 1.13.1" in judged.skipped["the packages that pip lists"]


def test_the_list_that_has_the_imported_torch_is_judged(db):
    packages = (
        "[pip3] torch==2.6.0\n[pip3] torchvision==0.19.0\n"
        "[conda] pytorch 1.12.1 py3.9_cpu_0 pytorch"
    )
    judged = judge(db, collect_env(packages=packages))
    assert judged.errors == ["torchvision-mismatch"]
    assert list(judged.skipped) == ["the packages that conda lists"]


@pytest.mark.parametrize(
    ("text", "what"),
    [
        (collect_env("N/A", "N/A", "N/A", packages="[pip3] torch==2.6.0"), "whether torch imports"),
        ("torch==2.6.0+cu118\ntorch==2.1.0+cu118", "torch 2.1.0+cu118"),
        ("I ran pip install torch==2.6.0+cu118 today", "the installed packages"),
        ("PyTorch: 2.6", "driver and GPU support"),
        ("mkl-service  2.4.0\ntorch  2.6.0", "driver and GPU support"),
        ("torch  2.6.0\n" + smi("NVIDIA GeForce RTX 3060", "WDDM"), "driver and GPU support"),
        ("torch==2.6.0\n" + smi("NVIDIA GeForce ..."), "GPU support"),
    ],
)
def test_what_a_text_leaves_open_is_not_judged(db, text, what):
    judged = judge(db, text)
    assert (judged.errors, what in judged.skipped) == ([], True)


@pytest.mark.parametrize(
    ("torch", "errors"),
    [("2.4", ["torch-build-lacks-gpu-arch"]), ("2.7", []), ("2.6.0a0+1a2b3c", [])],
)
def test_a_release_alone_fails_only_if_none_of_its_wheels_fits(db, torch, errors):
    assert judge(db, f"PyTorch: {torch}\nGPU: RTX 5090").errors == errors


@pytest.mark.parametrize(("archs", "errors"), [("80", []), ("70", ["torch-build-lacks-gpu-arch"])])
def test_architectures_that_the_text_states_stand_in_for_the_tables(db, archs, errors):
    flags = f"- NVCC architecture flags: -gencode;arch=compute_{archs},code=sm_{archs}\n- Magma 2.6"
    judged = judge(db, collect_env("2.6.0a0+git1a2b3c", packages=flags))
    assert (judged.errors, judged.skipped) == (errors, {})


@pytest.mark.parametrize("torch", ["2.5.0", "2.5.0a0+1a2b3c.nv24.08"])
def test_a_jetsons_own_torch_is_not_taken_for_the_official_wheel(db, torch):
    listed = f"[pip3] torch=={torch}"
    text = collect_env(torch, "12.6", "True", "GPU 0: Orin (nvgpu)", "540.4.0", "aarch64", listed)
    judged = judge(db, text)
    assert (judged.errors, list(judged.skipped)) == ([], ["GPU support"])


@pytest.mark.parametrize(("driver", "is_too_old"), [("580.00", False), ("580.10", True)])
def test_a_jetsons_driver_stands_for_its_branch(db, driver, is_too_old):
    text = f"torch==2.10.0+cu130\nOS: Linux (aarch64)\nGPU 0: NVIDIA Thor\nDriver: {driver}"
    assert bool(judge(db, text).errors) == is_too_old


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        ("torch==2.6.0+cpu\ntorchvision==0.21.0", ["torchvision-mismatch"]),
        ("torch==2.6.0+cpu\ntorchaudio==2.6.0", ["torchvision-mismatch"]),
        ("torch==2.6.0+cpu\ntorchvision==0.21.0+cu124", ["torchvision-mismatch"]),
        ("torch==2.6.0+cu118\ntorchvision==0.21.0", ["torchvision-mismatch"]),
        ("torch==2.6.0+cu126\ntorchvision==0.21.0", []),
        ("torch==1.8.1+cpu\ntorchaudio==0.8.1", []),
        ("torch==2.6.0+cpu\ntorchvision==0.21.0\nArchitecture: aarch64", []),
        ("torch==2.6.0+cpu\ntorchvision==0.21.0\nPlatform: Windows-11", []),
        ("PyTorch: 2.6.0+cpu\ntorchvision: 0.21.0", []),
    ],
)
def test_a_companion_without_a_tag_is_pypis_cuda_build(db, text, errors):
    assert judge(db, f"{text}\nLibc version: glibc-2.35").errors == errors


def test_a_mere_list_gets_the_gpus_of_this_machine_but_not_its_glibc(db):
    judged = judge(db, PYTHON + "torch==1.12.1")
    assert (judged.host.gpus, judged.errors) == (HERE.gpus, [])
    assert "ldd --version" in judged.skipped["glibc-241-executable-stack"]
    judged = judge(db, PYTHON + "torch==1.12.1\nldd (GNU libc) 2.41")
    assert (judged.host.gpus, judged.errors) == (HERE.gpus, ["glibc-241-executable-stack"])


def test_a_report_of_a_system_gets_nothing_from_this_machine(db):
    judged = judge(db, "- Platform: Linux-6.8.0-1-aarch64-with-glibc2.31\n- Torch: 2.6.0+cu126")
    host = judged.host
    assert (host.platform, host.glibc, host.driver, host.gpus) == (
        "linux-aarch64",
        "2.31",
        None,
        (),
    )
    assert list(judged.skipped) == ["GPU support"]


def test_a_described_gpu_keeps_the_system_of_the_text(db):
    options = TargetOptions(gpu_models=("GH200",), driver="550")
    host = judge(db, collect_env(machine="aarch64"), options).host
    assert (host.platform, host.glibc, host.gpus[0].name) == ("linux-aarch64", "2.35", "GH200")
    assert judge(db, "torch==2.6.0", options).host.glibc is None


@pytest.mark.parametrize(
    "text",
    [
        "PyTorch: 2.6.0+rocm6.2\nCUDA available: True\nGPU 0,1: AMD Instinct MI300X\nvllm: 0.6.1",
        "torch version ....... 2.6.0\ntorch cuda version ..... None\ntorch hip version ..... 6.2",
        "PyTorch: 2.6.0\nGPU: AMD Radeon RX 7900 XTX\ntorch.version.cuda: 12.4",
    ],
)
def test_users_of_other_gpus_are_not_asked_for_an_nvidia_model(db, text):
    judged = judge(db, text)
    assert (judged.errors, list(judged.skipped)) == ([], ["GPU support"])
    assert judged.skipped["GPU support"].startswith("envfix is for NVIDIA only")


@pytest.mark.parametrize(
    ("gpus", "warnings"), [("8x H100", ["nccl-2181-ll128-corruption"]), ("8x A100", [])]
)
def test_silent_corruption_is_a_warning(db, gpus, warnings):
    text = f"torch==2.1.2\nnvidia-nccl-cu12==2.18.1\nGPUs: {gpus}\nDriver: 535"
    assert judge(db, text).warnings == warnings


A100 = smi("NVIDIA A100-SXM4-80GB") + PYTHON
EXTENSION = ["extension-for-other-torch"]
COMPANION = ["torchvision-mismatch"]


def flash_wheel(tag):
    return f"pip install ./flash_attn-2.7.3+{tag}-cp311-cp311-linux_x86_64.whl\n"


@pytest.mark.parametrize(
    ("torch", "tag", "errors", "warnings"),
    [
        ("2.1.0", "cu122torch2.1cxx11abiTRUE", EXTENSION, []),
        ("2.1.0", "cu122torch2.1cxx11abiFALSE", [], []),
        ("2.4.0", "cu12torch2.1cxx11abiTRUE", EXTENSION, []),
        ("2.4.0", "cu11torch2.4cxx11abiFALSE", [], EXTENSION),
        ("2.6.0", "cu12torch2.6cxx11abiTRUE", EXTENSION, []),
        ("2.6.0+cu126", "cu12torch2.6cxx11abiTRUE", [], []),
        ("2.6.0+cu126", "cu12torch2.6cxx11abiFALSE", [], EXTENSION),
        ("2.7.0", "cu12torch2.7cxx11abiFALSE", [], []),
        ("2.5.0a0+1a2b3c.nv24.10", "cu12torch2.5cxx11abiTRUE", [], []),
    ],
)
def test_a_wheels_file_name_is_held_against_torch(db, torch, tag, errors, warnings):
    judged = judge(db, f"{A100}{flash_wheel(tag)}torch=={torch}\n")
    assert (judged.errors, judged.warnings) == (errors, warnings)


@pytest.mark.parametrize(
    ("rest", "errors"),
    [
        ("flash_attn==2.7.3", EXTENSION),
        ("flash_attn==2.6.3", []),
        (flash_wheel("cu12torch2.4cxx11abiFALSE"), []),
    ],
)
def test_a_wheel_counts_unless_another_has_replaced_it(db, rest, errors):
    text = f"{A100}{flash_wheel('cu12torch2.4cxx11abiTRUE')}torch==2.4.0\n{rest}"
    assert judge(db, text).errors == errors


@pytest.mark.parametrize(
    ("torch", "torchvision", "warnings"),
    [
        ("2.6.0a0+git1a2b3c", "0.20.0.dev20240801+cu124", COMPANION),
        ("2.6.0a0+1a2b3c.nv24.12", "0.19.1", COMPANION),
        ("2.5.0a0+1a2b3c.nv24.10", "0.20.0a0", []),
        ("2.6.0a0+1a2b3c.nv24.12", "0.20.0a0", []),
        ("2.6.0a0+git1a2b3c", "0.19.1+4d5e6f", []),
        ("2.6.0.dev20241112+cu124", "0.20.0.dev20241113+cu124", []),
        ("2.6.0.dev20241112+cu124", "0.20.0.dev20240801+cu124", COMPANION),
        ("2.6.0.dev20241112+cu124", "0.20.0.dev20241112+cu118", COMPANION),
        ("2.6.0.dev20241112+cu124", "0.20.1+cu124", COMPANION),
    ],
)
def test_companions_of_an_unreleased_torch(db, torch, torchvision, warnings):
    judged = judge(db, f"{A100}torch=={torch}\ntorchvision=={torchvision}\n")
    assert (judged.errors, judged.warnings) == ([], warnings)


@pytest.mark.parametrize(
    ("torch", "torchaudio", "errors"),
    [
        ("1.12.0a0+2c916ef.nv22.3", "0.12.0", COMPANION),
        ("1.12.0a0+2c916ef.nv22.3", "0.12.0+1a2b3c", []),
        ("1.12.0a0+git1a2b3c", "0.12.0", []),
        ("2.11.0a0+1a2b3c.nv26.2", "2.11.0", []),
    ],
)
def test_an_official_torchaudio_does_not_fit_nvidias_torch(db, torch, torchaudio, errors):
    assert judge(db, f"torch=={torch}\ntorchaudio=={torchaudio}\n").errors == errors


def test_torchcodec_in_a_typed_report_is_held_to_its_torch(db):
    text = "> - PyTorch version (GPU?): 2.5.1+cu124 (True)\n>\n> TorchCodec version : {}\n"
    assert judge(db, text.format("0.2.1")).errors == COMPANION
    assert judge(db, text.format("0.1.1")).errors == []


@pytest.mark.parametrize(
    "changes",
    [
        " - torch==2.5.1\n + torch==2.7.1\n",
        "-torch==2.5.1\n+torch==2.7.1\n",
        "Uninstalled 1 package in 3ms\n - torchvision==0.20.1\ntorch==2.7.1\n",
        "- torch==2.7.1\n",
    ],
)
def test_what_was_removed_is_not_judged(db, changes):
    judged = judge(db, A100 + changes)
    assert (judged.build, judged.errors, judged.skipped) == ("torch 2.7.1 (CUDA 12.6)", [], {})


def test_a_package_that_pip_has_left_behind_is_judged(db):
    complaint = "torchvision 0.19.1 requires torch==2.4.1, but you have torch 2.6.0.\n"
    text = f"{A100}{complaint}Successfully installed torch-2.6.0\n"
    assert judge(db, text).errors == COMPANION
    assert judge(db, f"{text}Successfully installed torchvision-0.21.0").errors == []


@pytest.mark.parametrize("line", ["(torch2.1) me@box:~$ ls", "/envs/torch-2.1/bin/python"])
def test_the_name_of_an_environment_is_no_version(line):
    assert parse_listing(f"{line}\nnumpy==2.1.0\n").named("torch") == []


@pytest.mark.parametrize(("later", "errors"), [("", ["driver-not-loaded"]), (A100, [])])
def test_a_driver_that_does_not_run(db, later, errors):
    failure = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
    assert judge(db, f"{failure}{later}torch==2.6.0\n").errors == errors


@pytest.mark.parametrize(
    ("runtime", "warnings"), [("==13.0.48", ["cuda-wheels-mixed"]), ("-cu12==12.8.90", [])]
)
def test_a_runtime_for_another_cuda(db, runtime, warnings):
    assert judge(db, f"{A100}torch==2.9.0\nnvidia-cuda-runtime{runtime}\n").warnings == warnings


@pytest.mark.parametrize(
    ("packages", "warnings"),
    [
        ("torch==2.1.2", ["nccl-2181-ll128-corruption"]),
        ("torch==2.1.2\nnvidia-nccl-cu12==2.19.3", []),
        ("torch==2.1.2+cu118", []),
    ],
)
def test_the_nccl_that_torch_requires_need_not_be_listed(db, packages, warnings):
    assert judge(db, f"GPU: 8x H100\n{packages}\n").warnings == warnings


def test_the_last_release_for_cuda_11_has_known_architectures(db):
    judged = judge(db, f"{A100}torch==2.7.1+cu118\n")
    assert (judged.errors, judged.skipped) == ([], {})
