"""Which stages a change leaves proven."""

import pytest

from envfix.install import passed_stages
from envfix.install.passed_stages import PassedStages

SITE = "lib/python3.13/site-packages"
PROOF = PassedStages("here", {"import": ("torch", "tqdm"), "ddp": ("torch", "tqdm", "sympy")})


@pytest.mark.parametrize(
    ("file", "left"),
    [
        (f"{SITE}/einops/layers/torch.py", {"import", "ddp"}),
        (f"{SITE}/einops-0.8.2.dist-info/RECORD", {"import", "ddp"}),
        (f"{SITE}/regex/_regex.cpython-313-x86_64-linux-gnu.so", {"import", "ddp"}),
        ("bin/wandb", {"import", "ddp"}),
        (f"{SITE}/sympy/core/add.py", {"import"}),
        (f"{SITE}/__pycache__/sympy.cpython-313.pyc", {"import"}),
        (f"{SITE}/tqdm.py", set()),
        (f"{SITE}/nvidia/nccl/lib/libnccl.so.2", set()),
        (f"{SITE}/hook.pth", set()),
        (f"{SITE}/sitecustomize.py", set()),
        ("lib/libnccl-net.so", set()),
        ("lib/python3.13/multiprocessing/util.py", set()),
        ("etc/conda/activate.d/mkl.sh", set()),
        ("etc/conda/env_vars.d/a.json", set()),
        ("bin/python3.13", set()),
        ("bin/torch_shm_manager", set()),
    ],
)
def test_a_stage_stays_proven_only_if_the_file_cannot_matter_to_it(tmp_path, file, left):
    assert set(PROOF.after(tmp_path, [file]).stages) == left


@pytest.mark.parametrize(("group", "left"), [("torch.backends", 0), ("console_scripts", 2)])
def test_a_plug_in_of_torchs_counts_though_nothing_had_looked_for_it(tmp_path, group, left):
    file = tmp_path / SITE / "plug-1.dist-info/entry_points.txt"
    file.parent.mkdir(parents=True)
    file.write_text(f"[{group}]\nplug = plug:load\n")
    assert len(PROOF.after(tmp_path, [str(file.relative_to(tmp_path))]).stages) == left


def test_a_proof_without_times_still_loads(tmp_path):
    file = tmp_path / passed_stages.PROOF
    file.parent.mkdir(parents=True)
    file.write_text('{"machine": "here", "stages": {"import": ["torch"]}}')
    proof = passed_stages.read_proof(tmp_path)
    assert (proof.stages, proof.oldest) == ({"import": ("torch",)}, None)


def test_the_time_is_that_of_the_earliest_pass_that_is_left():
    proof = PassedStages().with_passes({"ddp": ("sympy",)}, 10).with_passes({"import": ()}, 20)
    assert (proof.oldest, proof.independent_of({"sympy"}).oldest) == (10, 20)
