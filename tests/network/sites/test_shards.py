import time

import pytest
import rattler

from envfix.base.errors import Unavailable
from envfix.base.progress import Progress
from envfix.lock.backends import gateway
from envfix.lock.backends.conda import Index
from envfix.network import client


@pytest.fixture
def server(serve, monkeypatch):
    server = serve("me:SEKRET", "/t/SEKRET")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{server.private}/t/SEKRET")
    monkeypatch.setattr(client, "RETRIES", 0)  # rattler's own pauses take seconds
    return server


def flat_indexes(server):
    return {path.split("/")[-3] for path in server.paths if path.endswith("/repodata.json")}


@pytest.mark.parametrize("part", ["repodata_shards", "/shards/"])
@pytest.mark.parametrize("status", [403, 200])  # 200, with nothing in it
def test_the_flat_index_stands_in_for_shards_that_cannot_be_had(server, part, status):
    server.answer = lambda path: part in path and (status, {})
    assert Index("linux-64").records("pandas")
    server.paths.clear()
    assert Index("linux-64", offline=True).records("xarray")
    assert not server.paths


def test_other_channels_keep_their_shards(server):
    server.answer = lambda path: "/lab/" in path and "shards" in path and (403, {})
    for _ in range(2):  # the second time, the cached indexes are confirmed
        assert len(Index("linux-64", ["lab"]).records("tool", "pandas")) == 2
    assert flat_indexes(server) == {"lab"}


def test_a_solve_is_tried_again_too(server):
    server.answer = lambda path: "/shards/" in path and (403, {})
    reader = gateway.ChannelReader(["conda-forge"], "linux-64", offline=False)
    records = reader.read(
        lambda source: rattler.solve(reader.channels, ["xarray"], source, reader.subdirs)
    )
    assert len(records) == 2


@pytest.mark.parametrize("variable", ["ENVFIX_SHARDS", "CONDA_REPODATA_USE_SHARDS"])
def test_shards_can_be_turned_off(server, variable, monkeypatch):
    monkeypatch.setenv(variable, "off")
    assert Index("linux-64").records("pandas")
    assert not [path for path in server.paths if "shards" in path]


def test_offline_names_the_package_that_the_cache_lacks(server):
    assert Index("linux-64").records("pandas")
    assert Index("linux-64", offline=True).records("pandas")
    with pytest.raises(Unavailable, match=r"(?s)lacks xarray.*ENVFIX_SHARDS=off"):
        Index("linux-64", offline=True).records("xarray")


def test_it_waits_as_told_and_says_so(server):
    notices = []
    progress = Progress()
    progress.notice = notices.append
    free = time.monotonic() + 1.5
    server.answer = lambda path: time.monotonic() < free and (429, {"Retry-After": "2"})
    assert Index("linux-64", progress=progress).records("pandas")
    assert notices == [f"{server.url} limits requests: waiting 2 s."]


def test_too_long_a_wait_is_reported_at_once(server):
    server.answer = lambda path: (429, {"Retry-After": "3600"})
    with pytest.raises(Unavailable, match=r"(?s)HTTP 429.*a pause of 60 min"):
        Index("linux-64").records("pandas")


def test_waiting_ends(server, monkeypatch):
    monkeypatch.setattr(gateway, "_USUAL_WAIT", 0)
    server.answer = lambda path: (429, {"Retry-After": "soon"})
    with pytest.raises(Unavailable, match="has waited"):
        Index("linux-64").records("pandas")
