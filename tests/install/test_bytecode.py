import os
import py_compile
import subprocess
import sys
from pathlib import Path

import pytest

from envfix.install.bytecode import compile_bytecode


@pytest.fixture
def library(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    folder = tmp_path / f"lib/python3.{sys.version_info.minor}"
    folder.mkdir(parents=True)
    return folder


@pytest.mark.parametrize(("text", "later"), [("print(1)", 0), ("print(1)", 1), ("print(2)", 1)])
def test_shipped_bytecode_is_kept_only_if_it_is_up_to_date(tmp_path, library, text, later):
    source = library / "shipped.py"
    source.write_text("print(1)")
    os.utime(source, (1e9, 1e9))
    cached = tmp_path / "in the cache"
    os.link(
        py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP),
        cached,
    )
    before = cached.read_bytes()
    source.write_text(text)
    os.utime(source, (1e9, 1e9 + later))
    compile_bytecode(tmp_path)
    done = subprocess.run(
        [sys.executable, "-Bv", "-c", "import shipped"], cwd=library, capture_output=True, text=True
    )
    assert f"print({done.stdout.strip()})" == text
    assert f"matches {source}" in done.stderr
    assert cached.read_bytes() == before
    (compiled,) = library.glob("__pycache__/*")
    assert compiled.samefile(cached) == (later == 0)


def test_test_suites_are_left_out_and_a_file_that_does_not_compile_stops_nothing(tmp_path, library):
    for name, text in (
        ("a/tests/test_a.py", ""),
        ("a/testing/b.py", ""),
        ("a/c.py", ""),
        ("a/old.py", "print 1"),
    ):
        (library / name).parent.mkdir(parents=True, exist_ok=True)
        (library / name).write_text(text)
    compile_bytecode(tmp_path)
    assert {Path(path.stem).stem for path in library.rglob("*.pyc")} == {"b", "c"}
