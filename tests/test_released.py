"""What has been released: formats, names and options. Add to these files; never change them."""

import inspect
import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import typer

from envfix import api
from envfix.cli.app import app_for
from envfix.host.profile import parse_profiles
from envfix.knowledge import database
from envfix.lock.catalog import store
from envfix.lock.formats import read_lock
from envfix.lock.meta import LockMeta
from support.cli import envfix

RELEASED = Path(__file__).with_name("released")
API = (RELEASED / "api-1.txt").read_text().splitlines()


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
@pytest.mark.slow
def test_the_commands_take_them(name):
    result = envfix("check", RELEASED / name, "--host", RELEASED / "profile-1.json", "--json")
    assert (result.code, result.json["stack"][:5]) == (0, "torch")
    assert "# catalog: " in envfix("lock", "--host", RELEASED / "profile-1.json").out


@pytest.mark.parametrize("name", ["explicit-1.txt", "conda-lock-1.yml"])
def test_a_header_is_read_whole(name):
    lock = read_lock(RELEASED / name)
    assert (LockMeta.from_header(lock.header).to_header(), lock.meta.cpu_reason) == (
        lock.header,
        None,
    )


def test_a_stored_database_that_has_only_the_first_releases_files(tmp_path, monkeypatch):
    added_since = ("observations.toml", "causes.toml")
    paths = [path for path in database.BUNDLED.rglob("*.toml") if path.name not in added_since]
    files = {str(path.relative_to(database.BUNDLED)): path.read_text() for path in paths}
    files["database.toml"] = 'format = 1\nedition = "2099-01-01"'
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    database.update_path().parent.mkdir()
    database.update_path().write_text(json.dumps({"files": files}))
    assert api.db_list().edition == "2099-01-01"
    assert api.db_show("lock-drift").summary == "The environment differs from its lock."


@pytest.mark.parametrize("line", API)
def test_the_api_keeps_its_names_arguments_and_attributes(line):
    """A line is `function(arguments)`, with `=` after an optional one, or `Class: attributes`."""
    name, arguments, attributes = re.fullmatch(r"(\w+)(?:\((.*)\))?(?::(.*))?", line).groups()
    assert name in api.__all__
    found = getattr(api, name)
    fields = getattr(found, "__dataclass_fields__", {})
    assert set((attributes or "").split()) <= {*dir(found), *fields}
    if arguments is None:
        return
    listed = arguments.split()
    names = [each.rstrip("=") for each in listed]
    positional = names[: names.index("*")] if "*" in names else names
    signature = inspect.signature(found)
    in_order = [
        each for each in signature.parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD
    ]
    assert [each.name for each in in_order][: len(positional)] == positional
    signature.bind(**{each: None for each in names if each != "*"})
    signature.bind(**{each: None for each in listed if each.isidentifier()})


@pytest.mark.parametrize("line", (RELEASED / "options-1.txt").read_text().splitlines())
def test_a_command_has_its_options(line):
    path, _, options = line.partition(":")
    command = typer.main.get_command(app_for([]))
    for name in path.split()[1:]:
        command = command.commands[name]
    assert set(options.split()) <= {name for option in command.params for name in option.opts}
