"""Hash pins, uv's sources and sizes, with the real uv against local indexes."""

import hashlib
import os

import pytest

from envfix.base.errors import Unfit
from envfix.lock import formats
from envfix.lock.backends.uv import Pypi
from envfix.lock.backends.uv_request import PypiUnsolvable, UvRequest
from envfix.lock.model import Solution
from envfix.lock.request import Request
from envfix.lock.solve.hashes import hash_notes
from envfix.lock.solve.translation import translate
from support.channel import WheelIndex, serving, source_tree
from support.cli import envfix
from support.project_files import read_project

WRONG = "0" * 64
WHEEL = "public/tool/tool-1.0-py3-none-any.whl"
SOURCE = "public/tool/tool-1.0.tar.gz"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("indexes")
    public, private = WheelIndex(root / "public"), WheelIndex(root / "private")
    for name, version in (("tool", "1.0"), ("tool", "2.0"), ("other", "1.0"), ("numpy", "2.2.0")):
        public.add(name, version)
    public.add("needs-new-tool", "1.0", ["tool>=2"])
    public.add_source("tool", "1.0", source_tree(root / "tool", "tool"), static=True)
    for python in ("cp311", "cp313"):
        public.add("compiled", "1.0", tag=f"{python}-{python}-manylinux_2_17_x86_64")
    private.add("tool", "1.0", ["other"])
    private.add("other", "9.0")
    with serving(root) as server:
        server.root = root
        server.sha256 = lambda path: hashlib.sha256((root / path).read_bytes()).hexdigest()
        yield server


@pytest.fixture(autouse=True)
def site(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/public")
    monkeypatch.setenv("ENVFIX_TORCH_INDEX", f"{server.url}/whl")
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(server.root / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def prepare(db, tmp_path):
    def run(text, name="r.txt", offline=False):
        (tmp_path / name).write_text(text)
        project = read_project([tmp_path / name], (), "linux-64")
        wanted = translate(db, Request(project=project), "linux-64")
        return wanted, Pypi(
            db.ecosystem, "linux-64", "2.28", wanted.indexes, offline=offline, hashes=wanted.hashes
        )

    return run


@pytest.fixture
def files(prepare):
    def run(text, name="r.txt", *, of_conda=(), offline=False):
        wanted, pypi = prepare(text, name, offline)
        resolution = pypi.resolve(
            UvRequest("3.11", tuple(wanted.pip_lines()), wanted.pip_constraints)
        )
        found = pypi.files(resolution, without=of_conda)
        hash_notes(wanted, Solution((), 0, tuple(found)))
        return {file.name: file for file in found}

    return run


@pytest.fixture
def lock(likeness, no_driver, tmp_path):
    def run(text, *arguments):
        (tmp_path / "r.txt").write_text(text)
        command = ("lock", "-f", "r.txt", "--gpus", "0", "--torch-from", "conda-forge")
        return envfix(*command, *arguments, cwd=tmp_path, env=no_driver | likeness.env)

    return run


@pytest.mark.slow
def test_the_lock_takes_the_pinned_file_and_says_what_it_cannot_check(server, lock):
    pinned = server.sha256(SOURCE)
    result = lock(
        f"tool==1.0 --hash=sha256:{pinned}\nnumpy==2.2.0 --hash=sha256:{WRONG}", "pypi:other"
    )
    hashes = {file.name: file.sha256 for file in formats.parse(result.out, "lock").pypi}
    assert (hashes.keys(), hashes["tool"]) == ({"tool", "other"}, pinned)
    assert "conda's files for them and not PyPI's: numpy." in result.err
    assert "No hash is pinned for these PyPI packages: other." in result.err


@pytest.mark.slow
def test_relax_does_not_move_a_pin_with_hashes(server, lock):
    text = f"tool==1.0 --hash=sha256:{server.sha256(WHEEL)}\nneeds-new-tool"
    result = lock(text, "--relax", "--torch", "2.14")
    assert result.code == 1
    assert "--relax does not move" in result.err


@pytest.mark.parametrize(
    "line",
    [
        "tool==1.0 --hash=sha256:{hash}",
        "tool==1.0 --hash=sha512:00 --hash sha256:{hash}",
        "tool @ {url}#sha256={hash}",
        "{url}#sha256={hash}",
        "{url} --hash=sha256:{hash}",
        "{path} --hash=sha256:{hash}",
        "file://{path}#sha256={hash}",
    ],
)
def test_a_wrong_hash_is_refused_with_its_line(server, files, line):
    places = {"url": f"{server.url}/{WHEEL}", "path": server.root / WHEEL}
    files(line.format(hash=server.sha256(WHEEL), **places))
    with pytest.raises(Unfit, match=r"r\.txt, line 2: .* pinned hash"):
        files("\n" + line.format(hash=WRONG, **places))


def test_a_constraints_hash_holds(files, tmp_path):
    (tmp_path / "c.txt").write_text(f"tool==1.0 --hash=sha256:{WRONG}")
    with pytest.raises(Unfit, match=r"c\.txt, line 1"):
        files("tool\n-c c.txt")


def test_require_hashes_wants_one_for_every_file(server, files):
    with pytest.raises(Unfit, match="line 1 requires hashes, and none is pinned for other"):
        files(f"--require-hashes\ntool==1.0 --hash=sha256:{server.sha256(WHEEL)}\nother")


def test_a_python_whose_wheel_is_not_pinned_counts_as_having_none(server, prepare):
    pinned = server.sha256("public/compiled/compiled-1.0-cp311-cp311-manylinux_2_17_x86_64.whl")
    _, pypi = prepare(f"compiled==1.0 --hash=sha256:{pinned}")
    (release,) = pypi.releases.of("compiled")
    assert pypi.releases.wheels(release, "3.11", {pinned})
    assert pypi.releases.wheels(release, "3.13")
    assert not pypi.releases.wheels(release, "3.13", {pinned})


@pytest.mark.parametrize("options", ["--no-binary Tool", "--no-binary :all:\n--only-binary other"])
def test_no_binary_takes_the_source(files, options):
    found = files(f"{options}\ntool==1.0\nother")
    assert (found["tool"].is_wheel, found["other"].is_wheel) == (False, True)


def with_index(url, *, explicit=True):
    text = '[project]\nname = "app"\nversion = "1"\ndependencies = ["Tool"]\n'
    text += f'[[tool.uv.index]]\nname = "ours"\nurl = "{url}"\n'
    if explicit:
        text += 'explicit = true\n[tool.uv.sources]\ntool = { index = "ours" }\n'
    return text


def test_an_explicit_index_serves_its_packages_and_no_others(server, files):
    found = files(with_index(f"{server.url}/private"), "pyproject.toml")
    assert "/private/" in found["tool"].url
    assert "/public/" in found["other"].url


def test_the_first_index_wins_over_a_newer_public_package(server, files):
    found = files(with_index(f"{server.url}/private", explicit=False), "pyproject.toml")
    assert ["/private/" in file.url for file in found.values()] == [True, True]


@pytest.mark.parametrize("place", ["{url}/private", "{root}/private"])
def test_a_local_projects_index_is_followed_too(server, files, tmp_path, place):
    (tmp_path / "lib").mkdir()
    url = place.format(url=server.url, root=server.root)
    (tmp_path / "lib/pyproject.toml").write_text(with_index(url))
    assert "/private/" in files("-e ./lib")["tool"].url


def test_conda_does_not_stand_in_for_a_source(server, files):
    with pytest.raises(PypiUnsolvable, match="its source is the index ours"):
        files(with_index(f"{server.url}/private"), "pyproject.toml", of_conda=["tool"])


def test_sizes_are_asked_for_and_remembered(server, files, monkeypatch, tmp_path):
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
    size = (server.root / WHEEL).stat().st_size
    assert files("tool==1.0")["tool"].size == size
    monkeypatch.setattr("requests.head", None)
    assert files("tool==1.0", offline=True)["tool"].size == size
    assert files(f"-i {server.root}/public\ntool==1.0")["tool"].size == size
    for note in (tmp_path / "cache").glob("users/*/sizes/*"):
        note.unlink()
    assert files("tool==1.0", offline=True)["tool"].size is None


def test_a_size_is_asked_for_with_the_indexs_credentials(server, files, monkeypatch, tmp_path):
    def head(handler):
        if handler.headers["Authorization"] == "Basic bWU6cHc=":  # me:pw
            handler.send_head().close()
        else:
            handler.send_error(405)  # uv then does without HEAD

    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(server.RequestHandlerClass.func, "do_HEAD", head)
    assert files("other")["other"].size is None
    assert files(f"-i {server.url.replace('//', '//me:pw@')}/public\nother")["other"].size
