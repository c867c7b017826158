"""A project's own extension, built with the lock's toolchain against a real torch."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.cli import envfix, environment, with_tmpfs
from support.packages import write

pytestmark = [pytest.mark.slow, pytest.mark.network]

SETUP = """\
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, {kind}

assert "{kind}" == "CppExtension" or torch.cuda.is_available()  # as many scripts do
setup(
    name="myext",
    version="0.1",
    ext_modules=[{kind}("myext", ["{file}"])],
    cmdclass={{"build_ext": BuildExtension}},
)
"""
# It calls into torch, but spares the headers that take a minute to compile.
MODULE = """\
#include <Python.h>
#include <c10/core/DeviceType.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "myext"};

PyMODINIT_FUNC PyInit_myext() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "DEVICE", c10::DeviceTypeName(c10::kCPU, true).c_str());
  return module;
}
"""
KERNEL = """\
#include <ATen/cuda/CUDAContextLight.h>

__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x) { twice<<<1, 1>>>(x); }
"""
H100 = ["--gpu-model", "H100", "--driver", "580.65.06"]


def project(folder, kind, file, source):
    # The cache outlives a run of the tests, and must not answer for the first build.
    source += f"// {time.time_ns()}\n"
    setup = SETUP.format(kind=kind, file=file)
    write(
        folder, {"requirements.txt": "torch\n./ext\n", "ext/setup.py": setup, f"ext/{file}": source}
    )
    return folder / "ext" / file


def in_env(folder, code):
    command = ["bash", "-c", '. env/activate && exec python -c "$0"', code]
    return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)


def remove_from_env(folder):
    for library in folder.glob("env/lib/python3.*/site-packages/myext*.so"):
        library.unlink(missing_ok=True)


@pytest.mark.heavy
@pytest.mark.xdist_group("compiling")
def test_a_cpp_extension_from_its_first_failure_to_the_cache(tmp_path):
    def run(*arguments):
        return envfix(*arguments, cwd=tmp_path)

    source = project(tmp_path, "CppExtension", "module.cpp", MODULE)
    good = source.read_text()
    broken = good.replace("return module;", "return modul;")
    source.write_text(broken)
    locked = run("lock", "-f", "requirements.txt", "--gpus", "0", "-o", "env.lock")
    assert "compiled against torch on installing, for the CPU: ext" in locked.err

    # The rest of a new environment is kept, and marked.
    failed = run("install", "env.lock", "-p", "env")
    assert failed.code == 3
    assert re.search(r"module.cpp:9:\d+: error: .modul. was not declared", failed.err), failed.err
    assert "ninja" in Path(re.search(r"the whole log: (.*)", failed.err)[1]).read_text()
    assert run("check", "-p", "env", "--json").first["id"] == "environment-incomplete"
    assert run("burnin", "-p", "env", "--stages", "requirements").code == 1

    # The next install goes on from there.
    source.write_text(good)
    mended = run("install", "env.lock", "-p", "env")
    assert (mended.code, "Unpacking" in mended.err) == (0, False), mended.err
    assert "./ext: 1 of 1 files" in mended.err
    assert run("check", "-p", "env").code == 0
    assert in_env(tmp_path, "import torch, myext; print(myext.DEVICE)").stdout == "cpu\n"
    assert "already holds" in run("install", "env.lock", "-p", "env").out
    assert not (tmp_path / "ext/build").exists()

    remove_from_env(tmp_path)
    assert "comes from the cache" in run("install", "env.lock", "-p", "env").err

    # An edit is noticed, and its failure leaves a working environment as it was.
    source.write_text(broken)
    refused = run("install", "env.lock", "-p", "env")
    assert (refused.code, "is as it was" in refused.err) == (3, True), refused.err
    assert in_env(tmp_path, "import torch, myext").returncode == 0
    assert run("check", "env.lock", "-p", "env", "--json").json["findings"] == []
    shutil.rmtree(tmp_path / "env")


@pytest.mark.large
@pytest.mark.parametrize("torch_from", ["conda-forge", "wheels"])
def test_a_cuda_extension_for_a_gpu_that_is_not_here(tmp_path, torch_from, mount_namespaces):
    systems = Path("/usr/local/cuda")
    hidden = with_tmpfs(systems.resolve(), "1m") if systems.exists() else []

    def run(*arguments):
        return envfix(*arguments, cwd=tmp_path, before=hidden, timeout=3600)

    project(tmp_path, "CUDAExtension", "module.cu", MODULE + KERNEL)
    try:
        up = run("up", "-f", "requirements.txt", *H100, "--torch-from", torch_from, "--json")
        assert up.code == 0, up.err + up.out
        assert "has GPU code for 9.0" in json.dumps(up.json["stages"][1])
        shown = in_env(tmp_path, "import os; print(os.environ['TORCH_CUDA_ARCH_LIST'])")
        assert shown.stdout == "9.0\n"
        remove_from_env(tmp_path)
        assert "comes from the cache" in run("install", "env.lock", "-p", "env").err
    finally:
        shutil.rmtree(tmp_path / "env", ignore_errors=True)
