"""A torch for another maker's GPUs, of which the environment's metadata says nothing."""

import pytest


@pytest.mark.network
@pytest.mark.parametrize("version", ["1.6.0+rocm3.7", "1.6.0"])
def test_the_torch_that_the_ranks_imported_is_not_judged(bench, oldest, tmp_path, version):
    (real,) = oldest.glob("lib/python3.6/site-packages/torch")
    rocm = tmp_path / "site/torch"
    rocm.mkdir(parents=True)
    for path in real.iterdir():
        if path.name not in ("version.py", "__pycache__"):
            (rocm / path.name).symlink_to(path)
    (rocm / "version.py").write_text(
        f"__version__ = {version!r}\ndebug = False\ncuda = None\nhip = '3.7.0'\n"
    )
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(oldest / "bin/python")
    variables = {"PYTHONPATH": rocm.parent, "LD_LIBRARY_PATH": oldest / "lib"}
    report = bench.run(tmp_path, "--stages=import", "--ranks=1", env=variables).json
    assert report["verdict"] == "warn", report["findings"]
    assert [skipped["reason"] for skipped in report["skipped"]] == [
        "envfix is for NVIDIA only, and this is torch 1.6.0 (ROCm)"
    ]
