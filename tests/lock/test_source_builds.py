"""Source packages whose requirements only their build code can tell."""

import pytest

from envfix.lock.backends.uv import Pypi
from envfix.lock.backends.uv_request import UvRequest
from envfix.network.sites import Indexes
from support.channel import WheelIndex, source_tree

NEEDS_OLD_TOOLS = "import setuptools; assert setuptools.VERSION == '57.0', setuptools.__file__"


@pytest.mark.parametrize("cache", ["plain-cache", "pytorch-cache", "torch"])
@pytest.mark.slow
def test_an_old_archive_gets_old_tools_wherever_the_cache_is(
    db, isolated, tmp_path, monkeypatch, cache
):
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / cache))
    index = WheelIndex(tmp_path / "pypi")
    for number in ("57.0", "80.0"):
        index.add("setuptools", number)
    index.add_source(
        "old", "1.0", source_tree(tmp_path / "old", "old", NEEDS_OLD_TOOLS, ["setuptools"])
    )
    pypi = Pypi(db.ecosystem, "linux-64", "2.28", Indexes(), offline=False, hashes={})
    assert pypi.resolve(UvRequest("3.11", ("old",))).versions == {"old": "1.0"}
