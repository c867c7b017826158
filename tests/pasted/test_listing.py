import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.check.fit import build_in
from envfix.packages.accelerator import UNKNOWN, Cuda
from envfix.pasted.listing import parse_listing
from envfix.pasted.nvidia_smi import parse_host

BUILD = "py3.10_cuda11.8_cudnn8.7.0_0"
TEXTS = {
    "conda list": (
        "# Name Version Build Channel\nnumpy 1.26.4 pypi_0 pypi\n"
        f"pytorch   2.1.0   {BUILD}    pytorch\n"
    ),
    "micromamba list": (
        "  Name Version Build Channel\n──────\n  numpy 1.26.4 py310h0_0 conda-forge\n"
        f"  pytorch 2.1.0 {BUILD} pytorch\n"
    ),
    "conda list --export": f"# platform: linux-64\nnumpy=1.26.4=pypi_0\npytorch=2.1.0={BUILD}\n",
    "conda env export": (
        f"name: x\nchannels:\n  - pytorch\ndependencies:\n  - pytorch=2.1.0={BUILD}\n"
        "  - pip:\n      - numpy==1.26.4\nprefix: /x\n"
    ),
    "pip freeze": "-e git+https://example.org/x.git#egg=x\nNumPy==1.26.4\ntorch==2.1.0+cu118\n",
    "pip freeze of a wheel": (
        "numpy==1.26.4\n"
        "torch @ https://example.org/torch-2.1.0%2Bcu118-cp310-cp310-linux_x86_64.whl\n"
    ),
    "pip list": (
        "Package Version     Editable project location\n------- -------\n"
        "numpy   1.26.4\ntorch   2.1.0+cu118 /src\n"
    ),
    "collect_env": (
        "PyTorch version: 2.1.0\nCUDA used to build PyTorch: 11.8\n"
        "ROCM used to build PyTorch: N/A\n"
        f"[pip3] numpy==1.26.4\n[pip3] torch==2.1.0\n[conda] pytorch 2.1.0 {BUILD} pytorch\n"
    ),
}
SMI = """\
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05   CUDA Version: 12.2     |
|   0  NVIDIA A100-SXM4-80GB          On  | 00000000:07:00.0 Off |                    0 |
| N/A   31C    P0              62W / 400W |      4MiB / 81920MiB |      0%      Default |
|   1  NVIDIA GeForce ...  Off  | 00000000:0F:00.0 Off |                  N/A |
|    0   N/A  N/A      1234      C   python                                     400MiB |
"""
SAVED = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.upper(),
    lambda text: text.replace("\n", "\n\n"),
    lambda text: f"(base) me@node1:~$ pip freeze\n{text}(base) me@node1:~$ nvidia-smi\n{SMI}",
    lambda text: "```\n" + "".join(f"> {line}\n" for line in text.splitlines()) + "```\n",
]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", TEXTS)
def test_every_format_as_people_paste_it(db, name, saved):
    stack = parse_listing(saved(TEXTS[name]))
    assert len(stack.packages) == 2
    assert stack.named("numpy")[0].version == "1.26.4"
    build = build_in(db, stack, "linux-64")
    assert (build.version, build.accelerator, build.verified) == ("2.1.0", Cuda("11.8"), True)


@pytest.mark.parametrize("saved", SAVED[:4])
def test_nvidia_smi(saved):
    host = parse_host(saved(SMI))
    assert (host.driver, host.cuda) == ("535.104.05", "12.2")
    assert [gpu.name.lower() for gpu in host.gpus] == [
        "nvidia a100-sxm4-80gb",
        "nvidia geforce ...",
    ]
    assert parse_listing(saved(SMI)) is None


def test_pip_freeze_inside_conda_does_not_show_whose_torch_it_is(db):
    stack = parse_listing(
        "six @ file:///home/conda/feedstock_root/build_artifacts/six_1/work\ntorch==2.1.0\n"
    )
    assert build_in(db, stack, "linux-64").accelerator == UNKNOWN


@given(
    st.lists(st.sampled_from("".join([*TEXTS.values(), SMI]).splitlines()) | st.text(), max_size=8)
)
def test_no_other_text_hides_a_package_or_breaks_the_reader(db, lines):
    text = "\n".join([*lines, "torchvision==0.16.0"])
    parse_host(text)
    stack = parse_listing(text)
    build_in(db, stack, "linux-64")
    assert stack.named("torchvision")
