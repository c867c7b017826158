"""Solving as of a date, and moving pins, with the real solvers on a local channel and index."""

import os
import subprocess
from dataclasses import replace
from datetime import date

import pytest

from envfix import api
from envfix.api._lock_options import LockOptions, request_of
from envfix.base.errors import BadInput, Unavailable, Unfit
from envfix.host.model import Host
from envfix.lock import formats
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.resolve import make_lock
from envfix.packages.demand import Demand
from support.channel import Channel, WheelIndex, serving, source_tree

pytestmark = pytest.mark.slow

YEARS = range(2019, 2026)
H100 = {"gpus": 1, "gpu_model": "H100", "driver": "575"}


def wheel_for(minor):
    return f"cp3{minor}-cp3{minor}{'m' * (minor < 8)}-manylinux_2_17_x86_64"


def publish_conda(channel):
    for python in ("3.7.12", "3.8.20", "3.11.9"):
        channel.add("python", python)
    for year in YEARS:
        channel.add("plots", f"{year}.0", depends=["python", "clib"], built=f"{year}-01-01")
        channel.add("clib", f"{year}.0", built=f"{year}-01-01")
    channel.add("late", "1.0", depends=["python", "plots >=2023"], built="2023-02-01")
    channel.add("tqdm", "4.70.0", depends=["python"], built="2025-01-01")
    channel.add("einops", "0.3.2", depends=["python"], built="2021-01-01")


def publish_pypi(index, root):
    for year in YEARS:
        day = f"{year}-01-01"
        index.add("base", f"{year}.0", uploaded=day)
        index.add("other", f"{year}.0", uploaded=day)
        index.add("plots", f"{year}.0", uploaded=day)
        index.add("model", f"{year}.0", ["base"], uploaded=day)
        index.add("picky", f"{year}.0", [f"base>={year}"], uploaded=day)
    for version, day, minors in [
        ("1.17.2", "2019-09-01", [7]),
        ("1.21.0", "2021-06-01", [7, 8]),
        ("1.24.0", "2022-12-01", [8, 11]),
    ]:
        for minor in minors:
            index.add("numpy", version, tag=wheel_for(minor), uploaded=day)
    for version, minor in (("1.0", 7), ("1.1", 7), ("1.2", 8), ("1.3", 8)):
        index.add("fast", version, tag=wheel_for(minor), uploaded="2020-01-01")
    index.add_source("fast", "1.0", source_tree(root / "fast", "fast"), True, "2020-01-01")
    for version, day, minors, requires in [
        ("1.7.1", "2020-12-10", [7, 8], []),
        ("2.1.2", "2023-12-14", [8, 11], ["base>=2022"]),
        ("2.4.1", "2024-09-04", [8, 11], []),
        ("2.5.1", "2024-10-29", [11], []),
    ]:
        for minor in minors:
            index.add("torch", version, requires, tag=wheel_for(minor), uploaded=day)
    index.add("draws", "1.0", ["plots"], uploaded="2020-01-01")
    index.add("vllm", "0.1", ["torch"], uploaded="2023-06-01")
    index.add("vllm", "0.6", ["torch==2.4.1"], uploaded="2024-10-01")
    index.add("retreats", "1.0", uploaded="2019-01-01")
    index.add("retreats", "2.0", ["reborn"], uploaded="2021-01-01")
    index.add("reborn", "0.1", uploaded="2025-01-01")
    for version in ("4.50.0", "4.70.0"):
        index.add("tqdm", version, uploaded="2020-10-01")
    for name in ("opencv-python", "opencv-python-headless"):
        index.add(name, "4.5.1.48", uploaded="2021-01-01")
    index.add("augments", "1.0", ["opencv-python-headless"], uploaded="2021-01-01")
    for version in ("57.0", "68.0"):
        index.add("setuptools", version, uploaded="2021-01-01")
    index.add("torch", "1.0.0", uploaded="2019-01-01")
    for name, first_line, requires in [
        ("asks-for-torch", "import importlib.util as u; assert not u.find_spec('torch')", "torch"),
        ("imports-torch", "import torch", "torch"),
        ("ancient", "import setuptools; assert setuptools.VERSION < '58'", "setuptools"),
    ]:
        tree = source_tree(root / name, name.replace("-", "_"), first_line, [requires])
        index.add_source(name, "1.0", tree, uploaded="2020-01-01")
    index.add("pip", "24.0", uploaded="2024-01-01")
    for name, first_line in [
        ("imports-pip", "import os, pip; assert os.environ['PIP_DRY_RUN']"),
        ("ancient-then-pip", "import setuptools; assert setuptools.VERSION < '58'; import pip"),
        ("pip-then-ancient", "import pip, setuptools; assert setuptools.VERSION < '58'"),
    ]:
        tree = source_tree(root / name, name.replace("-", "_"), first_line, ["setuptools"])
        index.add_source(name, "1.0", tree, uploaded="2020-01-01")
    broken = source_tree(root / "broken", "broken", "raise SystemExit('needs a licence')")
    index.add_source("broken", "1.0", broken, uploaded="2020-01-01")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("dates")
    publish_conda(Channel(root))
    publish_pypi(WheelIndex(root / "pypi"), root)
    undated = WheelIndex(root / "undated")
    for name, version in (
        ("torch", "2.5.1"),
        ("numpy", "1.26.4"),
        ("model", "7.0"),
        ("base", "9000"),
    ):
        undated.add(name, version, ["base"] * (name == "model"))
    return root


@pytest.fixture
def lock(served, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "CONDA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", served.as_uri())
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (served / "pypi").as_uri())
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(served / "cache"))
    monkeypatch.chdir(tmp_path)

    def run(text, *specs, name="requirements.txt", committed=None, **options):
        (tmp_path / name).write_text(text)
        if committed:
            commit(tmp_path, committed)
        events = []
        options = {"gpus": 0, "glibc": "2.28"} | options
        result = api.lock(*specs, file=name, progress=events.append, **options)
        versions = {package.name: package.version for package in result.packages}
        said = "\n".join(event.text for event in events)
        return versions, said, result

    return run


def commit(folder, day):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    env = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *command], check=True, capture_output=True, env=env)


def test_the_pins_give_the_date(lock):
    versions, said, result = lock("model==2021.0\nother\n")
    assert (versions["base"], versions["other"], versions["torch"]) == ("2021.0", "2021.0", "1.7.1")
    assert "as of 2021-04-01, three months after model==2021.0 came out" in said
    assert formats.parse(result.text, "lock").meta.as_of == "2021-04-01"


def test_the_last_commit_gives_the_date_unless_a_pin_is_later(lock):
    versions, said, _ = lock("model==2019.0\n", committed="2021-07-01")
    assert (versions["base"], "last commit of requirements.txt" in said) == ("2021.0", True)
    assert lock("model>=2024\n")[0]["base"] == "2024.0"


@pytest.mark.parametrize(
    ("text", "options", "base"),
    [
        ("model>=2019\n", {}, "2025.0"),
        ("model==2021.0\n", {"as_of": "today"}, "2025.0"),
        ("model==2021.0\n", {"latest": True}, "2025.0"),
        ("model==2021.0\n", {"as_of": date(2024, 12, 1)}, "2024.0"),
    ],
)
def test_what_gets_another_date(lock, text, options, base):
    assert lock(text, **options)[0]["base"] == base


@pytest.mark.parametrize(
    "text", ["yesterday", "2021-13-01", "20210101", "1999-01-01", "2999-01-01", ""]
)
def test_what_is_no_date_is_refused(lock, text):
    with pytest.raises(BadInput):
        lock("model\n", as_of=text)


def test_a_newer_gpu_moves_torch_and_python_by_the_least_and_only_what_must_follow(lock):
    text = "dependencies: [python=3.7, pytorch=1.7.1, {pip: [fast==1.0, model==2020.0, other]}]"
    versions, said, _ = lock(text, name="environment.yml", relax=True, **H100)
    assert [versions[name] for name in ("torch", "python", "fast", "base", "other", "model")] == [
        *("2.1.2", "3.8.20", "1.2"),
        *("2022.0", "2021.0", "2020.0"),
    ]
    assert "Relaxed: fast==1.0 becomes 1.2" in said


def test_a_pin_in_conflict_moves_to_the_nearest_version_that_works(lock):
    text = "base==2019.0\npicky==2022.0\nother==2025.0\n"
    versions, said, _ = lock(text, relax=True)
    assert (versions["base"], versions["picky"]) == ("2022.0", "2022.0")
    assert said.index("Conflict: ") < said.index("base==2019.0 conflicts")
    assert "base==2021.0 fails" in said


@pytest.mark.parametrize(
    ("text", "message", "moved"),
    [
        ("base==2021.0\nbase==2022.0", r"line 1\) contradicts base==2022.0", "2022.0"),
        ("base==2021.5", r"no release for linux-64 matches base==2021.5 \(.*line 1", "2022.0"),
    ],
)
def test_a_faulty_line_is_not_laid_to_torch(lock, text, message, moved):
    with pytest.raises(Unfit, match=message):
        lock(text)
    assert lock(text, relax=True)[0]["base"] == moved


def test_a_constraint_moves_too(lock, tmp_path):
    (tmp_path / "c.txt").write_text("base==2019.0")
    assert lock("picky==2021.0\n-c c.txt", relax=True)[0]["base"] == "2021.0"


@pytest.mark.parametrize(
    ("line", "why"), [("broken==1.0", "needs a licence"), ("absent", "was not found")]
)
def test_the_line_that_blocks_is_named(lock, line, why):
    with pytest.raises(Unfit, match=rf"{line} \(requirements.txt, line 2\) blocks") as raised:
        lock(f"model==2021.0\n{line}\n", relax=True)
    assert why in raised.value.details[0]


def test_an_address_that_blocks_is_named_and_not_the_pin_that_could_move(lock):
    line = "git+git://localhost/tool.git"  # uv refuses the scheme unseen
    text = f"dependencies:\n- late\n- plots=2021.0\n- pip:\n  - {line}"
    with pytest.raises(Unfit, match=r"tool.git \(env.yml, line 5\) blocks") as raised:
        lock(text, name="env.yml", relax=True)
    assert "Unsupported Git URL scheme" in raised.value.details[0]


def test_a_conflict_that_moves_got_past_is_not_blamed(lock, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["absent"]'
    )
    text = "dependencies: [late, plots=2021.0, {pip: [-e ./mine]}]"
    with pytest.raises(Unfit, match="even with the pins moved") as raised:
        lock(text, name="env.yml", relax=True)
    assert "absent" in raised.value.details[0]


@pytest.mark.parametrize("name", ["imports-pip", "ancient-then-pip", "pip-then-ancient"])
def test_a_build_that_imports_pip_gets_it(lock, name):
    versions = lock(f"{name}==1.0")[0]
    assert versions[name] == "1.0" and "pip" not in versions


@pytest.mark.parametrize(
    ("python", "torch", "relax", "torch_after"),
    [
        ("python>=3.8", "2.4.1", False, "2.4.1"),
        ("python=3.11", "2.4.1", True, "2.4.1"),
        ("python>=3.8", "2.5.1", False, "2.4.1"),  # which has no wheel for 3.8
    ],
)
def test_a_repair_moves_python_and_keeps_the_rest(
    db, lock, tmp_path, python, torch, relax, torch_after
):
    text = f"dependencies: [{python}, {{pip: [torch<={torch}, other]}}]"
    before = lock(text, name="env.yml", relax=relax, as_of="2025-06-01", output="env.lock")[0]
    assert (before["python"], before["torch"]) == ("3.11.9", torch)
    request = request_of([], LockOptions(file=tmp_path / "env.yml", gpus=0, relax=relax))
    request = replace(request, repairs=(Demand("limit", "python", "<3.10", requirement="other"),))
    for _ in range(2):  # when it is tried, and when a later lock carries it
        kept = PreviousLock(formats.read_lock(tmp_path / "env.lock"))
        solved = make_lock(db, request, [Host("linux-64", glibc="2.28")], kept=kept).lock
        (tmp_path / "env.lock").write_text(formats.render(solved, "explicit"))
        after = {package.name: package.version for package in solved.stack.packages}
        assert after == before | {"python": "3.8.20", "torch": torch_after}


def test_condas_python_packages_are_dated_and_its_libraries_are_not(lock):
    versions = lock("dependencies: [plots]", name="env.yml", as_of="2021-06-01")[0]
    assert (versions["plots"], versions["clib"]) == ("2021.0", "2025.0")
    versions = lock("dependencies: [plots, late]", name="env.yml", as_of="2021-06-01")[0]
    assert versions["plots"] == "2023.0"


def test_what_conda_lacks_comes_from_pypi_only_if_it_is_the_same_project(lock):
    versions, said, _ = lock("dependencies: [tqdm=4.50.0, einops=0.3.0]", name="e.yml", relax=True)
    assert (versions["tqdm"], versions["einops"]) == ("4.50.0", "0.3.2")
    assert "tqdm=4.50.0 becomes 4.50.0 from PyPI" in said
    with pytest.raises(Unfit, match="model"):
        lock("dependencies: [model]", name="e.yml", relax=True)


def test_a_channel_that_is_gone_is_left_out_only_with_relax_and_only_if_a_file_names_it(lock):
    text = "channels: [closed-down, conda-forge]\ndependencies: [tqdm]"
    versions, said, _ = lock(text, name="e.yml", relax=True)
    assert "tqdm" in versions and "the channel closed-down is not there" in said
    for options in ({}, {"relax": True, "channel": "closed-down"}):
        with pytest.raises(Unavailable, match="cannot read the index"):
            lock(text, name="e.yml", **options)


def test_a_package_that_is_tied_to_a_torch_decides_it(lock):
    versions = lock("vllm\n", as_of="2024-12-01")[0]
    assert (versions["vllm"], versions["torch"]) == ("0.6", "2.4.1")


def test_the_date_does_not_push_a_requirement_back(lock):
    assert lock("retreats\n", as_of="2021-06-01")[0]["retreats"] == "2.0"


@pytest.mark.parametrize("name", ["asks-for-torch", "imports-torch", "ancient"])
def test_a_source_archive_is_read_without_torch_or_else_with_what_it_needs(lock, name):
    assert lock(f"{name}==1.0\n", as_of="2022-01-01")[0][name] == "1.0"


def test_a_version_that_only_conda_has_for_this_python_is_admitted(lock):
    text = "dependencies: [late, {pip: [draws]}]"
    assert lock(text, name="e.yml", as_of="2021-06-01")[0]["plots"] == "2023.0"


def test_one_opencv_is_locked(lock):
    versions = lock("augments==1.0\nopencv-python\n")[0]
    assert [name for name in versions if "opencv" in name] == ["opencv-python"]


def test_an_index_without_upload_times_still_solves(lock, served, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", (served / "undated").as_uri())
    for options in ({}, {"as_of": "2021-01-01"}):
        versions, said, _ = lock("model==7.0\n", **options)
        assert (versions["base"], "No upload times" in said) == ("9000", True)


def test_a_date_does_not_swap_a_private_package_for_its_public_namesake(lock, served):
    private = (served / "undated").as_uri()
    assert lock(f"--extra-index-url {private}\nmodel==2021.0\n")[0]["base"] == "9000"


def test_a_later_lock_keeps_the_date_and_the_moves(lock):
    text = "base==2019.0\npicky==2021.0\n"
    first = lock(text, relax=True, output="env.lock")[0]
    versions, said, _ = lock(text, "pypi:other", relax=True, output="env.lock")
    assert versions == first | {"other": "2021.0"}
    assert "Conflict" not in said
    assert (
        lock(text, "pypi:other", relax=True, output="env.lock", as_of="today")[0]["other"]
        == "2025.0"
    )


def test_a_past_date_is_solved_again_without_the_network(lock, served, monkeypatch):
    with serving(served) as server:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/pypi")
        first = lock("model==2021.0\n")[0]
        server.requests.clear()
        assert (lock("model==2021.0\n")[0], server.requests) == (first, [])
        lock("model\n")
        assert any("repodata" in path for path in server.requests)


def test_a_companion_of_several_torches_is_from_its_torchs_time(lock, tmp_path, monkeypatch):
    index = WheelIndex(tmp_path / "pypi")
    index.add("numpy", "2.0", uploaded="2025-01-01")
    for version, day in (("2.11.0", "2026-03-23"), ("2.12.0", "2026-05-13")):
        index.add("torch", version, uploaded=day)
    for version, day in (("2.11.0", "2026-03-23"), ("2.11.1", "2026-10-28")):
        index.add("torchaudio", version, uploaded=day)
    monkeypatch.setenv("PIP_INDEX_URL", index.folder.as_uri())
    for torch, pin, expected in (
        ("2.11.0", "", "2.11.0"),
        ("2.12.0", "", "2.11.1"),
        ("2.11.0", ">2.11.0", "2.11.1"),
    ):
        versions = lock(f"torch=={torch}\ntorchaudio{pin}", as_of="today")[0]
        assert versions["torchaudio"] == expected


def test_a_lock_is_kept_beside_an_undated_copy_of_its_many_packages(lock, tmp_path, monkeypatch):
    index, copy = WheelIndex(tmp_path / "pypi"), WheelIndex(tmp_path / "copy")
    names = [f"part{number}" for number in range(70)]
    for name in ("numpy", "other", *names):
        index.add(name, "1.0", uploaded="2020-01-01")
        copy.add(name, "1.0")
    needs = [f"{name}==1.0; sys_platform == 'linux'" for name in names]
    index.add("torch", "2.4.1", needs, uploaded="2024-09-04")
    monkeypatch.setenv("PIP_INDEX_URL", index.folder.as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", copy.folder.as_uri())
    before = lock("torch==2.4.1", output="env.lock")[0]
    assert lock("torch==2.4.1\nother", output="env.lock")[0] == before | {"other": "1.0"}


def test_a_pin_for_another_python_is_not_reported_as_moved(lock):
    pip = [
        "base==2019.0; python_version < '3.8'",
        "base==2020.0; python_version >= '3.8'",
        "picky==2022.0",
    ]
    said = lock(f"dependencies: [python=3.11, {{pip: {pip}}}]", name="env.yml", relax=True)[1]
    assert "Relaxed: base==2020.0" in said and "Relaxed: base==2019.0" not in said


def test_a_companions_pin_without_one_of_torch_is_relaxed_to_the_end(lock):
    with pytest.raises(Unfit):  # the index has no torchvision
        lock("torchvision>=0.4.2\nabsent", relax=True)
