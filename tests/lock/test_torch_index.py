"""Wheels from a likeness of PyTorch's index and from extensions' makers, from lock to check."""

import os
import re
import socket
import sys
import threading
import zipfile
from urllib.parse import quote

import pytest

from envfix.check.drift import drift
from envfix.lock import formats
from envfix.network import uv
from envfix.packages.stack import PYPI, Package, Stack
from support.channel import Channel, WheelIndex, serving, source_tree
from support.cli import envfix
from support.packages import write

pytestmark = pytest.mark.slow

PYTHON = "{}.{}".format(*sys.version_info)
CP = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
TAG = f"{CP}-linux_x86_64"
EARLY, LATE = "2024-11-01", "2026-06-01"
# Driver 520 runs only CUDA 11.8, and PyPI's torch 2.5 is for 12.4.
OLD_DRIVER = ("--gpu-model", "A100", "--driver", "520.61.05", "--torch-from", "wheels")
FLASH_WHEEL = f"flash_attn-2.7.4+cu11torch2.5cxx11abiFALSE-{TAG}.whl"
SCATTER_WHEEL = "torch_scatter-2.1.2+pt25cu118-cp310-abi3-linux_x86_64.whl"
PYG_WHEEL = "pyg_lib-0.4.0+pt25cu118-cp310-abi3-manylinux_2_17_x86_64.whl"


def add_torch(index, version, cuda, requires, uploaded):
    index.add("torch", version, requires, TAG, uploaded)
    with zipfile.ZipFile(index.folder / f"torch/torch-{version}-{TAG}.whl", "a") as wheel:
        wheel.writestr("torch/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}\n")
    index._list("torch")


def add_pypi(root):
    pypi = WheelIndex(root / "pypi")
    add_torch(pypi, "2.5.1", "12.4", ["triton==3.1.0"], EARLY)
    for name, version, *requires in [
        ("numpy", "1.26.4"),
        ("triton", "3.1.0"),
        ("torchvision", "0.20.1", "torch==2.5.1"),
        ("torchaudio", "2.5.1", "torch==2.5.1"),
        ("xformers", "0.0.28.post3", "torch==2.5.1"),
        ("xformers", "0.0.29", "torch==2.5.1"),
        ("fbgemm-gpu", "1.0.0"),
        ("pytorch-triton", "0.0.1"),
        ("torchao", "0.7.0"),
        ("torchcodec", "0.1.1"),
        ("models", "1.0", "torchvision"),
        ("server", "1.0", "xformers==0.0.28.post3"),
        ("server", "2.0", "xformers==0.0.29"),
        ("kernels", "1.0", "pytorch-triton==3.1.0"),
    ]:
        pypi.add(name, version, requires, uploaded=EARLY)
    pypi.add("decord", "0.6.0", tag="py3-none-manylinux2010_ppc64le", uploaded=EARLY)
    pypi.add("videos", "1.0", ["decord"], uploaded=EARLY)
    for name, version in (("flash-attn", "2.7.4"), ("torch-scatter", "2.1.2")):
        pypi.add_source(name, version, source_tree(root / name, "x"), True, EARLY)


def add_pytorchs_index(root):
    """Its files were all touched long after their release, and torchvision's has no hash."""
    index = WheelIndex(root / "whl/cu118")
    add_torch(index, "2.5.1+cu118", "11.8", ["triton==3.1.0"], LATE)
    for name, version, *requires in [
        ("numpy", "1.26.5"),
        ("triton", "2.0.0"),
        ("torchcodec", "0.1.0+cu118"),
        ("pytorch-triton", "3.1.0"),
        ("torchvision", "0.20.1+cu118", "torch==2.5.1"),
        ("xformers", "0.0.28.post3+cu118", "torch==2.5.1"),
    ]:
        index.add(name, version, requires, TAG, LATE)
    page = index.folder / "torchvision/index.html"
    page.write_text(re.sub("#sha256=[0-9a-f]+", "", page.read_text()))


def add_makers(root):
    built = WheelIndex(root / "built")
    built.add("flash-attn", "2.7.4", tag=TAG)
    built.add("pyg-lib", "0.4.0+pt25cu118", tag="cp310-abi3-manylinux_2_17_x86_64")
    built.add("torch-scatter", "2.1.2+pt25cu118", tag="cp310-abi3-linux_x86_64")
    (flash,) = built.folder.glob("flash-attn/*.whl")
    files = {f"flash-attn/v2.7.4/{FLASH_WHEEL}": flash.read_bytes()}  # renamed after the build
    for name, wheel in (("pyg-lib", PYG_WHEEL), ("torch-scatter", SCATTER_WHEEL)):
        path = f"torch-2.5.0+cu118/{wheel}"
        files[f"{name}/{path}"] = (built.folder / name / wheel).read_bytes()
        files[f"{name}/torch-2.5.0+cu118.html"] = f'<a href="{quote(path)}">{wheel}</a>'
    write(root / "makers", files)


@pytest.fixture(scope="module")
def served(tmp_path_factory, no_driver):
    root = tmp_path_factory.mktemp("indexes")
    channel = Channel(root / "conda")
    # A virtual environment around the Python that runs the tests.
    python = f'#!/bin/bash\nexec -a "$0" {os.path.realpath(sys.executable)} "$@"\n'
    files = {"bin/python": python, f"lib/python{PYTHON}/site-packages/README.txt": "."}
    files["pyvenv.cfg"] = f"home = {os.path.dirname(os.path.realpath(sys.executable))}\n"
    channel.add("python", f"{PYTHON}.1", files=files)
    add_pypi(root)
    add_pytorchs_index(root)
    add_makers(root)
    with serving(root) as pypi, serving(root) as server:
        server.root = root
        server.env = no_driver | channel.env
        server.env |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "PIP_INDEX_URL": f"{pypi.url}/pypi",
            "ENVFIX_TORCH_INDEX": f"{server.url}/whl",
            "ENVFIX_EXTENSION_WHEELS": f"{pypi.url}/makers",
        }
        yield server


@pytest.fixture
def index(served):
    """PyTorch's storage answers 403 for what it lacks."""
    lacking = ("torchaudio", "torchao", "fbgemm-gpu", "models", "server", "kernels")
    served.faults = {f"/cu118/{name}/": 403 for name in lacking}
    served.requests.clear()
    served.password = None
    return served


@pytest.fixture
def run(index, tmp_path):
    def run(*arguments, code=0, **variables):
        env = index.env | {"ENVFIX_CACHE_DIR": tmp_path / "cache"} | variables
        result = envfix(*arguments, env=env, cwd=tmp_path)
        assert result.code == code, result.out + result.err
        return result

    return run


@pytest.fixture
def lock(run, tmp_path):
    def lock(*arguments, **variables):
        """The version of each PyPI package."""
        run("lock", *arguments, *OLD_DRIVER, "-o", "env.lock", **variables)
        made = formats.read_lock(tmp_path / "env.lock")
        return {each.name: each.version for each in made.pypi}

    return lock


def assert_installs_and_matches(run, **variables):
    run("install", "env.lock", "-p", "env", **variables)
    report = run("check", "env.lock", "-p", "env", *OLD_DRIVER[:4], "--json").json
    assert not [each for each in report["findings"] if each["id"].startswith("lock-")]
    for pair in (("env.lock", "env"), ("env", "env.lock")):
        assert run("diff", *pair, "--json").json["moved"] == []


def test_only_torchs_family_comes_from_it_and_the_lock_installs(lock, run, index, tmp_path):
    index.password = b"me:hunter2"
    mirror = {"ENVFIX_TORCH_INDEX": index.url.replace("//", "//me:hunter2@") + "/whl"}
    specs = ("pypi:models", "pypi:xformers", "pypi:fbgemm-gpu", "pypi:kernels")
    assert lock(*specs, **mirror) == {
        "torch": "2.5.1+cu118",
        "torchvision": "0.20.1+cu118",  # only models asks for it
        "xformers": "0.0.28.post3+cu118",  # PyPI's newer one is for another CUDA
        "pytorch-triton": "3.1.0",  # PyPI lacks it
        "triton": "3.1.0",
        "fbgemm-gpu": "1.0.0",
        "numpy": "1.26.4",
        "models": "1.0",
        "kernels": "1.0",
    }
    assert not [path for path in index.requests if "numpy" in path or "models" in path]
    first = (tmp_path / "env.lock").read_text()
    assert "hunter2" not in first
    assert_installs_and_matches(run, **mirror)
    lock(*specs, **mirror)
    assert (tmp_path / "env.lock").read_text() == first
    # uv keeps no hash that it had to compute. That must not cost the lock its torch.
    offline = run("lock", *specs, *OLD_DRIVER, "-o", "env.lock", "--offline", code=3, **mirror)
    assert "missing hashes" in offline.err


def test_with_a_warm_cache_it_is_not_needed(lock, index):
    specs = ("pypi:xformers", "pypi:fbgemm-gpu")
    found = lock(*specs)
    index.requests.clear()
    assert (lock(*specs, "--offline"), index.requests) == (found, [])


@pytest.mark.parametrize("spec", ["pypi:xformers==0.0.29", "pypi:server"])
def test_a_release_that_it_lacks_comes_from_pypi_and_takes_nothing_back(lock, spec):
    found = lock(spec)
    assert (found["xformers"], found.get("server", "2.0")) == ("0.0.29", "2.0")


def test_torchcodec_and_torchao_come_from_it_where_it_has_them(lock):
    found = lock("pypi:torchcodec", "pypi:torchao")
    assert (found["torchcodec"], found["torchao"]) == ("0.1.0+cu118", "0.7.0")


def test_pypis_torchaudio_is_not_put_beside_another_variant(run):
    assert "torchaudio" in run("lock", "pypi:torchaudio", *OLD_DRIVER, code=1).err


def test_its_upload_times_do_not_count(lock, tmp_path):
    write(tmp_path, {"requirements.txt": "torch==2.5.1\nmodels\nxformers\n"})
    found = lock("-f", "requirements.txt", "--as-of", "2024-12-01")
    assert (found["torchvision"], found["xformers"]) == ("0.20.1+cu118", "0.0.28.post3+cu118")


def test_a_local_project_may_tie_torch_to_a_copy_of_it(lock, index, tmp_path):
    project = f"""
        [project]
        name = "mine"
        version = "1"
        dependencies = ["torch"]
        [build-system]
        requires = []
        build-backend = "unused"
        [tool.uv]
        sources.torch.index = "pytorch"
        index = [{{ name = "pytorch", url = "{index.root.as_uri()}/whl/cu118", explicit = true }}]
    """
    write(tmp_path, {"mine/pyproject.toml": project, "requirements.txt": "-e ./mine\n"})
    assert lock("-f", "requirements.txt")["torch"] == "2.5.1+cu118"


def test_a_sites_own_copy_of_the_wheels_serves_without_it(lock, index):
    index.faults["/"] = 503
    links = " ".join(str(index.root / "whl/cu118" / name) for name in ("torch", "torchvision"))
    found = lock("pypi:models", "--torch", "2.5", PIP_FIND_LINKS=links)
    assert (found["torch"], found["torchvision"]) == ("2.5.1+cu118", "0.20.1+cu118")
    assert index.requests == []


def test_if_it_hangs_up_it_is_not_asked_again_for_each_build(run):
    calls = []

    def hang_up(listener):
        while (connection := listener.accept()[0]).recv(1000) != b"end":
            calls.append(connection.close())
        connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=hang_up, args=[listener], daemon=True)
        thread.start()
        mirror = "http://{}:{}/whl".format(*listener.getsockname())
        result = run("lock", "--torch", ">=2.3", *OLD_DRIVER, code=3, ENVFIX_TORCH_INDEX=mirror)
        with socket.create_connection(listener.getsockname()) as last:
            last.sendall(b"end")
        thread.join()
    assert "PyTorch's index cannot be reached" in result.err
    assert len(calls) == 2  # envfix's own reader, and then uv


def test_while_it_is_down_a_lock_keeps_its_torch(lock, run, index, tmp_path):
    lock()
    before = (tmp_path / "env.lock").read_text()
    index.faults["/"] = 503
    target = ("--gpu-model", "A100", "--driver", "560", "--torch-from", "wheels")
    result = run("lock", "pypi:models", *target, "-o", "env.lock", code=3, ENVFIX_CACHE_DIR="new")
    assert "PyTorch's index cannot be reached" in result.err
    assert (tmp_path / "env.lock").read_text() == before


def test_uv_tells_its_address():
    assert re.fullmatch(r"https://[\w.-]*pytorch[\w.]*/whl", uv.torch_index())


def test_another_variant_is_not_taken_for_a_renamed_wheel():
    locked = {"torch": "2.5.1+cu118", "flash-attn": "2.7.4+cu11torch2.5"}
    installed = {"torch": "2.5.1", "flash-attn": "2.7.4+cu11torch2.4"}
    stacks = (
        Stack(tuple(Package(*item, origin=PYPI) for item in each.items()))
        for each in (locked, installed)
    )
    (finding,) = drift(*stacks)
    assert (finding.id, len(finding.evidence)) == ("lock-drift", 2)


@pytest.mark.parametrize("over_http", [False, True])
def test_the_makers_wheels_install_and_match_their_lock(lock, run, index, tmp_path, over_http):
    mirror = {} if over_http else {"ENVFIX_EXTENSION_WHEELS": index.root / "makers"}
    specs = ("pypi:flash-attn", "pypi:pyg-lib", "pypi:torch-scatter")
    lock(*specs, **mirror)
    first = (tmp_path / "env.lock").read_text()
    names = {each.file_name for each in formats.parse(first, "lock").pypi}
    assert {FLASH_WHEEL, PYG_WHEEL, SCATTER_WHEEL} <= names
    assert_installs_and_matches(run)
    lock(*specs, **mirror)
    assert (tmp_path / "env.lock").read_text() == first


def test_pyg_lib_without_a_wheel_for_any_torch_is_explained(run):
    result = run(
        "lock",
        "pypi:pyg-lib",
        "--gpu-model",
        "H100",
        "--driver",
        "560",
        "--torch",
        "2.5",
        "--torch-from",
        "wheels",
        code=1,
        ENVFIX_EXTENSION_WHEELS="/nowhere",
    )
    assert "pyg-lib is not on PyPI, and no wheel of its makers" in result.err


@pytest.mark.parametrize("spec", ["pypi:decord", "pypi:videos"])
def test_a_package_for_other_platforms_is_said_to_be_so(run, spec):
    assert "decord has no file for linux-64" in run("lock", spec, *OLD_DRIVER, code=1).err
