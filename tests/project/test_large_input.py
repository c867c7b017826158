"""Inputs whose time once grew faster than their size. Each took minutes, or all the memory."""

import pytest

from support.cli import envfix

TARGET = ("--gpu-model", "A100", "--driver", "535")
ANCHORS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level}: &a{level} {{<<: [{', '.join([f'*a{level - 1}'] * 9)}]}}\n" for level in range(1, 12)
)


@pytest.fixture
def run(tmp_path, no_driver):
    env = no_driver | {"ENVFIX_TORCH_INDEX": tmp_path.as_uri()}
    return lambda *arguments: envfix(*arguments, cwd=tmp_path, env=env, timeout=30)


@pytest.mark.slow
def test_a_long_listing(run, tmp_path):
    rows = [f"a{number} 1.0 h0_0\nb{number}==1.0\n" for number in range(10_000)]
    long_lines = ["nvidia-smi " * 50_000, "GPU 0: a" + " " * 200_000 + "b", "torch==2.5.1"]
    (tmp_path / "list.txt").write_text("".join(rows) + "\n" * 100_000 + "\n".join(long_lines))
    assert "torch 2.5.1" in run("check", "list.txt", *TARGET).out


@pytest.mark.slow
def test_long_lines_in_the_shape_of_reports(run, tmp_path):
    pieces = [
        "a",
        "1",
        "- ",
        "gpu ",
        "gpu: ",
        "driver ",
        "torch ",
        "torch-",
        "os: ",
        "linux-1",
        "(",
    ]
    lines = [f"{start}{piece * 1000}"[:990] for piece in pieces for start in ("", "GPU 0: a")]
    gpus = [f"GPU: 99x RTX {number}\nRTX {number}" for number in range(5_000)]
    (tmp_path / "list.txt").write_text("\n".join([*lines * 20, *gpus, "torch==2.5.1"]))
    assert "torch 2.5.1" in run("check", "list.txt").out


def test_files_that_include_each_other_many_times_and_a_long_line(run, tmp_path):
    for level in range(15):
        (tmp_path / f"{level}.txt").write_text(f"-r {level + 1}.txt\n" * 9)
    (tmp_path / "15.txt").write_text("tool\n--trusted-host a.example")
    (tmp_path / "r.txt").write_text("-r 0.txt\na" + " " * 300_000 + "b")
    assert "r.txt, line 2" in run("lock", "-f", "r.txt", *TARGET).err


@pytest.mark.slow
def test_a_pyproject_with_many_entries(run, tmp_path):
    entries = "".join(f'"a{number}",\n' for number in range(10_000))
    padding = f"# {'a' * 8_000_000}\n"
    (tmp_path / "pyproject.toml").write_text(f"{padding}[project]\ndependencies = [\n{entries}]")
    assert "the limit" in run("lock", "-f", "pyproject.toml", *TARGET).err


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (("lock", "-f"), f"{ANCHORS}? *a11\n: 1\ndependencies: [numpy]"),
        (("check",), f"$ cat conda-lock.yml\nmetadata: {{}}\n{ANCHORS}"),
    ],
    ids=["environment", "lock"],
)
@pytest.mark.slow
def test_nested_anchors_are_refused(run, tmp_path, command, text):
    (tmp_path / "a.yml").write_text(text)
    result = run(*command, "a.yml", *TARGET)
    assert result.code == 2
    assert "aliases repeat too much" in result.err


def test_a_folder_of_logs_gets_a_hint(run, tmp_path):
    (tmp_path / "logs").mkdir()
    assert "envfix diagnose logs/*" in run("diagnose", "logs").err
