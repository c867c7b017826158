"""What a lock records of its request and its hosts, and changes to that request."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from envfix.api._events import Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.base.errors import BadInput
from envfix.check.machines import target_hosts
from envfix.host.model import Gpu, Host
from envfix.lock import formats, reuse
from envfix.lock.formats import Format
from envfix.lock.merge import check_named
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import gpus_misfit, made_for, named_packages
from envfix.lock.request import Request
from support.channel import WheelIndex
from support.locking import recorded_request

LAPTOP = Host("linux-64", hostname="laptop", glibc="2.31", kernel="6.1.0", driver_state="absent")
ADDED_KEYS = ("project-files", "project-extras", "profiles", "relax", "named", "made-for")
A100, V100 = ("NVIDIA A100-SXM4-80GB", "8.0"), ("Tesla V100-SXM2-32GB", "7.0")


def node(driver, *models):
    gpus = tuple(Gpu(*model, index=index) for index, model in enumerate(models))
    return replace(LAPTOP, hostname="gpu01", driver=driver, driver_state="ok", gpus=gpus)


@pytest.fixture
def lock(db, likeness, tmp_path, monkeypatch):
    pypi = WheelIndex(tmp_path / "pypi")
    pypi.add("my-tool", "1.0", ["base"])
    pypi.add("base", "1.0")
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "CONDA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", likeness.env["CONDA_CHANNEL_ALIAS"])
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", pypi.folder.as_uri())
    monkeypatch.setenv("ENVFIX_TORCH_INDEX", (tmp_path / "whl").as_uri())
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))

    def make(*specs, here=LAPTOP, base=tmp_path, **options):
        chosen = LockOptions(**options)
        request = request_of(specs, chosen)
        hosts = target_hosts(db, request.target, lambda: here)
        locked = obtain(db, request, hosts, base, SolveOptions(), Reporter(None))
        return formats.parse(formats.render(locked.lock, Format.EXPLICIT), "lock")

    return make


def without_keys(lock, *keys):
    gone = {key for key in lock.header if key in keys or key.partition("-")[0] in keys}
    return replace(lock, header={key: text for key, text in lock.header.items() if key not in gone})


@pytest.mark.parametrize("missing", [(), ADDED_KEYS], ids=["new", "first-release"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gpus": 0, "python": "3.11", "torch": "2.1", "torch_from": "conda-forge"},
        {"gpus": 8},
        {"gpus": 8, "driver": "470", "glibc": "2.28"},
        {"here": node("535.104.05", A100, A100, V100)},
        {"here": node("535.104.05", ("A Card of Tomorrow", "8.6"))},
        {"gpu_model": ["H100", "8.6"], "driver": "550", "gpus": 4},
        {"host": [node("470.82.01", V100, V100), node("535.104.05", A100), LAPTOP]},
        {"host": node("535.104.05", A100), "gpus": 0},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_request_and_hosts_give_the_lock_again(db, lock, tmp_path, options, missing):
    old = without_keys(lock("numpy<2", "jinja2", **options), *missing)
    request, hosts = recorded_request(db, old, tmp_path), made_for(db, old)
    assert request.as_text() == old.meta.request
    new = obtain(
        db, request, hosts, tmp_path, SolveOptions(), Reporter(None), kept=PreviousLock(old)
    ).lock
    assert [each.url for each in new.packages] == [each.url for each in old.packages]
    assert without_keys(new, *missing).header == old.header
    assert not [word for word in ("gpu01", "laptop", "6.1.0") if word in str(new.header)]


def test_hosts_are_derived_from_the_needs_if_nothing_else_tells(db, lock):
    old = without_keys(lock(here=node("535.104.05", A100)), "target", *ADDED_KEYS)
    (host,) = made_for(db, old)
    assert (host.driver, host.glibc) == (old.meta.needs_driver, old.meta.needs_glibc)
    assert "8.0" in [gpu.compute_capability for gpu in host.gpus]


def test_a_project_moves_with_its_lock(db, lock, tmp_path):
    folder = tmp_path / "my project"
    (folder / "locks").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(
        '[project]\nname = "x"\ndependencies = ["torch"]\n'
        '[project.optional-dependencies]\ndev = ["My_Tool"]\n'
    )
    file = folder / "pyproject.toml"
    old = lock("numpy", file=file, extra="dev", relax=True, base=folder / "locks")
    assert str(tmp_path) not in str(old.header)
    assert named_packages(old) == {"numpy", "pytorch", "my-tool"}
    assert named_packages(without_keys(old, *ADDED_KEYS)) == {"numpy"}

    moved = shutil.move(folder, tmp_path / "elsewhere")
    request = recorded_request(db, old, moved / "locks")
    assert (request.as_text(), request.extras, request.relax) == (old.meta.request, ("dev",), True)
    with pytest.raises(BadInput, match=r"my_tool comes from the project's file \(.*pyproject"):
        check_named(request, ["my_tool"], "")
    with pytest.raises(BadInput, match=r"(?s)which is gone.*with -f"):
        recorded_request(db, old, folder / "locks")


def test_an_old_lock_learns_its_files_from_up(db, lock, tmp_path):
    file, path = tmp_path / "requirements.txt", tmp_path / "env.lock"
    file.write_text("my-tool")
    old = without_keys(lock(file=file), *ADDED_KEYS)
    with pytest.raises(BadInput, match="with -f"):
        recorded_request(db, old, tmp_path)
    path.write_text(formats.render(old, Format.EXPLICIT))
    request = request_of([], LockOptions(file=file))
    reused = reuse.reusable(db, path, request, [LAPTOP], latest=False)
    assert recorded_request(db, reused, tmp_path).as_text() == old.meta.request


def test_a_damaged_header_is_bad_input(db, lock, tmp_path):
    old = lock()
    anywhere = ["{", "7", "[7]", "[[]]", "[" * 100_000]
    hosts = [
        "[]",
        "[{}]",
        '[{"platform": 7}]',
        '[{"platform": "linux-64", "driver": "new"}]',
        '[{"platform": "linux-64", "gpus": [7]}]',
        '[{"platform": "linux-64", "gpus": [["x", 8.0, 1]]}]',
        '[{"platform": "linux-64", "gpus": [["x", "8.0", 99999999999]]}]',
    ]
    damage = {
        "request": [
            '{"specs": "tqdm"}',
            '{"specs": [""]}',
            '{"gpus": "2"}',
            '{"gpus": true}',
            '{"python": 3.1}',
            '{"driver": "x"}',
            '{"torch_from": []}',
            '{"profiles": ["x"]}',
        ],
        "project-files": ['["a\\u0000b"]', '["."]'],
        "project-extras": [],
        "profiles": hosts,
        "made-for": hosts,
    }
    for key, texts in damage.items():
        for text in anywhere + texts:
            damaged = replace(old, header=old.header | {key: text})
            with pytest.raises(BadInput):
                recorded_request(db, damaged, tmp_path)
                made_for(db, damaged)
            assert named_packages(damaged) == set()
    with pytest.raises(BadInput, match="records no request"):
        recorded_request(db, replace(old, header={}), tmp_path)


def test_which_locks_suit_the_gpus_here(db, lock):
    here = node("535.104.05", A100)
    for_gpus = lock(here=here)
    assert gpus_misfit(db, for_gpus, None, here) is None
    assert gpus_misfit(db, for_gpus, None, LAPTOP) is None
    assert "needs driver 525" in gpus_misfit(db, for_gpus, None, node("470.82.01", A100))
    kepler = node("470.82.01", ("Tesla K40m", "3.5"))
    assert "no kernels" in gpus_misfit(db, lock(here=node("470.82.01", A100)), None, kepler)
    assert gpus_misfit(db, lock(gpus=0), Request(gpus=0), here) is None
    assert "for the CPU" in gpus_misfit(db, lock(), Request(), here)


def test_reading_a_record_does_without_the_solver():
    code = "import sys, envfix.lock.recorded, envfix.lock.previous\n"
    code += "assert 'rattler' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
