"""The commands that the manual and --help show."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from envfix.cli.app import app_for
from support.cli import ENVFIX, REPOSITORY, envfix, environment

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
TREE = typer.main.get_command(app_for([]))
FAILS = ("envfix diagnose", "envfix fix -p ./env --log")  # the log shows an error of the user
NEED_A_CHANGE = ("envfix remove", "envfix update", "envfix undo", "envfix diff")

# These are parsed, but not run.
NOT_RUN = {
    "envfix up torchvision --gpus 2": "downloads gigabytes; see repair/test_up.py",
    "envfix up --gpus 2": "downloads gigabytes; see repair/test_up.py",
    "envfix burnin -p ./env --gpus 2 --workers 8 --batch-size 256": "needs GPUs",
    "envfix burnin -p ./env --workers 8 --batch-size 256 --sample-shape 3x224x224": (
        "needs 5 GiB of /dev/shm"
    ),
    "envfix burnin --node-health --gpus 8 -p /opt/envs/torch": (
        "needs GPUs; see burnin/test_health.py"
    ),
    "envfix burnin -p ./env --dataset data:make_dataset --scan --stages dataloader": (
        "see burnin/test_users_loader.py"
    ),
    "envfix diagnose --job 4711": "see burnin/test_cluster.py",
    "envfix run --kill-on-stall -- torchrun --nproc-per-node 8 train.py": "see job/test_hangs.py",
    "envfix run -- torchrun --nnodes 2 --node-rank 0 --master-addr node0 train.py": (
        "see job/test_pool.py"
    ),
    "srun envfix run -- python train.py": "see job/test_slurm.py",
    "srun envfix run --kill-on-stall -- python sweep.py": "see job/test_slurm.py",
    "envfix lock pypi:flash-attn pypi:deepspeed --gpu-model H100 --driver 580 -o env.lock": (
        "see lock/test_extensions.py"
    ),
    "srun envfix burnin": "see burnin/test_cluster.py",
    "srun --nodes 4 --gpus-per-node 1 envfix detect --json > nodes.json": (
        "see burnin/test_cluster.py"
    ),
    "envfix catalog build lockfiles": "downloads gigabytes; see curate/test_build.py",
    "envfix catalog build /shared/envfix --add a100 torchvision": "see curate/test_build.py",
    "envfix catalog build /shared/envfix --add a100 torchvision --gpus 4": (
        "see curate/test_build.py"
    ),
    "envfix fix -p ./env --yes": "takes a whole burn-in; see repair/test_fix.py",
    "envfix fix -p ~/miniconda3/envs/train": "see repair/test_fix.py",
    "envfix add einops pypi:lovely-tensors": "takes a whole burn-in; see tests/repair/",
    "envfix db update https://mirror.example/envfix/compat.tar.gz": "see tests/knowledge/",
}


def commands(command=TREE, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


def shown():
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    lines = [line.partition(" #")[0].strip() for block in blocks for line in block.splitlines()]
    lines += [
        line for _, command in commands() for line in re.findall("Example: (.*)", command.help)
    ]
    return [line for line in dict.fromkeys(lines) if not line.startswith("make ")]


@pytest.mark.parametrize(
    "path", [path for path, _ in commands()], ids=lambda path: " ".join(("envfix", *path))
)
def test_help_has_an_example_and_fits_80_columns(path):
    text = envfix(*path, "--help", env={"COLUMNS": 80}).out
    assert re.search(rf"Example: .*envfix {' '.join(path)}", text)
    assert max(map(len, text.splitlines())) <= 80


def in_the_guides():
    """With their output, in a table or in a job script."""
    text = "".join(page.read_text() for page in PAGES if page.parent.name == "guides")
    typed = re.findall(
        r"^(?:\$ )?((?:srun .*)?envfix [a-z]+(?: [^\n]*)?)$",
        "".join(re.findall("```(?:console|bash)(.*?)```", text, re.S)),
        re.M,
    )
    tables = "".join(re.findall(r"^\|.*", text, re.M))
    return sorted(
        {line.rstrip("\\ ") for line in (*typed, *re.findall("`(envfix [^`]* [^`]*)`", tables))}
    )


@pytest.mark.parametrize("line", [x for x in (*shown(), *in_the_guides()) if "envfix " in x])
def test_a_command_parses(line):
    arguments, command = shlex.split(re.search(r"envfix ([^|]*?)(?: > .*| \|.*|$)", line)[1]), TREE
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert command.make_context("envfix", arguments).args == []


def test_every_exception_is_still_shown():
    assert NOT_RUN.keys() - shown() == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(
            "^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE
        )
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], (target, anchor)


def test_version_and_completion():
    assert re.fullmatch(r"envfix [0-9.]+\n", envfix("--version").out)
    for words, completed in (("envfix cat", "catalog"), ("envfix lock --la", "--latest")):
        asked = {
            "_ENVFIX_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": words.count(" "),
        }
        assert envfix(env=asked).out.split() == [completed]


@pytest.fixture(scope="module")
def project(tmp_path_factory, no_driver):
    """Runs a line in a project's folder, which `up` has given a real environment."""
    folder = tmp_path_factory.mktemp("project")
    log = (REPOSITORY / "tests/diagnose/logs/size-mismatch.log").read_text()
    files = {
        "environment.yml": "dependencies: [python=3.13, pytorch]",
        "pyproject.toml": (
            '[project]\nname = "a"\nversion = "1"\noptional-dependencies.train = ["torch"]'
        ),
        "requirements.txt": "tqdm",
        "requirements-dev.txt": "tqdm",
        "train.py": "import torch",
        "data.py": (
            "import torch\n"
            "def make_dataset(): return torch.utils.data.TensorDataset(torch.ones(512, 3))"
        ),
        "bin/nvidia-smi": "#!/bin/sh\necho No devices were found",
        **dict.fromkeys(("slurm-4711.out", "rank0.log", "rank1.log"), log),
    }
    (folder / "bin").mkdir()
    (folder / "first").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text + "\n")
    (folder / "bin/nvidia-smi").chmod(0o755)
    env = environment(
        no_driver | {"PATH": f"{folder}/bin:{Path(ENVFIX).parent}:{os.environ['PATH']}"}
    )

    def run(line):
        return subprocess.run(
            ["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True
        )

    made = run("envfix up -f environment.yml --ranks 1 && cp env.lock envfix.toml first")
    assert made.returncode == 0, made.stdout + made.stderr
    yield run
    shutil.rmtree(folder)


@pytest.mark.network
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize(
    "line", [line for line in shown() if line not in NOT_RUN and "envfix up -f" not in line]
)
@pytest.mark.heavy
def test_a_command_runs(project, line):
    before = "envfix add einops --ranks 1" if line.startswith(NEED_A_CHANGE) else "true"
    if line.startswith("envfix lock") and "--check" not in line:
        before = "rm env.lock envfix.toml"
    if line.startswith("envfix cache clean"):  # other tests are using the shared cache
        before = "export ENVFIX_CACHE_DIR=$PWD/cache && envfix add einops --ranks 1"
    done = project(f"rm -f env.*.lock; cp first/* .; source ./env/activate; {before} && {line}")
    assert done.returncode == int(line.startswith(FAILS)), done.stdout + done.stderr
