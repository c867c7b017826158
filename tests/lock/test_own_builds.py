"""`lock --from` never puts a public release in the place of the user's own build unsaid."""

import json

import pytest

from envfix.api._events import Reporter
from envfix.lock.existing.start import read_existing
from envfix.lock.request import Request
from support.channel import Channel
from support.locking import LAPTOP, Site
from support.packages import Packages, write


@pytest.mark.parametrize(
    ("version", "origin", "is_needed", "is_locked"),
    [
        ("1.16.0", {"url": "file:///gone/fork", "dir_info": {}}, False, False),
        ("1.16.0", {"url": "file:///gone/fork", "dir_info": {}}, True, True),
        ("1.16.0", {"url": "file:///gone/six.whl", "archive_info": {}}, False, True),
        ("1.16.0+lab", None, False, True),
    ],
)
def test_an_own_build_is_named(db, tmp_path, isolated, version, origin, is_needed, is_locked):
    site = Site(db, tmp_path, Channel(tmp_path))
    site.python("3.8.20")
    site.pypi.add("six", "1.16.0")
    packages = Packages(tmp_path / "env")
    (packages.prefix / "conda-meta/python-3.8.20-0.json").unlink()
    write(packages.prefix, {"pyvenv.cfg": "version = 3.8.20"})
    packages.pip("six", version=version)
    if origin:
        write(packages.site, {f"six-{version}.dist-info/direct_url.json": json.dumps(origin)})
    if is_needed:
        site.pypi.add("tool", "1.0", ["six"])
        packages.pip("tool", requires=["six"])
    reporter = Reporter(site.said.append)
    existing = read_existing(db, packages.prefix, Request(), [LAPTOP], reporter, offline=False)
    (warning,) = [event.text for event in site.said if event.kind == "warning"]
    assert ("your own six" if is_locked else "left out: six") in warning
    assert ("pypi:six" in existing.request.specs) == is_locked
