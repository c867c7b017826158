"""envfix reads uv's errors as text. Each pattern is held here against the uv that is installed."""

import os
import sys

import pytest

from envfix.base.errors import Unavailable
from envfix.network import uv
from envfix.network.sites import Indexes
from support.channel import WheelIndex, serving, source_tree


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("uv")
    index = WheelIndex(root / "pypi")
    index.add("tool", "1.0")
    index.add("tool", "2.0")
    index.add("needs-old-tool", "1.0", ["tool<2"])
    index.add("needs-old-torch", "1.0", ["torch<2"])
    index.add("needs-old-tool", "0.9", ["tool<2"])
    index.add("dated", "1.0", uploaded="2020-01-01")
    index.add("dated", "2.0", uploaded="2022-01-01")
    index.add("windows-only", "1.0", tag="py3-none-win_amd64")
    index.add_source("fused", "1.0", source_tree(root / "fused", "fused", "import torch"))
    index.add_source(
        "broken", "1.0", source_tree(root / "broken", "broken", "raise SystemExit('no way')")
    )
    with serving(root) as server:
        yield server


@pytest.fixture
def resolve(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")

    def run(text, *options, offline=False):
        arguments = ["compile", "-", "--python", sys.executable, *options]
        return uv.run(arguments, Indexes(f"{server.url}/pypi"), offline=offline, stdin=text)

    yield run
    server.faults.clear()


def refusal(resolve, text, *options):
    with pytest.raises(uv.UvError) as raised:
        resolve(text, *options)
    return raised.value


def test_a_conflict(resolve):
    found = refusal(resolve, "needs-old-tool\ntool==2.0")
    assert "needs-old-tool" in found.reason()
    assert "tool<2" in found.reason()
    assert not {"Because", "conclude"} & set(found.reason().split())
    assert (found.failed_build(), found.mentions_torch()) == (None, False)
    assert refusal(resolve, "needs-old-torch").mentions_torch()


def test_a_build_that_imports_torch_and_one_that_fails_otherwise(resolve):
    fused, broken = refusal(resolve, "fused"), refusal(resolve, "broken")
    assert (fused.failed_build(), fused.lacks_module("torch")) == ("fused", True)
    assert (broken.failed_build(), broken.lacks_module("torch")) == ("broken", False)
    assert (broken.failed_version(), broken.build_error()) == ("1.0", "no way")


def test_a_path_is_no_mention_of_torch(resolve, tmp_path):
    folder = source_tree(tmp_path / "torch" / "my-pytorch", "mine", "open(__file__ + '.gone')")
    found = refusal(resolve, f"mine @ {folder.as_uri()}")
    assert (found.failed_build(), found.mentions_torch()) == ("mine", False)
    assert refusal(resolve, "fused").mentions_torch()


def test_a_limit_on_the_tools_of_a_build(resolve, tmp_path):
    folder = source_tree(tmp_path / "mine", "mine", requires=["tool>=2"])
    found = refusal(resolve, f"mine @ {folder.as_uri()}", *uv.build_limits(tmp_path, ["tool<2"]))
    assert (found.is_held_by("tool<2"), found.is_held_by("torch<0")) == (True, False)
    start, end = refusal(resolve, "broken").details()
    assert "broken==1.0" in start and end.endswith("no way")


def test_a_version_without_a_wheel_for_the_platform(resolve):
    found = refusal(resolve, "windows-only==1.0", "--python-platform", "linux")
    assert (found.lacks_wheel("windows-only", "1.0"), found.lacks_wheel("tool", "1.0")) == (
        True,
        False,
    )


def test_the_package_that_has_only_a_source_archive(resolve):
    found = refusal(resolve, "tool==1.0\nfused==1.0", "--only-binary", "fused")
    assert found.lacks_any_wheel() == found.short_of_versions() == found.packages() == ["fused"]


def test_what_others_need_is_named_first(resolve):
    found = refusal(resolve, "needs-old-tool==1.0\ntool==2.0")
    assert found.packages() == ["tool", "needs-old-tool"]
    assert set(found.demands_on("tool")) == {"<2", "==2.0"}
    assert "tool" not in found.short_of_versions()


def test_a_version_that_the_date_hides(resolve):
    found = refusal(resolve, "dated[fast]>=2; os_name == 'posix'", "--exclude-newer", "2021-01-01")
    assert (found.short_of_versions(), found.demands_on("dated")) == (["dated"], [">=2"])


def test_pages_are_kept_where_the_server_does_not_say_so(resolve, server, tmp_path):
    variables = uv.caching(f"{server.url}/pypi", tmp_path, page_seconds=600)
    arguments = ["compile", "-", "--python", sys.executable]
    for _ in range(2):
        server.requests.clear()
        indexes = Indexes(f"{server.url}/pypi")
        output = uv.run(arguments, indexes, offline=False, stdin="tool", more_variables=variables)
    assert ("tool==2.0" in output, server.requests) == (True, [])


def test_it_says_where_it_looks(resolve, server):
    found = uv.places(Indexes(f"{server.url}/pypi", extra=(f"{server.url}/more",)))
    assert (found.default, found.extra) == (f"{server.url}/pypi", (f"{server.url}/more",))


@pytest.mark.parametrize("fault", [401, 500, "cut"])
def test_an_index_that_fails_is_no_refusal(resolve, server, fault):
    server.faults["/pypi/"] = fault
    with pytest.raises(Unavailable):
        resolve("tool")


def test_nor_is_a_cold_cache_or_a_missing_repository(resolve, tmp_path):
    with pytest.raises(Unavailable, match="without --offline"):
        resolve("tool", offline=True)
    with pytest.raises(Unavailable):
        resolve(f"tool @ git+{(tmp_path / 'nothing').as_uri()}")
