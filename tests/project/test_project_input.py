"""Project files as pip and uv read them, and their digest."""

import shutil

import pytest

from envfix.base.errors import BadInput
from envfix.lock.request import Request
from envfix.lock.solve.translation import translate
from envfix.project.digest import digest
from support.project_files import read_project


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def pyproject(name, dependencies=(), rest=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(dependencies)}\n{rest}'


@pytest.fixture
def read(tmp_path):
    def run(files, extras=()):
        write(tmp_path, files)
        return read_project([tmp_path / next(iter(files))], extras, "linux-64")

    return run


@pytest.fixture
def translated(db, read):
    def run(files, extras=(), **request):
        return translate(db, Request(project=read(files, extras), **request), "linux-64")

    return run


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("tool --config-settings key=value -C other=1", ["tool"]),
        ("--all-releases :all:\n--only-final tool\ntool", ["tool"]),
        ("to\\\nol==1.\\\n0", ["tool==1.0"]),
        ("tool\n./lib ; sys_platform == 'win32'", ["tool"]),
        ("-e ./lib[a] ; sys_platform == 'linux'", ["-e LIB[a]"]),
        ("-e ./lib --config-settings editable_mode=compat", ["-e LIB"]),
        ("tool\nhttps://files.example/a.zip ; os_name == 'nt'", ["tool"]),
        ("tool\n-c limits.txt", ["tool", "nested"]),
    ],
)
def test_lines_are_read_as_pip_reads_them(translated, tmp_path, text, lines):
    files = {
        "r.txt": text,
        "lib/setup.py": "",
        "limits.txt": "https://files.example/a.zip#egg=a\nhttps://files.example/b-1-py3-none-any.whl\n-r more.txt",
        "more.txt": "nested",
    }
    expected = [line.replace("LIB", (tmp_path / "lib").as_uri()) for line in lines]
    assert translated(files).pip_lines() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-r https://files.example/r.txt", "line 1: envfix does not fetch"),
        ("tool\n-c path.txt", "path.txt, line 1: a local or editable project cannot"),
        ("tool\n-c address.txt", "address.txt, line 1: a constraint has to name"),
        ("tool==1\n  --hash=sha256:00", "line 2: --hash belongs to no requirement"),
        ("tool==1 --hash=00", "line 1: '00' is not a hash"),
        ("tool==1 --hash=sha512:00", "line 1: a sha512 hash cannot be checked"),
        ("tool @ https://files.example/a.zip#md5=00", "line 1: a md5 hash cannot be checked"),
        ("./lib --hash=sha256:00", "is a folder"),
        ("./lib ; python_version < '3.12'", "depends on the Python"),
        ("./lib ; nonsense", "not a valid marker"),
    ],
)
def test_what_cannot_be_honoured_is_refused(translated, text, message):
    others = {"path.txt": "./lib", "address.txt": "https://files.example/a.zip", "lib/setup.py": ""}
    with pytest.raises(BadInput, match=message):
        translated({"r.txt": text, **others})


def test_the_chosen_python_decides_a_local_projects_marker(translated):
    files = {"r.txt": "./lib ; python_version < '3.12'", "lib/setup.py": ""}
    assert translated(files, python="3.11").local
    assert not translated(files, python="3.12").local


def test_a_malformed_requirement_is_redacted_before_it_is_cut(read):
    with pytest.raises(BadInput) as refusal:
        read({"r.txt": f"a b @ https://me:{'SEKRET' * 20}@files.example/a.zip"})
    assert "SEKRET" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_byte_order_mark_decides_the_encoding(tmp_path, encoding):
    (tmp_path / "r.txt").write_bytes("\ufeffa==1\r\nb==2\r\n".encode(encoding))
    project = read_project([tmp_path / "r.txt"], (), "linux-64")
    assert [pin.text for pin in project.pypi] == ["a==1", "b==2"]


def test_pypi_specs_are_requirements(db):
    request = Request(specs=("numpy", "pypi:My_Tool[fast]>=2"))
    assert translate(db, request, "linux-64").pip_lines() == ["my-tool[fast]>=2"]


@pytest.mark.parametrize(
    "spec", ["", "-e .", "./lib", "a --pre", "a=1", "a-1-py3-none-any.whl", "a @ file:///a", "a\nb"]
)
def test_a_pypi_spec_is_nothing_else(db, spec):
    with pytest.raises(BadInput, match=r"not a PyPI requirement|control character"):
        translate(db, Request(specs=(f"pypi:{spec}",)), "linux-64")


GIT = 'git = "https://git.example/d"'
URL = 'url = "https://files.example/d.zip"'


@pytest.mark.parametrize(
    ("entry", "source", "lines"),
    [
        ("My_D>=1", f"{{ {URL} }}", ["my-d @ https://files.example/d.zip"]),
        ('my-d; os_name == "nt"', f"{{ {GIT} }}", []),
        ("my-d", f"{{ {GIT}, marker = \"os_name == 'nt'\" }}", ["my-d"]),
        ("my-d", f'{{ {GIT}, group = "dev" }}', ["my-d"]),
        (
            "my-d",
            f"[{{ {GIT}, marker = \"os_name == 'nt'\" }}, {{ {URL}, marker = \"os_name != 'nt'\" }}]",
            ["my-d @ https://files.example/d.zip"],
        ),
        ("my-d[a]", '{ path = "FOLDER" }', ["file://FOLDER[a]"]),
        ("my-d", '{ path = "lib", editable = true }', ["-e file://FOLDER"]),
    ],
)
def test_a_source_is_followed(translated, tmp_path, entry, source, lines):
    folder = str(tmp_path / "lib")
    text = pyproject("app", [entry], f"[tool.uv.sources]\nmy-d = {source}")
    files = {"pyproject.toml": text.replace("FOLDER", folder), "lib/setup.py": ""}
    assert translated(files).pip_lines() == [line.replace("FOLDER", folder) for line in lines]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("d", "{ workspace = true }", "no such member"),
        ("d", '{ index = "absent" }', "not defined"),
        ("d", '{ path = "absent" }', "neither a file nor a Python project"),
        ("d", '{ path = ".", package = false }', "cannot follow"),
        ("d", '{ svn = "x" }', "cannot follow the source of d"),
        ("d", '"text"', "cannot follow the source of d"),
        ("d", f"[{{ {GIT} }}, {{ {URL} }}]", "two sources of d apply"),
        ("torchvision", f"{{ {GIT} }}", "cannot be followed"),
    ],
)
def test_or_it_is_refused(translated, name, source, message):
    text = pyproject("app", [name], f"[tool.uv.sources]\n{name} = {source}")
    with pytest.raises(BadInput, match=message):
        translated({"pyproject.toml": text})


def test_a_workspace_brings_the_members_that_its_members_need(translated):
    settings = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\n'
    settings += "six = { workspace = true }\nidna = { workspace = true }\n"
    files = {
        "pyproject.toml": pyproject("app", ["six"], settings),
        "libs/a/pyproject.toml": pyproject("six", ["idna"]),
        "libs/b/pyproject.toml": pyproject("idna", ["six"]),
        "libs/c/pyproject.toml": pyproject("unused"),
    }
    requirements = translated(files)
    assert not requirements.packages
    assert [(each.path.name, each.editable) for each in requirements.local] == [
        ("a", True),
        ("b", True),
    ]


@pytest.mark.parametrize(("extra", "accelerator"), [("cpu", "CPU"), ("cu124", "CUDA 12.4")])
def test_pytorchs_index_becomes_a_preference(translated, extra, accelerator):
    rest = 'optional-dependencies = { cpu = ["torch"], cu124 = ["torch"] }\n[tool.uv.sources]\n'
    rest += 'torch = [{ index = "cpu", extra = "cpu" }, { index = "cu124", extra = "cu124" }]\n'
    for name in ("cpu", "cu124"):
        rest += f'[[tool.uv.index]]\nname = "{name}"\nurl = "https://t.example/whl/{name}"\nexplicit = true\n'
    requirements = translated({"pyproject.toml": pyproject("app", rest=rest)}, [extra])
    assert (str(requirements.accelerator), requirements.pip_lines()) == (accelerator, ["torch"])


def test_a_marker_on_the_projects_own_extra_holds_for_its_entries(translated):
    entries = ['app[a]; os_name == "nt"', 'app[b]; python_version < "3.9"']
    text = pyproject("app", entries, 'optional-dependencies = { a = ["x"], b = ["y"] }')
    assert translated({"pyproject.toml": text}).pip_lines() == [
        'y; python_version >= "3.6" and python_version <= "3.8"'
    ]


def test_the_digest_in_released_locks_stays(read):
    files = {
        "e.yml": "channels: [a]\ndependencies:\n- b=1\n- pip: [-r x.txt, -r x.txt, -c y.txt]",
        "x.txt": "--extra-index-url https://i.example/s\nC_d[e] >= 1; os_name == 'posix'\n"
        "git+https://git.example/f#egg=f\nhttps://files.example/g.zip",
        "y.txt": "--trusted-host i.example\nh<2",
    }
    assert digest(read(files)) == "15db2f51447dba87"


LOCAL = {
    "r.txt": "-e .\n-f wheels\nwheels/a-1-py3-none-any.whl\nb==1 --hash=sha256:00\n",
    "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = { file = ["deps.in"] }\n',
    "setup.py": 'open(os.path.join("requirements", f"{name}.txt"))\n',
    "setup.cfg": "[options]\ninstall_requires = file: base.txt\n",
    "deps.in": "c\n",
    "base.txt": "-r sub/more.txt\n",
    "sub/more.txt": "d\n",
    "requirements/train.txt": "e\n",
    "wheels/a-1-py3-none-any.whl": "content",
}


@pytest.mark.parametrize("name", LOCAL)
def test_the_digest_follows_local_projects_and_hashes(read, name):
    changed = LOCAL[name] + "extra = 1\n"
    if name == "r.txt":
        changed = LOCAL[name].replace(":00", ":11")
    assert digest(read(LOCAL)) != digest(read(LOCAL | {name: changed}))


def test_the_digest_ignores_the_folder_the_code_and_other_tools(tmp_path):
    write(tmp_path / "old", LOCAL)
    before = digest(read_project([tmp_path / "old/r.txt"], (), "linux-64"))
    shutil.move(tmp_path / "old", tmp_path / "new")
    linted = LOCAL["pyproject.toml"] + "# why\n[tool.ruff]\nline-length = 9\n"
    write(tmp_path / "new", {"train.py": "pass", "pyproject.toml": linted})
    assert digest(read_project([tmp_path / "new/r.txt"], (), "linux-64")) == before
