"""The table of extensions, as `check`, `diagnose` and the burn-in use it."""

import ast
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix import api
from envfix.burnin.requirements import extensions
from envfix.burnin.requirements.importing import ImportException, ImportFailure
from envfix.environment.gpu_code import GpuCode, gpu_code_in
from envfix.environment.reader import Environment
from envfix.install.compiling.nvcc_filter import needed
from support.packages import Packages

KNOWN = (
    "flash-attn xformers deepspeed triton bitsandbytes vllm mamba-ssm causal-conv1d torch-scatter"
    " torch-sparse torch-cluster pytorch3d mmcv apex"
)


@pytest.mark.parametrize("name", KNOWN.split())
def test_each_has_its_sources_and_modules(db, name):
    extension = db.extensions.named(name)
    assert extension.sources and extension.modules
    assert extension.kernel is None or ast.parse(extension.kernel).body


@pytest.mark.parametrize(
    ("packages", "gpu", "found"),
    [
        ("torch==2.5.1 flash-attn==2.7.4", "A100", None),
        ("torch==2.5.1 flash-attn==2.7.4", "V100", "extension-lacks-gpu"),
        ("torch==2.5.1 xformers==0.0.28.post3", "A100", None),
        ("torch==2.6.0 xformers==0.0.28.post3", "A100", "extension-for-other-torch"),
        ("torch==2.6.0 xformers==0.0.28+1a2b3c4.d20250101", "A100", None),
        ("torch==2.5.1 torch_scatter==2.1.2+pt25cu124", "A100", None),
        ("torch==2.5.1 torch_scatter==2.1.2+pt24cu124", "A100", "extension-for-other-torch"),
        (
            "torch==2.6.0 flash_attn==2.7.4+cu12torch2.4cxx11abiFALSE",
            "A100",
            "extension-for-other-torch",
        ),
        ("torch==2.6.0 torch_scatter==2.1.2+pt26cpu", "A100", "extension-lacks-gpu"),
        ("torch==2.9.1", "B300", "compiler-lacks-gpu-arch"),
        ("torch==2.9.1", "B200", None),
    ],
)
def test_check(tmp_path, packages, gpu, found):
    (tmp_path / "freeze.txt").write_text(packages.replace(" ", "\n"))
    result = api.check(tmp_path / "freeze.txt", gpu_model=gpu, driver="580.65.06", glibc="2.35")
    ours = [each.id for each in result.findings if each.id.startswith(("extension", "compiler"))]
    assert ours == ([found] if found else [])


def test_diagnose_names_the_extension(tmp_path):
    site = "/opt/env/lib/python3.11/site-packages"
    (tmp_path / "log").write_text(f"""\
Traceback (most recent call last):
  File "/project/train.py", line 3, in <module>
    import flash_attn
  File "{site}/flash_attn/flash_attn_interface.py", line 10, in <module>
    import flash_attn_2_cuda as flash_attn_cuda
ImportError: {site}/flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c104cuda9SetDeviceEi
""")
    finding = api.diagnose(tmp_path / "log").findings[0]
    assert finding.cause == "library-mismatch"
    assert "`envfix add pypi:flash-attn`" in finding.remedy


@pytest.mark.parametrize(
    ("gpus", "kept"),
    [(["9.0"], ["90a"]), (["8.6", "9.0"], ["80", "90a"]), (["12.0"], [])],
)
def test_nvcc_gets_only_the_architectures_that_the_target_needs(gpus, kept):
    def arguments(architectures):
        codes = [f"arch=compute_{each},code=sm_{each}" for each in architectures]
        return ["-O3", *(word for code in codes for word in ("-gencode", code)), "x.cu"]

    added = [] if kept else ["-gencode=arch=compute_120,code=sm_120"]
    assert needed(arguments(["70", "80", "87", "90a"]), gpus) == arguments(kept) + added


def container(*entries):
    """As nvcc embeds it. An entry is its kind, 1 for PTX and 2 for kernels, and its architecture."""
    body = b"".join(
        struct.pack("<HHIQ12xI", kind, 0x101, 64, 8, arch).ljust(72, b"\0")
        for kind, arch in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@given(st.binary(max_size=90), st.integers(0, 160))
def test_a_damaged_binary_never_gives_more_than_it_holds(tmp_path_factory, noise, cut):
    library = tmp_path_factory.mktemp("binary") / "x.so"
    library.write_bytes(noise + container((2, 90), (1, 120))[:cut])
    code = gpu_code_in([library])
    assert code.kernels <= {"9.0"} and code.ptx <= {"12.0"}
    assert cut < 160 or code == GpuCode(frozenset({"9.0"}), frozenset({"12.0"}))


def torch_scatter(prefix, files):
    Packages(prefix).pip("torch-scatter", files, version="2.1.2")
    return Environment.read(prefix).named("torch-scatter")


@pytest.mark.parametrize(
    ("content", "evidence"),
    [
        (container((2, 80)) + container((2, 90)), None),
        (container((2, 80), (1, 80)), None),
        (container((2, 80), (2, 86)), "has GPU code for 8.0 8.6, and none for 9.0"),
        (b"\x7fELF", "was built without CUDA"),
    ],
)
def test_a_binary_is_held_against_the_targets_gpu(db, tmp_path, content, evidence):
    package = torch_scatter(tmp_path, {"x.so": content})
    finding = extensions.code_finding(db, package, extensions.gpu_code_of(package), ["9.0"])
    assert (finding and finding.evidence) == (evidence and (f"torch-scatter 2.1.2 {evidence}",))


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [("CUDA error: no kernel image is available", True), ("takes 3 positional arguments", False)],
)
def test_a_kernel_runs_only_on_a_gpu_and_only_the_gpus_errors_count(db, tmp_path, error, is_fault):
    package = torch_scatter(tmp_path, {"torch_scatter/__init__.py": ""})
    assert extensions.extension_targets(db, package, has_gpu=False) == ["torch_scatter"]
    *_, kernel = extensions.extension_targets(db, package, has_gpu=True)
    failure = ImportFailure(kernel, (ImportException("RuntimeError", error, (), False),))
    assert extensions.is_kernel(failure)
    assert (extensions.kernel_finding(package, failure) is not None) == is_fault
