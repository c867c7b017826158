"""A site's own entries, and solving near an entry, on a local likeness of conda-forge."""

import json
import shutil
from dataclasses import replace

import pytest

from envfix.check.machines import TargetOptions, target_hosts
from envfix.lock import formats
from envfix.lock.catalog.entry import CatalogFile, Entry, Recipe, Verification, render
from envfix.lock.request import Request
from envfix.lock.solve.resolve import make_lock
from support.channel import serving, torch_channel
from support.cli import envfix

pytestmark = pytest.mark.slow

A100 = ["--gpus", "2", "--gpu-model", "A100", "--driver", "535", "--glibc", "2.28"]
ON_GPUS = Verification("2026-01-02", "2.28", 2, ("A100", "A100"), "535.104.05")


class Site:
    """Its one entry has an older torch and jinja2 than the solver would take."""

    def __init__(self, db, root, monkeypatch):
        self.root, self.folder, self.channel = (
            root,
            root / "catalog",
            torch_channel(root / "served"),
        )
        self.channel.add("extra", "1.0", depends=["jinja2"])
        self.channel.add("demanding", "1.0", depends=["jinja2 >=3.1.6"])
        self.channel.add("modern", "1.0", depends=["pytorch >=2.10"])
        self.env = self.channel.env | {"ENVFIX_CATALOG": self.folder}
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", self.env["CONDA_CHANNEL_ALIAS"])
        target = TargetOptions((), ("A100",), "535", "2.28")
        hosts = target_hosts(db, target, None)
        locked = make_lock(
            db, Request(("jinja2=3.1.2",), torch="2.5", gpus=2, target=target), hosts
        )
        files = tuple(
            CatalogFile(one.subdir, one.file_name, one.sha256, one.md5, one.depends)
            for one in locked.lock.packages
        )
        archs = locked.choice.candidate.build.archs
        self.entry = Entry("ours", "linux-64", Recipe(2, hosts), (ON_GPUS,), {}, 1000, files, archs)
        self.folder.mkdir()
        self.write(self.entry)

    def write(self, entry):
        (self.folder / f"{entry.name}.json").write_text(render(entry))

    def lock(self, *arguments):
        result = envfix("lock", *A100, "--torch-from", "conda-forge", *arguments, env=self.env)
        if result.code == 0:
            result.lock = formats.parse(result.out, "lock")
            result.versions = {one.name: one.version for one in result.lock.stack.packages}
        return result


@pytest.fixture
def site(db, tmp_path, monkeypatch):
    return Site(db, tmp_path, monkeypatch)


def test_its_proof_is_repeated_and_the_lock_installs(site):
    result = site.lock()
    assert result.lock.meta.verified == "2026-01-02 on 2 GPUs (A100) with driver 535.104.05"
    assert envfix("install", "-", "-p", site.root / "env", input=result.out, env=site.env).code == 0
    assert (site.root / "env/share/pytorch").read_text() == "2.5.1"


def test_of_equal_torches_the_one_tried_on_these_gpus_wins(site):
    for name, gpus in (("a", ()), ("z", ("V100",))):
        site.write(replace(site.entry, name=name, proofs=(replace(ON_GPUS, gpus=gpus),)))
    assert site.lock().lock.meta.catalog == "ours"


def test_an_entry_replaces_the_bundled_one_of_its_name(site):
    site.env["CONDA_CHANNEL_ALIAS"] = "https://mirror.example"
    assert site.lock().versions["pytorch"] == "2.10.0"
    site.write(replace(site.entry, name="cuda12.9"))
    assert site.lock().versions["pytorch"] == "2.5.1"


def test_a_kernel_too_old_for_its_packages(site):
    site.write(replace(site.entry, floors={"kernel": "5.4"}))
    host = {
        "schema": 1,
        "platform": "linux-64",
        "driver": "535",
        "glibc": "2.28",
        "kernel": "4.18.0-553",
    }
    profile = json.dumps(host | {"gpus": [{"compute_capability": "8.0"}]})
    assert "# catalog:" not in envfix("lock", "--host", "-", input=profile, env=site.env).out != ""


@pytest.mark.parametrize(
    ("arguments", "torch", "jinja2", "near"),
    [
        (["extra"], "2.5.1", "3.1.2", True),
        (["demanding"], "2.5.1", "3.1.6", True),
        (["modern"], "2.11.0", "3.1.6", False),
        (["--latest"], "2.11.0", "3.1.6", False),
        (["extra", "--latest"], "2.11.0", "3.1.6", False),
    ],
)
def test_a_solve_moves_only_what_it_must_and_claims_no_proof(site, arguments, torch, jinja2, near):
    if near:  # the bundled entry of torch 2.10 would be the nearer
        site.write(replace(site.entry, name="cuda12.9"))
    result = site.lock(*arguments)
    assert (result.versions["pytorch"], result.versions["jinja2"]) == (torch, jinja2)
    assert ("is not itself verified" in result.err) == near
    assert (result.lock.meta.catalog, result.lock.meta.verified) == (None, None)


def test_a_project_stays_near_too(site):
    site.write(replace(site.entry, name="cuda12.9"))
    (site.root / "environment.yml").write_text("dependencies: [pytorch, extra]")
    versions = site.lock("-f", site.root / "environment.yml").versions
    assert (versions["pytorch"], versions["jinja2"]) == ("2.5.1", "3.1.2")


def test_up_solves_where_the_mirror_lacks_the_catalogs_files(site, no_driver):
    shutil.rmtree(site.folder)
    with serving(site.root / "served") as server:
        env = no_driver | {
            "CONDA_CHANNEL_ALIAS": server.url,
            "ENVFIX_CACHE_DIR": site.root / "cache",
        }
        assert (
            envfix("lock", "--glibc", "2.28", "-o", "first.lock", cwd=site.root, env=env).code == 0
        )
        refused = envfix("install", "first.lock", "-p", "env", cwd=site.root, env=env)
        assert (refused.code, "--latest" in refused.err) == (3, True)
        assert (
            "Solving with what it has"
            in envfix("up", "--glibc", "2.28", cwd=site.root, env=env).err
        )
    assert (site.root / "env/share/pytorch").read_text() == "2.14.1"
    assert "# verified" not in (site.root / "env.lock").read_text()


def test_an_entry_as_an_editor_saves_it(site):
    clean = site.lock().out
    text = json.dumps(json.loads((site.folder / "ours.json").read_text()), indent=4)
    (site.folder / "ours.json").unlink()
    (site.folder / "ours.JSON").write_text(f"\ufeff\n{text}\n\n", newline="\r\n")
    assert site.lock().out == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "needs a newer envfix"),
        ({"proofs": []}, "nothing says that it was tried"),
        (
            {
                "files": [
                    {"subdir": "../x", "name": "a-1-0.conda", "sha256": "0" * 64, "md5": "0" * 32}
                ]
            },
            "plain names",
        ),
    ],
)
def test_a_bad_entry_is_named_and_latest_does_without(site, change, message):
    (site.folder / "ours.json").write_text(json.dumps(json.loads(render(site.entry)) | change))
    result = site.lock()
    assert (result.code, "ours.json" in result.err, message in result.err) == (2, True, True)
    assert site.lock("--latest").code == 0
