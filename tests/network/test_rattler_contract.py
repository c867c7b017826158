"""envfix reads rattler's errors as text. Each pattern is held here against the one installed.

What it says of shards is held by sites/test_shards.py, which has a sharded channel.
"""

import io

import pytest
import rattler
from rattler import package_streaming

from envfix.network import client
from envfix.network.rattler_report import RattlerReport
from support.channel import Channel, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("rattler")
    channel = Channel(root)
    for number in ("1.0", "2.0"):
        channel.add("base", number)
    channel.add("needs-new", "1.0", depends=["base >=2.0"])
    channel.add("needs-old", "1.0", depends=["base <2"])
    channel.add("needs-ghost", "1.0", depends=["ghost >=3"])
    channel.add("needs-much", "1.0", "a0", depends=["absent"])
    channel.add("needs-much", "1.0", "b1", depends=["__glibc >=9"])
    with serving(root) as server:
        yield server


def report_of(work):
    try:
        client.run(work)
    except Exception as error:  # rattler's errors have no common base
        return RattlerReport(error)
    pytest.fail("it did not fail")


@pytest.fixture
def solve(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "RETRIES", 0)

    def run(*specs, constraints=(), channel=f"{server.url}/conda-forge"):
        gateway = rattler.Gateway(cache_dir=tmp_path / "cache", client=client.client())
        platforms = ["linux-64", "noarch"]
        return report_of(
            rattler.solve([channel], specs, gateway, platforms, constraints=constraints)
        )

    yield run
    server.faults.clear()


@pytest.mark.parametrize(
    ("spec", "missing"),
    [("ghost >=3", "ghost >=3"), ("needs-ghost", "ghost >=3"), ("needs-much", "__glibc >=9")],
)
def test_what_nothing_provides(solve, spec, missing):
    found = solve(spec)
    assert (found.missing(), found.reason()) == (missing, f"nothing provides {missing}")
    assert spec.split()[0] in found.packages()


def test_a_conflict_names_first_what_others_need(solve):
    found = solve("needs-new", "needs-old")
    assert found.missing() is None
    assert found.reason().startswith("conflict over") and "base" in found.reason()
    assert (found.packages()[0], len(found.packages())) == ("base", 3)


def test_the_floor_that_a_cap_misses(solve):
    found = solve("needs-new", constraints=["base <=1.0"])
    assert (found.floors_of("base"), found.floors_of("other")) == (["2.0"], [])


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_a_server_that_refuses(solve, server, status):
    server.faults["/conda-forge/"] = status
    found = solve("base")
    assert found.http_status() == status
    assert not (found.lacks_channel() or found.is_unanswered())
    assert found.url().startswith(f"{server.url}/conda-forge/")


def test_a_channel_that_is_not_there(solve, server, tmp_path):
    for place in (server.url, tmp_path.as_uri()):
        assert solve("base", channel=f"{place}/gone").lacks_channel()


def test_a_server_that_has_stopped(solve, tmp_path):
    with serving(tmp_path) as stopped:
        pass
    found = solve("base", channel=f"{stopped.url}/conda-forge")
    assert found.is_unanswered() and found.is_of_shard_index()
    assert found.http_status() is None


@pytest.mark.parametrize("status", [404, 410])
def test_a_file_that_is_not_served(solve, server, status):
    server.faults["/file"] = status
    url = f"{server.url}/file"
    found = report_of(package_streaming.download_to_writer(client.client(), url, io.BytesIO()))
    assert found.http_status() == status
    assert str(status) in found.root_cause() and "\n" not in found.root_cause()
