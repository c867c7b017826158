import pytest

from envfix.base.errors import BadInput
from envfix.lock import formats

FILE = "linux-64/a-1-0.conda"


@pytest.mark.parametrize("start", ["~", "$HOME", "${HOME}", "file://$HOME"])
def test_paths_are_expanded_as_conda_does(monkeypatch, start):
    monkeypatch.setenv("HOME", "/home/me")
    lock = formats.parse(f"@EXPLICIT\n{start}/{FILE}#{'0' * 64}", "lock")
    assert lock.packages[0].url == f"file:///home/me/{FILE}"


def test_a_variable_that_is_not_set_is_named():
    with pytest.raises(BadInput, match="line 2: the variable NO_SUCH_MIRROR is not set"):
        formats.parse(f"@EXPLICIT\n$NO_SUCH_MIRROR/{FILE}#{'0' * 64}", "lock")
