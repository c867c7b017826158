"""Dependency groups, Poetry, pixi, other build back ends, and what people paste for pip."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.lock.request import Request
from envfix.lock.solve.translation import translate
from envfix.packages.accelerator import Cuda
from envfix.project.poetry_file import alternatives
from support.project_files import read, read_project, texts, write

GROUPS = """[dependency-groups]
Test = ["a", { include-group = "dev" }]
dev = ["b", { include-group = "test" }]
docs = ["c"]
[tool.uv.sources]
b = { git = "https://git.example/b", group = "dev" }
"""


def test_dependency_groups(tmp_path):
    project = read(tmp_path, {"pyproject.toml": GROUPS}, "test")
    assert texts(project.pypi) == ["a", "b @ git+https://git.example/b"]
    with pytest.raises(BadInput, match="with --extra: dev, docs, test"):
        read(tmp_path, {"pyproject.toml": GROUPS})


def test_an_extra_has_to_be_in_one_of_the_files_only(tmp_path):
    files = {"a/pyproject.toml": GROUPS, "pyproject.toml": '[project]\ndependencies = ["d"]'}
    write(tmp_path, files)
    project = read_project([tmp_path / name for name in files], ["docs"], "linux-64")
    assert texts(project.pypi) == ["c", "d"]


def test_dynamic_dependencies_of_another_back_end(tmp_path):
    pyproject = """[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
dynamic = ["dependencies"]"""
    backend = '''import pathlib
def prepare_metadata_for_build_wheel(folder):
    pathlib.Path(folder, "info").mkdir()
    pathlib.Path(folder, "info/METADATA").write_text("""Name: tool
Requires-Python: >=3.9
Provides-Extra: x
Provides-Extra: y
Requires-Dist: a
Requires-Dist: b; extra == "x"
Requires-Dist: c; extra == "y"
""")
    return "info"
'''
    project = read(
        tmp_path, {"pyproject.toml": pyproject, "backend.py": backend}, "x", offline=True
    )
    assert texts(project.conda + project.pypi) == ["python >=3.9", "a", "b"]


@pytest.mark.parametrize(
    ("poetry", "expected"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0.0", ">=0.0,<0.1"),
        ("^2.2.0+cu121", ">=2.2.0,<3"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("~=1.2", "~=1.2"),
        ("1.2.*", "==1.2.*"),
        ("2.0.1+cu118", "==2.0.1+cu118"),
        (">= 1.2 <1.5, != 1.3", ">=1.2,<1.5,!=1.3"),
        ("*", ""),
        ("^1 || 3.0", ">=1,<2|==3.0"),
    ],
)
def test_poetrys_versions(poetry, expected):
    assert "|".join(alternatives(poetry, "here")) == expected


POETRY = """[tool.poetry.dependencies]
python = "~3.8 || ^3.10"
torch = { version = "2.1.0", source = "wheels" }
a = [{ version = "1", python = "<3.10" }, { version = "2", platform = "darwin" }]
b = { version = "^1", extras = ["fast"], markers = "platform_machine == 'x86_64'" }
c = { git = "git@git.example:us/c.git", tag = "v1", subdirectory = "py" }
d = { path = "d", develop = true }
e = { version = "*", optional = true }
f = { version = "*", optional = true }
[tool.poetry.extras]
more = ["E"]
[tool.poetry.group.train]
include-groups = ["dev"]
dependencies = { g = "*" }
[tool.poetry.dev-dependencies]
h = "*"
[[tool.poetry.source]]
name = "wheels"
url = "https://torch.example/whl/cu118"
priority = "explicit"
"""


def test_poetry(db, tmp_path):
    project = read(tmp_path, {"pyproject.toml": POETRY}, "more", "train")
    assert texts(project.conda) == ["python >=3.8,<3.9|>=3.10,<4"]
    assert texts(project.pypi) == [
        "torch==2.1.0",
        'a==1; python_version >= "3.6" and python_version <= "3.9"',
        "b[fast]<2,>=1",
        "c @ git+ssh://git@git.example/us/c.git@v1#subdirectory=py",
        *"egh",
    ]
    assert project.pypi[2].where.endswith("line 5")
    assert [(each.path, each.editable) for each in project.local] == [(tmp_path / "d", True)]
    assert translate(db, Request(project=project), "linux-64").accelerator == Cuda("11.8")


def test_poetry_gives_sources_to_the_project_table(tmp_path):
    text = """[project]
dependencies = ["a (>=1,<2)", "b"]
[tool.poetry]
dependencies.a = { source = "ours" }
dependencies.b = { source = "ours", platform = "win32" }
source = [{ name = "ours", url = "https://index.example", priority = "explicit" }]"""
    project = read(tmp_path, {"pyproject.toml": text})
    indexes = {pin.text: pin.index and pin.index.url for pin in project.pypi}
    assert indexes == {"a<2,>=1": "https://index.example", "b": None}


PIXI = """[workspace]
channels = ["conda-forge", { channel = "ours", priority = 1 }]
[dependencies]
python = "3.11.*"
a = ">= 1, <2"
[target.linux-64.dependencies]
a = { version = "==1.5", channel = "ours" }
[target.win-64.dependencies]
w = "*"
[pypi-dependencies]
b = { version = ">=2", extras = ["x"] }
[feature.gpu]
system-requirements = { cuda = "12" }
dependencies = { pytorch = { version = "*", build = "cuda*" } }
[feature.cpu.dependencies]
cpuonly = "*"
[environments]
default = ["gpu"]
laptop = { features = ["cpu"] }
"""


@pytest.mark.parametrize(("extras", "last"), [((), "pytorch=*=cuda*"), (["laptop"], "cpuonly")])
def test_pixi(tmp_path, extras, last):
    project = read(tmp_path, {"pixi.toml": PIXI}, *extras)
    assert texts(project.conda) == ["python 3.11.*", "ours::a ==1.5", last]
    assert texts(project.pypi) == ["b[x]>=2"]
    assert project.channels == ["ours", "conda-forge"]


def test_pixi_in_a_pyproject(tmp_path):
    text = """[project]
dependencies = ["a", "b"]
[dependency-groups]
test = ["c"]
[tool.pixi]
dependencies = { a = "*" }
environments = { full = ["test"] }"""
    project = read(tmp_path, {"pyproject.toml": text}, "full")
    assert (texts(project.conda), texts(project.pypi)) == (["a"], ["b", "c"])


HEADING = "# $ conda create --name <env> --file <this file>\n"


@pytest.mark.parametrize(
    ("text", "conda", "pypi"),
    [
        ("a @ file:///croot/a_1670000000000/work", [], ["a"]),
        ("a @ file:///home/conda/feedstock_root/build_artifacts/a_1/work/a-1-py3.whl", [], ["a"]),
        ("a @ file:///C:/b/abs_12ab/a_1/work", [], ["a"]),
        ("a=1.0=py38_0\nb=2.0=pypi_0", ["a=1.0=py38_0"], ["b==2.0"]),
        (f"{HEADING}a=1.0\nb\nc>=2", ["a=1.0", "b", "c>=2"], []),
        (f"{HEADING}a==1.0", [], ["a==1.0"]),
        ("# Name Version\na  1.0  h1_0  conda-forge\nb  2  pypi_0  pypi", ["a=1.0=h1_0"], ["b==2"]),
        ("Package  Version\n-------  -------\na        1.0", [], ["a==1.0"]),
        ("python==3.8\npkg-resources==0.0.0\na>=1.10+cu102", ["python 3.8.*"], ["a>=1.10"]),
        ("-e git+https://git.example/a@0a#egg=a", [], ["a @ git+https://git.example/a@0a"]),
        ("-e git+git@git.example:us/a@0a#egg=a", [], ["a @ git+ssh://git@git.example/us/a@0a"]),
    ],
)
def test_what_people_commit_as_requirements(tmp_path, text, conda, pypi):
    project = read(tmp_path, {"requirements.txt": text})
    assert (texts(project.conda), texts(project.pypi)) == (conda, pypi)


def test_a_missing_private_folder_does_not_become_a_public_package(tmp_path):
    project = read(tmp_path, {"requirements.txt": "ours @ file:///home/someone/ours"})
    assert (project.pypi, len(project.local)) == ([], 1)


def test_an_exported_environment_with_options_for_pip(tmp_path):
    text = """variables: {A: b}
dependencies:
  - pip:
    - --extra-index-url https://index.example
    - a==1 -f https://links.example --no-deps
    - b @ file:///tmp/build/80754af9/b_1/work
prefix: /home/someone/envs/x
"""
    project = read(tmp_path, {"environment.yml": text})
    assert texts(project.pypi) == ["a==1", "b"]
    assert project.indexes.extra + project.indexes.find_links == (
        "https://index.example",
        "https://links.example",
    )


STARTS = [
    ("pyproject.toml", "[tool.poetry.dependencies]\na = "),
    ("pyproject.toml", "[tool.poetry.dependencies]\npython = "),
    ("pyproject.toml", "[tool.poetry]\nsource = "),
    ("pyproject.toml", "[dependency-groups]\nx = "),
    ("pixi.toml", "[dependencies]\na = "),
    ("pixi.toml", "[pypi-dependencies]\na = "),
    ("pixi.toml", "[environments]\nx = "),
    ("pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "a"\nversion = '),
    ("pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "a"\nvcs = '),
    ("uv.lock", 'version = 1\n[[package]]\nname = "a"\nsource.virtual = "."\ndependencies = '),
]
KEYS = ["version", "name", "git", "url", "path", "python", "markers", "marker", "source", "build"]
PIECES = ["^", "~", "1", ".", "*", "||", ",", "a", ">=", "+", " ", r"\n", r"\u0000", ";", "/", "!"]
STRINGS = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda parts: f'"{"".join(parts)}"')
VALUES = st.recursive(
    STRINGS | st.sampled_from(["1", "true"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2).map(
            lambda table: "{" + ", ".join(map(" = ".join, table.items())) + "}"
        )
    ),
    max_leaves=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(st.sampled_from(STARTS), VALUES)
@pytest.mark.slow
def test_any_table_is_read_or_refused_by_name(db, tmp_path, start, value):
    name, text = start
    tmp_path /= name.partition(".")[0]  # a lock would read an earlier pyproject.toml beside it
    extras = ["x"] if text.endswith("x = ") else []
    try:
        project = read(tmp_path, {name: text + value}, *extras)
        requirements = translate(db, Request(project=project), "linux-64")
        Request(project=project).as_text()
    except BadInput as error:
        assert name in error.message
    else:
        assert all("\n" not in package.text for package in requirements.packages)
