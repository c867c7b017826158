"""Reading and editing [tool.envfix] and envfix.toml."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.project.dependencies import DependencyLists
from envfix.project.settings import ProjectSettings, TargetSettings, read_settings

WRITTEN = """# ours
packages = [
    "tqdm",  # bars
    "einops",  # shapes
]
python = "3.12"  # the cluster's

[targets.cluster]
gpu-model = "A100"  # one is enough
driver = 535
"""
READ = ProjectSettings(
    packages=("tqdm", "einops"),
    python="3.12",
    targets={"cluster": TargetSettings(gpu_model=("A100",), driver="535")},
)
PYPROJECT = """[project]
name = "tiny"
dependencies = [
    "accelerate",  # for Trainer
    "torch>=2",
    "uvloop; sys_platform == 'linux'",
]

[project.optional-dependencies]
Docs = ["sphinx"]
"""


@pytest.mark.parametrize(
    "saved",
    [
        WRITTEN.encode(),
        WRITTEN.replace("\n", "\r\n").encode("utf-8-sig"),
        WRITTEN.encode("utf-16"),
        f"$ cat envfix.toml\n\n{WRITTEN}\n\n".encode(),
    ],
)
def test_it_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "envfix.toml").write_bytes(saved)
    assert read_settings(tmp_path).settings == READ


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('pypy = ["a"]', r"line 1: pypy is not a setting\n.*did you mean pypi"),
        ('gpu_model = "A100"', "did you mean gpu-model"),
        ("\npython = 3.10", r"line 2: python: expected text, not 3.1\n.*in quotes"),
        ("pypi = [1]", r"pypi: \[0\]: expected text"),
        ('torch-from = "pip"', "torch-from: expected one of conda-forge, wheels"),
        ("[targets.a]\ngpus = -1", "line 2: targets.a.gpus: -1 is not a number of GPUs"),
        ('[targets.a]\npypi = ["a"]', "targets.a.pypi is not a setting"),
        ('[targets."../a"]', "cannot be the name of a target"),
        ("[targets.a]\nconda = []", "move it above the first target"),
        ("gpus = 0\n[targets.default]", "the default target has a table"),
        ("targets = 3", "targets: expected a table"),
        ("".join(f"[targets.t{n}]\n" for n in range(17)), "more than 16 targets"),
        ("<<<<<<< HEAD\na = 1\n=======\na = 2\n>>>>>>> b", "has a merge conflict"),
    ],
)
def test_an_error_names_the_key(tmp_path, text, message):
    (tmp_path / "envfix.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_settings(tmp_path)


def test_settings_in_two_places_are_refused(tmp_path):
    (tmp_path / "envfix.toml").write_text("")
    (tmp_path / "pyproject.toml").write_text("[tool.envfix]")
    with pytest.raises(BadInput, match="both"):
        read_settings(tmp_path)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_edit_keeps_comments_layout_and_line_ends(tmp_path, start, end):
    (tmp_path / "envfix.toml").write_bytes((start + WRITTEN.replace("\n", end)).encode())
    new = replace(READ, packages=("tqdm", "rich"), conda=("ffmpeg",))
    expected = WRITTEN.replace('"einops",  # shapes', '"rich",')
    expected = expected.replace("cluster's\n", 'cluster\'s\nconda = ["ffmpeg"]\n')
    assert read_settings(tmp_path).text_for(READ, new) == start + expected.replace("\n", end)


TEXTS = st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=5), unique=True)
TARGETS = st.builds(TargetSettings, gpus=st.integers(0, 8), host=TEXTS.map(tuple))
SETTINGS = st.builds(
    ProjectSettings,
    pypi=TEXTS.map(sorted).map(tuple),
    file=st.none() | TEXTS.map(sorted).map(tuple),
    relax=st.booleans(),
    targets=st.fixed_dictionaries({"a": TARGETS}, optional={"default": TARGETS}),
)


@given(SETTINGS, SETTINGS, st.sampled_from(["envfix.toml", "pyproject.toml"]))
def test_what_is_written_is_read_back(tmp_path_factory, first, second, name):
    folder = tmp_path_factory.mktemp("project")
    (folder / name).write_text("[tool.envfix]\n[tool.ruff]\n" if name == "pyproject.toml" else "")
    targets = {key: replace(x, host=tuple(sorted(x.host))) for key, x in first.targets.items()}
    for new in (replace(first, targets=targets), replace(second, targets=targets)):
        file = read_settings(folder)
        file.path.write_text(file.text_for(file.settings, new), encoding="utf-8")
        assert read_settings(folder).settings == new


@pytest.fixture
def lists(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    return DependencyLists.among([tmp_path / "pyproject.toml"])


@pytest.mark.parametrize(
    ("line", "group", "old", "new"),
    [
        ("peft", None, '    "torch>=2",', '    "peft",\n    "torch>=2",'),
        ("Torch", None, "", ""),
        ("torch<3", None, "torch>=2", "torch<3"),
        ("accelerate>1", None, '"accelerate",', '"accelerate>1",'),
        ("furo", "docs", '["sphinx"]', '["furo", "sphinx"]'),
        ("ruff", "dev", '["sphinx"]\n', '["sphinx"]\n\n[dependency-groups]\ndev = ["ruff"]\n'),
    ],
)
def test_adding_changes_one_line(lists, line, group, old, new):
    lists.add(line, group)
    assert lists.text == PYPROJECT.replace(old, new)


def test_removing_looks_only_into_the_given_groups(lists):
    assert not lists.remove("sphinx", [None, "dev"])
    assert lists.remove("UVloop", [None])
    assert lists.text == PYPROJECT.replace("    \"uvloop; sys_platform == 'linux'\",\n", "")
