"""Files in each format that has been released. Add to them; never change them."""

from dataclasses import asdict
from pathlib import Path

import pytest

from envfix.advice import database
from envfix.cli import main
from envfix.host.profile import parse_profiles
from envfix.install import bytecode, link
from envfix.lock import index
from envfix.lock.catalog import store
from envfix.lock.formats import read_lock
from support.cli import envfix

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", ["explicit-1.txt", "conda-lock-1.yml"])
def test_locks(name):
    lock = read_lock(RELEASED / name)
    assert (len(lock.packages), [one.name for one in lock.pypi], lock.local) == (
        7,
        ["tool"],
        ["-e ./mine"],
    )
    assert (lock.platform, lock.header["needs-driver"]) == ("linux-64", "525.60.13")


def test_profile():
    (host,) = parse_profiles((RELEASED / "profile-1.json").read_text(), "profile")
    assert (host.driver, [gpu.compute_capability for gpu in host.gpus]) == (
        "535.104.05",
        ["8.0", "8.0"],
    )
    assert None not in asdict(host.limits).values()
    assert host.links[0].peer_access


def test_catalog_entry():
    entry = store.read(RELEASED / "catalog-entry-1.json")
    assert (str(entry.torch), str(entry.archs), len(entry.files)) == (
        "pytorch 1.6.0",
        "3.5 5.0+PTX 6.0 6.1 7.0 7.5",
        43,
    )
    assert (entry.recipe.hosts[0].driver, entry.floors, entry.proofs[0].date) == (
        "418",
        {"glibc": "2.17"},
        "2026-12-25",
    )


@pytest.mark.parametrize("name", ["explicit-1.txt", "conda-lock-1.yml"])
def test_the_commands_take_them(name):
    result = envfix("check", RELEASED / name, "--host", RELEASED / "profile-1.json", "--json")
    assert (result.code, result.json["stack"][:5]) == (0, "torch")
    assert "# catalog: " in envfix("lock", "--host", RELEASED / "profile-1.json").out


def test_functions_stay_where_they_were_released():
    assert (index.spec_name("NumPy<2"), index.allows("<2", "1.26")) == ("numpy", True)
    assert link.compile_bytecode is bytecode.compile_bytecode
    assert all(folder.is_dir() for folder in database.site_folders())
    assert "lock" in [command.callback.__name__ for command in main.app.registered_commands]
