"""A new lock keeps an old one's packages, with the real solvers on local channels and indexes."""

import random
import socket
import subprocess
from dataclasses import replace

import pytest

from envfix.api._events import Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.base.errors import Unavailable, Unfit
from envfix.lock import formats
from envfix.lock.backends.conda import Index
from envfix.lock.backends.uv import Pypi
from envfix.lock.catalog import store
from envfix.lock.formats import Format
from envfix.lock.obtain import SolveOptions, obtain
from envfix.network import client
from envfix.packages.stack import Package
from support.channel import Channel, serving, source_tree, torch_channel
from support.locking import LAPTOP, Site, changes, gpu_node


@pytest.fixture
def site(db, tmp_path, isolated):
    site = Site(db, tmp_path, Channel(tmp_path))
    site.python("3.11.9")
    site.torch("2.5.1", "3.11", "numpy")
    site.channel.add("numpy", "1.26.4", depends=["python"])
    site.channel.add("tqdm", "4.60.0", depends=["python"])
    return site


@pytest.fixture
def gpu_site(db, tmp_path, isolated):
    return Site(db, tmp_path, torch_channel(tmp_path))


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "whl") as empty:
        yield empty


def release_newer(site):
    site.python("3.11.12")
    site.python("3.12.8")
    for python in ("3.11", "3.12"):
        site.torch("2.6.0", python, "numpy")
    site.torch("2.5.1", "3.12", "numpy")
    site.channel.add("numpy", "2.2.0", depends=["python"])
    site.channel.add("tqdm", "4.70.0", depends=["python"])


def text_of(lock):
    return formats.render(lock, Format.EXPLICIT)


def test_a_new_package_that_fits_costs_one_solve(site, monkeypatch):
    old = site.lock("tqdm")
    release_newer(site)
    site.channel.add("einops", "0.8", depends=["python"])
    solves, solve = [], Index.solve
    monkeypatch.setattr(Index, "solve", lambda *given: solves.append(given) or solve(*given))
    assert changes(old, site.lock("tqdm", "einops", old=old)) == {"einops": "0.8"}
    assert len(solves) == 1


def test_only_what_must_move_does(site):
    old = site.lock("tqdm")
    release_newer(site)
    site.channel.add("plots", "1.0", depends=["numpy >=2"])
    site.channel.add("plots", "1.1", depends=["numpy >=2", "tqdm >=4.70", "python >=3.12"])
    assert changes(old, site.lock("tqdm", "plots", old=old)) == {"plots": "1.0", "numpy": "2.2.0"}


def test_another_python_changes_builds_but_not_versions(site):
    for python in ("3.11", "3.12"):
        site.channel.add("yaml", "6.0", f"py{python.replace('.', '')}_0", [f"python {python}.*"])
    old = site.lock("tqdm", "yaml")
    release_newer(site)
    site.channel.add("yaml", "7.0", "py312_0", ["python 3.12.*"])
    new = site.lock("tqdm", "yaml", python="3.12", old=old)
    assert changes(old, new) == {"python": "3.12.8", "pytorch": "2.5.1", "yaml": "6.0"}


def test_what_nothing_needs_goes(site):
    site.channel.add("colorama", "0.4")
    site.channel.add("bars", "1.0", depends=["colorama"])
    old = site.lock("tqdm", "bars")
    release_newer(site)
    assert changes(old, site.lock("tqdm", old=old)) == {"bars": None, "colorama": None}


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("tqdm", {"tqdm": "4.70.0"}),
        ("NumPy", {"numpy": "2.2.0"}),
        ("torch", {"pytorch": "2.6.0"}),
        ("pytorch", {"pytorch": "2.6.0"}),
        ("python", {"python": "3.12.8", "pytorch": "2.5.1"}),
    ],
)
@pytest.mark.slow
def test_an_update_moves_what_it_names(site, name, moved):
    old = site.lock("tqdm")
    release_newer(site)
    assert changes(old, site.lock("tqdm", old=old, moving=[name])) == moved


def test_an_update_moves_others_as_needed_but_not_python_or_torch(site):
    old = site.lock("tqdm")
    release_newer(site)
    site.channel.add("tqdm", "5.0", depends=["numpy >=2"])
    site.channel.add("tqdm", "6.0", depends=["python >=3.12"])
    site.channel.add("tqdm", "7.0", depends=["pytorch >=2.6"])
    new = site.lock("tqdm", old=old, moving=["tqdm"])
    assert changes(old, new) == {"tqdm": "5.0", "numpy": "2.2.0"}


def test_latest_keeps_nothing(site):
    old = site.lock("tqdm")
    release_newer(site)
    assert site.lock("tqdm", old=old, latest=True) == site.lock("tqdm", latest=True)


def test_the_closest_torch_is_taken(site):
    old = site.lock("tqdm")
    release_newer(site)
    site.torch("2.8.0", "3.11", "numpy")
    site.channel.add("trainer", "1.0", depends=["pytorch >=2.6"])
    new = site.lock("tqdm", "trainer", old=old)
    assert changes(old, new) == {"trainer": "1.0", "pytorch": "2.6.0"}


def test_a_package_that_failed_or_left_the_index_moves(site):
    old = site.lock("tqdm")
    release_newer(site)
    new = site.lock("tqdm", old=old, failed=[Package("numpy", "1.26.4")])
    assert changes(old, new) == {"numpy": "2.2.0"}
    assert site.again(new) == text_of(new)
    index = site.channel.folder / "linux-64/repodata.json"
    index.write_text(index.read_text().replace("4.60.0", "4.61.0"))
    assert changes(old, site.lock("tqdm", old=old)) == {"tqdm": "4.70.0"}


def test_a_warning_moves_nothing(site):
    site.python("3.14.0")
    for python in ("3.11", "3.14"):
        site.torch("2.10.0", python)
    old = site.lock(python="3.14")
    assert site.lock().stack.named("python")[0].version == "3.11.9"
    assert changes(old, site.lock(old=old)) == {}


def test_other_gpus_change_torch_and_little_else(gpu_site):
    old = gpu_site.lock("numpy<2", "jinja2=3.1.2", torch="2.1")
    on_gpus = gpu_site.lock(old=old, torch="<2.6", host=gpu_node("535.104.05"))
    assert changes(old, on_gpus).keys() == {"pytorch", "cuda-version", "cudnn", "nccl"}
    assert on_gpus.meta.stack.startswith("torch 2.5.1 (CUDA 12.0)")
    assert changes(on_gpus, gpu_site.lock(old=on_gpus, host=gpu_node("580.65.06"))) == {}
    older = gpu_site.lock(old=on_gpus, host=gpu_node("470.82.01"))
    assert changes(on_gpus, older).keys() == {"pytorch", "cuda-version", "cudnn", "nccl"}
    assert older.meta.stack.startswith("torch 2.5.1 (CUDA 11.8)")


@pytest.mark.parametrize("form", Format)
@pytest.mark.parametrize(
    ("host", "options"),
    [
        (LAPTOP, {}),
        (LAPTOP, {"gpus": 8}),
        (LAPTOP, {"gpus": 8, "driver": "470"}),
        (gpu_node("535.104.05"), {}),
        (gpu_node("535.104.05"), {"gpus": 0}),
        (replace(gpu_node("535.104.05"), glibc="2.17"), {"gpus": 1}),
    ],
)
@pytest.mark.slow
def test_an_unchanged_request_gives_the_same_bytes(gpu_site, host, options, form):
    gpu_site.pypi.add("tool", "1.0")
    chosen = LockOptions(file=gpu_site.root / "requirements.txt", **options)
    chosen.file.write_text("tool")
    request, reporter = request_of(["numpy"], chosen), Reporter(None)
    if chosen.driver:
        host = replace(host, hostname=None, driver=chosen.driver, driver_state="ok")
    locked = obtain(
        gpu_site.db, request, [host], gpu_site.root, SolveOptions(latest=chosen.latest), reporter
    )
    text = formats.render(locked.lock, form)
    gpu_site.pypi.add("tool", "2.0")
    gpu_site.channel.add("numpy", "2.3.0", depends=["python"])
    assert gpu_site.again(formats.parse(text, "lock"), form) == text


def test_a_dropped_pin_moves_nothing_until_an_update(site):
    for name in ("my-tool", "base", "other"):
        site.pypi.add(name, "1.0", ["base"] if name == "my-tool" else [])
        site.pypi.add(name, "2.0", ["base>=2"] if name == "my-tool" else [])
    old = site.lock(pip=["my-tool==1.0", "base==1.0", "other==1.0"])
    loose = ["base", "other", "my-tool"]
    assert changes(old, site.lock(pip=loose, old=old)) == {}
    new = site.lock(pip=loose, old=old, moving=["My_Tool"])
    assert changes(old, new) == {"my-tool": "2.0", "base": "2.0"}


def test_a_wheel_of_torch_stays_a_wheel(gpu_site):
    node = gpu_node("535.104.05")
    gpu_site.pypi.add("numpy", "1.26.4")
    gpu_site.pypi.add("torch", "2.5.0")
    old = gpu_site.lock(torch="2.5", torch_from="wheels", host=node)
    gpu_site.pypi.add("torch", "2.5.1")
    gpu_site.pypi.add("torch", "2.10.0")
    assert changes(old, gpu_site.lock(old=old, host=node)) == {}
    assert changes(old, gpu_site.lock(old=old, host=node, moving=["torch"])) == {"torch": "2.10.0"}


@pytest.mark.slow
def test_a_branch_stays_at_its_commit(site):
    repository = source_tree(site.root / "mine", "mine")

    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.check_output(command, cwd=repository, text=True).strip()

    git("init", "-q", "-b", "main")
    git("add", ".")
    git("commit", "-qm", "first")
    first, address = git("rev-parse", "HEAD"), f"mine @ git+{repository.as_uri()}"
    old = site.lock(pip=[f"{address}@main"])
    git("commit", "-qm", "second", "--allow-empty")
    git("tag", "v2")
    second = git("rev-parse", "HEAD")

    added = site.lock("tqdm", pip=[f"{address}@main"], old=old)
    assert added.pypi[0].digest == first
    assert site.again(added) == text_of(added)
    assert site.lock(pip=[f"{address}@v2"], old=old).pypi[0].digest == second
    assert site.lock(pip=[f"{address}@main"], old=old, moving=["mine"]).pypi[0].digest == second


def test_the_catalog_answers_only_if_it_moves_nothing(site, server, monkeypatch):
    """Offline, and with no index in the cache, only the catalog can answer."""
    solved = site.lock()
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
    listed = site.lock(offline=True)
    assert listed.meta.catalog
    assert site.again(listed) == text_of(listed)
    assert site.lock("numpy", old=listed, offline=True).digest == listed.digest
    assert not [event for event in site.said if event.kind == "warning"]

    assert site.lock(old=solved, offline=True).digest == listed.digest
    assert [event for event in site.said if event.kind == "warning"]
    with pytest.raises(Unavailable):
        site.lock(old=listed, moving=["numpy"], offline=True)


def test_without_a_network_an_outdated_entry_does_not_replace_a_lock(gpu_site, server, monkeypatch):
    node = gpu_node("535.104.05")
    solved = gpu_site.lock("torchvision", host=node)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
    assert gpu_site.lock("torchvision", host=node, offline=True).meta.catalog
    with pytest.raises(Unavailable):
        gpu_site.lock("torchvision", host=node, old=solved, offline=True)


def test_the_catalog_does_not_wait_long_for_a_channel_that_is_silent(gpu_site, monkeypatch):
    monkeypatch.setattr(client, "_ASKING_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert gpu_site.lock("torchvision", host=gpu_node("535.104.05")).meta.catalog
    assert "conda-forge does not answer" in gpu_site.said[0].text


def test_a_lock_from_the_catalog_is_verified_only_while_it_is_unchanged(site, monkeypatch):
    monkeypatch.setattr(store, "current", list)
    solved = site.lock()
    meta = replace(solved.meta, catalog="cpu", verified="2026-12-25 on the CPU")
    old = replace(solved, header=meta.to_header())
    assert site.lock("numpy", old=old).meta.verified == meta.verified
    new = site.lock("tqdm", old=old)
    assert (new.meta.catalog, new.meta.verified, new.meta.notes) == (None, None, ())


def test_a_relaxed_lock_is_made_again(site):
    old = site.lock("tqdm=9", relax=True)
    release_newer(site)
    assert site.again(old) == text_of(old)


@pytest.mark.parametrize(
    ("sizes", "ending"),
    [
        ({"large": 2**30, "tool": 2**30}, "2 PyPI packages, 2.0 GiB"),
        ({"large": 2**31}, "2.0 GiB without 1 PyPI package whose size is not known"),
    ],
)
def test_the_size_counts_wheels(site, monkeypatch, sizes, ending):
    site.pypi.add("large", "1.0")
    site.pypi.add("tool", "1.0")
    files = Pypi.files

    def with_sizes(*given, **named):
        return [replace(file, size=sizes.get(file.name)) for file in files(*given, **named)]

    monkeypatch.setattr(Pypi, "files", with_sizes)
    assert site.lock(pip=["large", "tool"]).meta.min_pypi_download_bytes == 2**31
    assert site.said[-1].text.endswith(ending)


@pytest.mark.parametrize("name", ["absent", "broken"])
def test_what_conda_lacks_may_be_on_pypi(site, name):
    site.channel.add("broken", "1.0", depends=["missing"])
    with pytest.raises(Unfit) as failure:
        site.lock(name)
    assert f"pypi:{name} takes it from PyPI" in failure.value.hint


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_adding_what_fits_moves_nothing(site, seed):
    dice, names = random.Random(seed), [f"lib{number}" for number in range(6)]

    def release(name, version, below):
        others = dice.sample(below, min(len(below), dice.randint(0, 2)))
        bounds = ("", f" >={dice.randint(1, version)}", f" <={version}")
        site.channel.add(name, str(version), depends=[o + dice.choice(bounds) for o in others])

    for version in (1, 2):
        for place, name in enumerate(names):
            release(name, version, names[:place])
    asked = dice.sample(names, 3)
    old = site.lock(*asked)
    release_newer(site)
    for version in (3, 4):
        for place, name in enumerate(names):
            release(name, version, names[:place])
    # Its newest release fits the old lock, though the others have later ones.
    fitting = [f"{each.name} {each.version}" for each in old.stack.named(*asked[:2])]
    site.channel.add("new", "5", depends=fitting)
    for version in (2, 3, 4):
        release("new", version, names)

    assert site.again(old) == text_of(old)
    new = site.lock(*asked, "new", old=old)
    assert set(old.packages) < set(new.packages)
    assert site.again(new) == text_of(new)
