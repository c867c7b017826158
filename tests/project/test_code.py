"""Reading a repository: statements, instructions, entry points and what they import."""

import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.project.code.entry_points import entry_points_of
from envfix.project.code.following import Outside, follow
from envfix.project.code.instructions import Instructions
from envfix.project.code.repository import Repository
from envfix.project.code.statements import imports_in, without_strings
from envfix.project.root import folder_of_code
from support.packages import write

PUBLIC = Outside(lambda module: False, lambda module: module.split(".")[0] in ("hydra", "lpips"))


@pytest.fixture
def read(db, tmp_path):
    def read(files):
        write(tmp_path, files)
        return Instructions(Repository(tmp_path, db.imports.not_source))

    return read


def statements(source):
    return list(imports_in(without_strings(source)))


BLOCKS = {
    "def f():": {"function"},
    "class A(\n    B,\n):": set(),
    "if x > 'import no':": {"branch"},
    "if __name__ == '__main__':": {"main"},
    "with open(a):": set(),
    "with suppress(ImportError):": {"try"},
}
LINES = ["import a.b as c, d", "from e import (f,\n g as h)", "import i; from j import k"]
NOISE = ["x = '''\nimport no\n'''", "# import no", "y = [z\n for z in w\n if z]", "important = 1"]


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([*BLOCKS]), max_size=3),
            st.sampled_from(NOISE),
            st.sampled_from(LINES),
        ),
        max_size=4,
    )
)
def test_it_finds_the_imports_that_python_would_parse(parts):
    lines, inside = [], []
    for blocks, noise, line in parts:
        lines += ["  " * depth + each for depth, each in enumerate(blocks)]
        lines += ["  " * len(blocks) + each for each in (noise, "pass", line)]
        inside += [set().union(*map(BLOCKS.get, blocks))] * (1 if "(" in line else 2)
    source = "\n".join(lines)
    expected = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            expected += [(node.lineno, each.name) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            expected += [(node.lineno, f"{node.module}:{each.name}") for each in node.names]
    found = statements(source)
    assert sorted((x.line, target) for x in found for target in x.targets) == sorted(expected)
    assert [each.inside for each in found] == inside


@given(st.lists(st.sampled_from([*"a.*,\n ();'\0é1", "import ", "from ", "try:"])).map("".join))
def test_any_source_gives_targets_that_are_only_names(text):
    for target in (target for each in statements(text) for target in each.targets):
        assert all(map(str.isidentifier, target.replace(":", ".").split(".")))


@pytest.mark.parametrize(
    ("readme", "paths"),
    [
        ("```\n$ CUDA_VISIBLE_DEVICES=0 python -u go.py --config cfg.py\n```", ["go.py"]),
        ("torchrun --nproc 2 \\\n  sub/fit.py", ["sub/fit.py"]),
        ("Then run `python go.py`. The model is in `cfg.py`.", ["go.py"]),
        ("cd sub && python3 fit.py", ["sub/fit.py"]),
        ("python -m torch.distributed.launch --nproc 2 go.py", ["go.py"]),
        ("python -m sub.fit", ["sub/fit.py"]),
        ("bash sub/launch.sh cfg.py 8", ["sub/fit.py"]),
        ("python setup.py develop\npython gone.py\npython ../go.py", ["cfg.py", "go.py"]),
    ],
)
@pytest.mark.parametrize("saved", [str.encode, lambda x: x.replace("\n", "\r\n").encode("utf-16")])
def test_the_readme_names_the_entry_points(read, readme, paths, saved):
    code = dict.fromkeys(["go.py", "cfg.py", "setup.py", "sub/fit.py"], "")
    script = {"sub/launch.sh": '#!/bin/sh\n$PY $(dirname "$0")/fit.py "$@"'}
    found = entry_points_of(read({"README.md": saved(readme), **code, **script}))
    assert [each.path for each in found] == paths


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"train.py": "", "scratch.py": "", "tests/train.py": ""}, ["train.py"]),
        ({"README": "", "code/train_net.py": "", "code/a/train.py": ""}, ["code/train_net.py"]),
        ({"Downloads/old/train_x.py": ""}, []),
        (
            {"pyproject.toml": '[project.scripts]\nfit = "toy.cli:main"', "src/toy/cli.py": ""},
            ["src/toy/cli.py"],
        ),
        (
            {
                "setup.py": "entry_points={'console_scripts': ['a=toy:main']}",
                "toy.py": "",
                "b.py": "",
            },
            ["toy.py"],
        ),
        ({"toy/__init__.py": "", "toy/a.py": ""}, ["toy/__init__.py"]),
        ({"demo.ipynb": "{}"}, ["demo.ipynb"]),
        (
            {
                "other/.git/HEAD": "",
                "other/train.py": "",
                "env/conda-meta/a": "",
                "env/main.py": "",
            },
            [],
        ),
    ],
)
def test_without_a_readme_they_go_by_their_names(read, files, paths):
    assert [each.path for each in entry_points_of(read(files))] == paths


def reach_of(instructions):
    return follow(instructions, entry_points_of(instructions)[0], PUBLIC)


def test_imports_are_followed_in_pythons_order(read):
    files = {
        "train.py": "import first\nfrom lib import deep, value\nif __name__ == '__main__':\n import last",
        "lib/__init__.py": "import second\nfrom .other import value",
        "lib/other.py": "from lib import deep as value\ntry:\n import apex\nexcept ImportError:\n import no",
        "lib/deep.py": "from third import name\nif __name__ == '__main__':\n import never",
        "lib/unused.py": "import unused",
    }
    reach = reach_of(read(files))
    assert [*reach.imports] == ["first", "second", "third:name", "last"]
    assert (reach.imports["third:name"].where, reach.missing) == ("lib/deep.py:1", {})


@pytest.mark.parametrize(
    ("files", "imports", "missing", "off_the_path"),
    [
        ({"tools/hydra/a.yaml": "", "tools/a.py": "import hydra"}, ["hydra"], [], []),
        (
            {"models/lpips.py": "", "tools/a.py": "import sys, lpips; sys.path"},
            ["sys", "lpips"],
            [],
            [],
        ),
        ({"toy/__init__.py": "import b", "tools/a.py": "import toy"}, ["b"], [], [""]),
        (
            {"toy.py": "", "tools/a.py": "import sys\nsys.path.append('.')\nimport toy"},
            ["sys"],
            [],
            [],
        ),
        ({"tools/own/__init__.py": "", "tools/a.py": "import own.gone"}, [], ["own.gone"], []),
        (
            {"tools/own/__init__.py": "from . import _C", "tools/a.py": "import own"},
            [],
            [".:_C"],
            [],
        ),
        ({"tools/own.py": "other = 1", "tools/a.py": "from own import f"}, [], ["own:f"], []),
        ({"tools/own.py": "from b import *", "tools/a.py": "from own import f"}, ["b"], [], []),
        ({"src/toy/__init__.py": "", "tools/a.py": "import toy"}, [], [], ["src"]),
        (
            {"lib/toy.py": "", "tools/a.py": "sys.path.append('/gone/lib')\nimport toy"},
            [],
            [],
            ["lib"],
        ),
        ({"tools/a.py": "sys.modules['b'] = 1\nimport b"}, [], [], []),
        ({"tools/a.py": "def main():\n import b"}, ["b"], [], []),
        (
            {"tools/a.py": "try:\n import b\nexcept ImportError:\n raise OSError()\nimport c"},
            ["b", "c"],
            [],
            [],
        ),
        ({"tools/own/_C.abi3.so": "", "tools/a.py": "from own import _C"}, [], [], []),
        (
            {"x/setup.py": "", "x/lpips/__init__.py": "", "tools/a.py": "import lpips"},
            [],
            [],
            ["x"],
        ),
    ],
)
def test_own_modules_are_found_from_where_it_starts(read, files, imports, missing, off_the_path):
    reach = reach_of(read({"README.md": "python tools/a.py", **files}))
    assert ([*reach.imports], [*reach.missing]) == (imports, missing)
    assert [*reach.off_the_path] == off_the_path


def test_a_notebook_is_read_by_its_cells_of_code(read):
    cells = [("markdown", "import prose"), ("code", "!pip install a\n%time\nimport lpips")]
    notebook = {"cells": [{"cell_type": kind, "source": [text]} for kind, text in cells]}
    instructions = read({"demo.ipynb": json.dumps(notebook), "broken.ipynb": "[1"})
    assert [each.words for each in instructions.commands] == [("pip", "install", "a")]
    reaches = [follow(instructions, x, PUBLIC) for x in entry_points_of(instructions)]
    assert [[*each.imports] for each in reaches] == [[], ["lpips"]]


def test_a_chain_of_imports_may_be_of_any_length(read):
    chain = {f"m{number}.py": f"import m{number + 1}" for number in range(3000)}
    assert [*reach_of(read({"train.py": "import m0", **chain})).imports] == ["m3000"]


def test_a_files_project_is_the_nearest_folder_with_a_readme(tmp_path):
    file = tmp_path / "all/one/lists/requirements.txt"
    assert folder_of_code(file) == file.parent
    write(tmp_path, {"all/.git/HEAD": ""})
    assert folder_of_code(file) == tmp_path / "all"
    write(tmp_path, {"all/one/README.md": ""})
    assert folder_of_code(file) == tmp_path / "all/one"
