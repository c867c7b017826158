"""The tests do not depend on the developer's own settings."""

import os
import subprocess
import sys

import pytest

from envfix.network import sites

MIRROR = "custom_channels:\n  conda-forge: http://127.0.0.1:9/mirror\n"


def test_no_mirror_is_set():
    assert "127.0.0.1" not in sites.channel_url("conda-forge")


@pytest.mark.slow
def test_a_developers_condarc_does_not_reach_the_quick_tests(tmp_path):
    (tmp_path / ".condarc").write_text(MIRROR)
    places = {"HOME": tmp_path, "CONDARC": tmp_path / ".condarc", "CONDA_ROOT": tmp_path}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", f"{__file__}::test_no_mirror_is_set"],
        env=os.environ | {name: str(path) for name, path in places.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
