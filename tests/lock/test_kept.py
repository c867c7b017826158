"""A new lock keeps an old one's packages, with the real solvers on local channels and indexes."""

import os
import random
import subprocess
from dataclasses import replace

import pytest

from envfix.api._events import Reporter
from envfix.api._obtain import LockOptions, obtain, request_of
from envfix.errors import Unavailable, Unfit
from envfix.host.model import Gpu, Host
from envfix.lock import formats
from envfix.lock.backends.conda import Index
from envfix.lock.backends.uv import Pypi
from envfix.lock.catalog import store
from envfix.lock.formats import Format
from envfix.lock.kept import Kept
from envfix.lock.recorded import made_for, recorded_request
from envfix.stack.model import Package
from support.channel import Channel, WheelIndex, serving, source_tree, torch_channel

LAPTOP = Host("linux-64", hostname="laptop", glibc="2.36", kernel="6.1.0", driver_state="absent")


def gpu_node(driver):
    gpus = tuple(Gpu("NVIDIA A100-SXM4-80GB", "8.0", index=index) for index in range(4))
    return replace(LAPTOP, hostname="gpu01", driver=driver, driver_state="ok", gpus=gpus)


class Site:
    """A channel, a package index and a project's folder."""

    def __init__(self, db, root, channel):
        self.db, self.root, self.channel = db, root, channel
        self.pypi, self.said = WheelIndex(root / "pypi"), []

    def python(self, version):
        self.channel.add("python", version)

    def torch(self, version, python, *depends):
        build = f"cpu_py{python.replace('.', '')}_h0_0"
        self.channel.add("pytorch", version, build, [f"python {python}.*", *depends])

    def lock(self, *specs, old=None, moving=(), pip=None, host=LAPTOP, failed=(), **options):
        """As it is read back from its file."""
        if pip is not None:
            (self.root / "requirements.txt").write_text("\n".join(pip))
            options["file"] = self.root / "requirements.txt"
        chosen, kept = LockOptions(**options), Kept(old, frozenset(moving)) if old else None
        request, reporter = request_of(specs, chosen), Reporter(self.said.append)
        locked = obtain(self.db, request, [host], self.root, chosen, reporter, failed, kept)
        return formats.parse(formats.render(locked.lock, Format.EXPLICIT), "lock")

    def again(self, lock, form=Format.EXPLICIT):
        """The text of a new lock for what this one records."""
        request, hosts = recorded_request(self.db, lock, self.root), made_for(self.db, lock)
        options, reporter = LockOptions(), Reporter(None)
        locked = obtain(self.db, request, hosts, self.root, options, reporter, kept=Kept(lock))
        return formats.render(locked.lock, form)


@pytest.fixture
def isolated(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "CONDA_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "whl").mkdir()
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", tmp_path.as_uri())
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "pypi").as_uri())
    monkeypatch.setenv("ENVFIX_TORCH_INDEX", (tmp_path / "whl").as_uri())
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))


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


def changes(old, new):
    """The new version of each package that came or moved, and None for each that went."""
    before, after = ({each.name: each for each in lock.stack.packages} for lock in (old, new))
    return {
        name: after[name].version if name in after else None
        for name in before | after
        if before.get(name) != after.get(name)
    }


def text_of(lock):
    return formats.render(lock, Format.EXPLICIT)


def test_an_older_new_package_is_taken_before_an_old_one_moves(site, monkeypatch):
    old = site.lock("tqdm")
    release_newer(site)
    site.channel.add("einops", "0.7", depends=["python"])
    site.channel.add("einops", "0.8", depends=["python >=3.12"])
    solves, solve = [], Index.solve
    monkeypatch.setattr(Index, "solve", lambda *given: solves.append(given) or solve(*given))
    assert changes(old, site.lock("tqdm", "einops", old=old)) == {"einops": "0.7"}
    assert len(solves) == 1


def test_only_what_must_move_does(site):
    old = site.lock("tqdm")
    release_newer(site)
    site.channel.add("plots", "1.0", depends=["numpy >=2"])
    site.channel.add("plots", "2.0", depends=["numpy >=2", "tqdm >=4.70", "python >=3.12"])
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
    on_gpus = gpu_site.lock(old=old, host=gpu_node("535.104.05"))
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
def test_an_unchanged_request_gives_the_same_bytes(gpu_site, host, options, form):
    gpu_site.pypi.add("tool", "1.0")
    chosen = LockOptions(file=gpu_site.root / "requirements.txt", **options)
    chosen.file.write_text("tool")
    request, reporter = request_of(["numpy"], chosen), Reporter(None)
    if chosen.driver:
        host = replace(host, hostname=None, driver=chosen.driver, driver_state="ok")
    locked = obtain(gpu_site.db, request, [host], gpu_site.root, chosen, reporter)
    text = formats.render(locked.lock, form)
    gpu_site.pypi.add("tool", "2.0")
    gpu_site.channel.add("numpy", "2.3.0", depends=["python"])
    assert gpu_site.again(formats.parse(text, "lock"), form) == text


def test_pypi_packages_stay_before_a_new_one_is_the_newest(site):
    site.pypi.add("tool", "1.0")
    site.pypi.add("numpy", "1.26.4")
    old = site.lock(pip=["tool"])
    release_newer(site)
    site.pypi.add("tool", "2.0")
    site.pypi.add("numpy", "2.2.0")
    site.pypi.add("addon", "1.0", ["tool", "numpy"])
    site.pypi.add("addon", "2.0", ["tool", "numpy>=2"])
    site.pypi.add("addon", "3.0", ["tool>=2"])
    assert changes(old, site.lock(pip=["addon", "tool"], old=old)) == {"addon": "1.0"}
    new = site.lock(pip=["addon>=2", "tool"], old=old)
    assert len(changes(old, new)) == 2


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
    gpu_site.pypi.add("torch", "2.8.0")
    assert changes(old, gpu_site.lock(old=old, host=node)) == {}
    assert changes(old, gpu_site.lock(old=old, host=node, moving=["torch"])) == {"torch": "2.8.0"}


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
    assert site.lock(pip=["large", "tool"]).meta.pypi_download_bytes == 2**31
    assert site.said[-1].text.endswith(ending)


@pytest.mark.parametrize("name", ["absent", "broken"])
def test_what_conda_lacks_may_be_on_pypi(site, name):
    site.channel.add("broken", "1.0", depends=["missing"])
    with pytest.raises(Unfit) as failure:
        site.lock(name)
    assert f"pypi:{name} takes it from PyPI" in failure.value.hint


@pytest.mark.parametrize("seed", range(12))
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
    # Its first release fits the old lock. The later ones may not.
    fitting = [f"{each.name} {each.version}" for each in old.stack.named(*asked[:2])]
    site.channel.add("new", "1", depends=fitting)
    for version in (2, 3, 4):
        release("new", version, names)

    assert site.again(old) == text_of(old)
    new = site.lock(*asked, "new", old=old)
    assert set(old.packages) < set(new.packages)
    assert site.again(new) == text_of(new)
