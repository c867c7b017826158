"""What a lock holds for compiled extensions, with the real solvers on a local channel and index."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from envfix import api
from envfix.base.errors import Unfit
from envfix.lock import formats
from support.channel import WheelIndex, serving, source_tree, torch_channel
from support.packages import write

pytestmark = pytest.mark.slow

H100 = {"gpu_model": "H100", "driver": "575.57.08", "glibc": "2.35"}
CP311 = "cp311-cp311-manylinux_2_17_x86_64"
FLASH_WHEEL = "flash_attn-2.7.4+cu12torch2.5cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
SCATTER_WHEEL = "torch_scatter-2.1.2+pt25cu124-cp311-cp311-linux_x86_64.whl"
IMPORTS_TORCH = """\
import subprocess, torch
from torch.utils.cpp_extension import CUDA_HOME, CUDAExtension
assert "release 12" in subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
assert int(torch.__version__.split(".")[0]) >= 2 and not torch.version.hip
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, db):
    root = tmp_path_factory.mktemp("extensions")
    channel = torch_channel(root / "conda")
    for cuda in ("12.4", "12.6", "12.9"):
        channel.add("cuda-version", cuda)
        for name in db.extensions.toolchain.cuda_packages:
            channel.add(name, f"{cuda}.1", depends=[f"cuda-version {cuda}.*"])
    for gcc in ("13.4.0", "14.3.0", "15.2.0"):
        channel.add("gxx_linux-64", gcc, depends=["sysroot_linux-64"])
    for name, version in [("gxx", "1"), ("ninja", "1.12"), ("sysroot_linux-64", "2.28")]:
        channel.add(name, version)
    channel.add("sysroot_linux-64", "2.39")
    for_torch = ["python 3.11.*", "pytorch >=2.5.1,<2.6", "cuda-version >=12.6,<13"]
    channel.add("flash-attn", "2.7.3", "py311_0", for_torch)

    index = WheelIndex(root / "pypi")
    for name in ("setuptools", "wheel", "packaging", "psutil", "numpy"):
        index.add(name, "1.26.4" if name == "numpy" else "75.0")
    index.add("torch", "2.5.1", tag=CP311)
    index.add("xformers", "0.0.28.post3", tag=CP311)
    for name, versions in {
        "flash-attn": ["2.7.3", "2.7.4", "2.9.0"],
        "torch-scatter": ["2.1.2"],
        "deepspeed": ["0.16.0"],
    }.items():
        for version in versions:
            index.add_source(name, version, source_tree(root / f"{name}{version}", "x"), True)
    # Its requirements can be learnt only by running code that imports torch.
    shy = source_tree(root / "shy", "shy", IMPORTS_TORCH)
    write(shy, {"setup.py": IMPORTS_TORCH})
    index.add_source("shy", "1.0", shy)
    picky = source_tree(root / "picky", "picky", "import torch; assert torch.ones(1)")
    index.add_source("picky", "1.0", picky)

    page = f'<a href="torch-2.5.0%2Bcu124/{SCATTER_WHEEL}">'
    write(
        root / "makers",
        {
            f"flash-attn/v2.7.4/{FLASH_WHEEL}": "PK flash",
            f"torch-scatter/torch-2.5.0+cu124/{SCATTER_WHEEL}": "PK scatter",
            "torch-scatter/torch-2.5.0+cu124.html": page,
        },
    )
    return root, channel.env | {"UV_DEFAULT_INDEX": index.folder.as_uri()}


@pytest.fixture
def lock(site, monkeypatch, tmp_path):
    for name, value in site[1].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def make(*specs, **options):
        result = api.lock(*specs, **({"latest": True} | H100 | options))
        return formats.parse(result.text, "lock")

    return make


def versions(lock, *names):
    return [next((each.version for each in lock.stack.named(name)), None) for name in names]


TOOLCHAIN = ("cuda-nvcc", "libcublas-dev", "gxx_linux-64", "sysroot_linux-64", "ninja")


@pytest.mark.parametrize(
    ("options", "nvcc", "gcc"),
    [({}, "12.9.1", "14.3.0"), ({"torch": "2.5", "torch_from": "wheels"}, "12.4.1", "13.4.0")],
)
def test_a_source_gets_the_nvcc_of_torchs_cuda_and_a_gcc_that_it_accepts(lock, options, nvcc, gcc):
    made = lock("pypi:torch-scatter", **options)
    assert versions(made, *TOOLCHAIN) == [nvcc, nvcc, gcc, "2.28", "1.12"]
    assert (made.meta.compiled, made.meta.compiled_for) == (("torch-scatter",), ("9.0",))
    assert any("compiled against torch on installing" in note for note in made.meta.notes)


def test_for_the_cpu_it_gets_no_cuda(lock):
    made = lock("pypi:torch-scatter", gpus=0)
    assert versions(made, *TOOLCHAIN) == [None, None, "14.3.0", "2.28", "1.12"]
    assert made.meta.compiled_for == ()


def test_what_compiles_as_it_runs_gets_one_too(lock):
    made = lock("pypi:deepspeed")
    assert (versions(made, "cuda-nvcc"), made.meta.compiled) == (["12.9.1"], ())


def test_a_cuda_without_an_nvcc_is_said_to_be_so(lock):
    made = lock("pypi:torch-scatter", gpu_model="L40", driver="520.61.05")
    assert versions(made, "cuda-nvcc", "gxx_linux-64") == [None, None]
    assert any("lacks an nvcc of CUDA 11.8" in note for note in made.meta.notes)


def test_a_gpu_that_nvcc_predates_gets_the_code_of_a_lower_minor_version(lock):
    made = lock("pypi:torch-scatter", gpu_model="8.8")
    assert made.meta.compiled_for == ("8.6",)


def test_a_slow_extension_takes_the_torch_for_which_conda_forge_has_it(lock):
    made = lock("pypi:flash-attn")
    assert versions(made, "pytorch", "flash-attn", "cuda-nvcc") == ["2.5.1", "2.7.3", None]
    assert made.pypi == ()


def test_but_not_against_a_pin(lock):
    made = lock("pypi:flash-attn>=2.8")
    assert versions(made, "pytorch", "flash-attn", "cuda-nvcc") == ["2.11.0", "2.9.0", "12.9.1"]


@pytest.mark.parametrize("over_http", [False, True])
def test_the_makers_wheels_are_locked_by_hash(lock, site, monkeypatch, over_http):
    with serving(site[0]) as server:
        mirror = f"{server.url}/makers" if over_http else str(site[0] / "makers")
        monkeypatch.setenv("ENVFIX_EXTENSION_WHEELS", mirror)
        options = {"torch": "2.5", "torch_from": "wheels", "output": "env.lock"}
        made = lock("pypi:flash-attn", "pypi:torch-scatter", **options)
        again = lock("pypi:flash-attn", "pypi:torch-scatter", **options, latest=False)
    files = {each.file_name: each.sha256 for each in made.pypi}
    assert files[FLASH_WHEEL] == hashlib.sha256(b"PK flash").hexdigest()
    assert files[SCATTER_WHEEL] == hashlib.sha256(b"PK scatter").hexdigest()
    assert (made.meta.compiled, versions(made, "cuda-nvcc")) == ((), [None])
    assert again.pypi == made.pypi


def test_a_pinned_extension_decides_the_torch(lock):
    assert versions(lock("pypi:xformers==0.0.28.post3"), "torch") == ["2.5.1"]


def test_one_that_cannot_run_on_the_gpu_is_a_conflict(lock):
    with pytest.raises(Unfit, match=r"needs compute capability >=8.0, and V100 has 7.0"):
        lock("pypi:flash-attn", gpu_model="V100")


def test_a_package_that_imports_torch_to_state_its_requirements_is_locked(lock):
    made = lock("pypi:shy")
    assert (made.meta.left_out, made.meta.compiled) == ((), ("shy",))


def test_one_that_the_stand_in_cannot_satisfy_is_left_out_and_explained(lock):
    made = lock("pypi:picky")
    assert made.meta.left_out == ("picky: it imports torch to build",)
    assert any("pip install --no-build-isolation picky" in note for note in made.meta.notes)


def test_the_stand_in_also_serves_a_folder_and_a_repository(lock, site, tmp_path):
    for name in ("ext", "repository"):
        source_tree(tmp_path / name, name, IMPORTS_TORCH)
        shutil.copy(site[0] / "shy/setup.py", tmp_path / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "First"]):
        subprocess.run(["git", *command], cwd="repository", check=True, capture_output=True)
    Path("requirements.txt").write_text(f"./ext\nrepository @ git+{tmp_path.as_uri()}/repository\n")
    made = lock(file="requirements.txt")
    assert (set(made.meta.compiled), made.meta.local) == ({"repository", "local-1"}, ("./ext",))
