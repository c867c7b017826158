import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.lock.request import Request
from envfix.lock.solve.translation import translate
from support.project_files import read_project


@pytest.fixture
def read(tmp_path):
    def run(files, extras=()):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode(errors="replace"))
        return read_project([tmp_path / next(iter(files))], extras, "linux-64")

    return run


def texts(pins):
    return [pin.text for pin in pins]


def test_requirements(read, tmp_path):
    main = (
        "-r more.txt\n--constraint=limits.txt\n-i https://index.example/simple\n"
        "A[b]>=1 \\\n  --hash=sha256:00\n-e .[dev]\n"
    )
    project = read(
        {
            "requirements.txt": main,
            "more.txt": "c; python_version<'3.9'  # why",
            "limits.txt": "d<2",
        }
    )
    assert (texts(project.pypi), texts(project.constraints)) == (
        ['c; python_version < "3.9"', "A[b]>=1"],
        ["d<2"],
    )
    assert project.indexes.default == "https://index.example/simple"
    assert [(one.path, one.editable, one.extras) for one in project.local] == [
        (tmp_path, True, "[dev]")
    ]


def test_selectors(read):
    lines = {
        "a": "linux",
        "b": "not linux",
        "c": "osx or linux and x86_64",
        "d": "not (unix or win)",
        "e": "see notes",
    }
    text = "dependencies:\n" + "".join(
        f"  - {name}  # [{selector}]\n" for name, selector in lines.items()
    )
    assert texts(read({"environment.yml": text + "  - sel(win): f\n  - sel(unix): g\n"}).conda) == [
        "a",
        "c",
        "e",
        "g",
    ]


def test_pyproject(read):
    text = """\
[project]
name = "my_tool"
requires-python = ">=3.10, <3.13"
dependencies = ["a", "b"]
optional-dependencies = { train = ["c", "my-tool[log]"], log = ["d"], docs = ["e"] }
[tool.uv.sources]
b = { git = "https://git.example/b", tag = "v1" }
"""
    project = read({"pyproject.toml": text}, ["train"])
    assert texts(project.conda) == ["python >=3.10,<3.13"]
    assert texts(project.pypi) == ["a", "b @ git+https://git.example/b@v1", "c", "d"]
    with pytest.raises(BadInput, match="has no extra test"):
        read({"pyproject.toml": text}, ["test"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "a\nnumpy=1.2\n", "line 2: 'numpy=1.2' is not a requirement"),
        ("requirements.txt", "a\n\n-r absent.txt\n", "line 3: there is no file"),
        ("requirements.txt", "--frobnicate x\n", "line 1: --frobnicate is not an option"),
        ("requirements.txt", "-r requirements.txt\n", "includes itself"),
        ("requirements.txt", "# nothing\n", "names no package"),
        ("requirements.txt", "".join(f"a{number}\n" for number in range(2001)), "the limit"),
        ("environment.yml", "dependencies:\n  - a\n - b\n", "line 3"),
        ("environment.yml", "dependencies:\n  - a\n  - pip:\n    - b=1\n", "line 4: 'b=1' is not"),
        (
            "environment.yml",
            "dependencies:\n  - a\n  - b>>1\n",
            "line 3: 'b>>1' is not a package spec",
        ),
        ("environment.yml", "dependencies: a\n", "line 1: expected a list"),
        ("pyproject.toml", "[project]\ndependencies = [a]\n", "line 2"),
        ("pyproject.toml", '[project]\ndependencies = [\n"a b",\n]\n', "line 3: 'a b' is not"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_is_refused_with_its_line(db, read, name, text, message):
    with pytest.raises(BadInput, match=message):
        translate(db, Request(project=read({name: text})), "linux-64")


PIECES = [
    "dependencies:",
    "  - ",
    "pip:",
    "\n",
    "    - ",
    "torch",
    "=",
    "==1.2",
    "+cu118",
    "::",
    "*",
    "[",
    "]",
    " @ ",
    "-e ",
    ";",
    "#",
    "./",
    "git+https://x/y",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(
    st.sampled_from(["a.txt", "a.yml"]),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8),
)
def test_any_file_is_read_or_refused_by_name(db, read, name, pieces):
    text = ("dependencies:\n  - " if name == "a.yml" else "") + "".join(pieces)
    try:
        requirements = translate(db, Request(project=read({name: text})), "linux-64")
    except BadInput as error:
        assert name in error.message
    else:
        assert all("\n" not in package.text for package in requirements.packages)
