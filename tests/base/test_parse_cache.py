import json
import os

import pytest

from envfix.base.parse_cache import cached
from support.cli import envfix


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path))
    assert cached("sum", (1, 2), lambda: "first") == "first"
    (path,) = tmp_path.glob("memo/*")
    return path


def test_a_value_is_kept_until_its_inputs_change(kept):
    assert cached("sum", (1, 2), lambda: "second") == "first"
    assert cached("sum", (1, 3), lambda: "third") == "third"
    assert list(kept.parent.iterdir()) == [kept]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-3]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"first", b"fixst")),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_file_or_one_that_others_may_write_is_not_used(kept, spoil):
    spoil(kept)
    assert cached("sum", (1, 2), lambda: "second") == "second"


def test_the_file_holds_json_below_its_checksum(kept):
    value = {"a": [1, 2.5, None, True]}
    assert cached("sum", (3,), lambda: value) == value
    _checksum, text = kept.read_text().splitlines()
    assert json.loads(text) == cached("sum", (3,), lambda: "again") == value


@pytest.mark.parametrize("value", [{1, 2}, (1, 2), {1: "a number as a key"}, [object()]])
def test_what_is_not_plain_data_is_returned_but_not_kept(kept, value):
    assert cached("odd", (), lambda: value) is value
    assert list(kept.parent.iterdir()) == [kept]
    assert cached("odd", (), lambda: "again") == "again"


def test_commands_work_without_a_cache():
    assert (
        envfix("lock", "--gpus", "0", "--glibc", "2.28", env={"ENVFIX_CACHE_DIR": os.devnull}).code
        == 0
    )
