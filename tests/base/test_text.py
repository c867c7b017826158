import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.text import one_line, redact


@pytest.mark.parametrize(
    "address",
    [
        "https://user:secret@mirror.example/c/x.conda",
        "https://user:se@cret@mirror.example/c/x.conda",
        "https://mirror.example/t/tk-secret/c/x.conda",
        "https://mirror.example/c/x.conda?token=secret",
    ],
)
def test_credentials_are_removed(address):
    assert (
        redact(f"cannot get {address} today") == "cannot get https://mirror.example/c/x.conda today"
    )


def test_a_local_path_is_not_taken_for_a_token():
    assert redact("file:///home/t/me/channel/x.conda") == "file:///home/t/me/channel/x.conda"


@given(st.text())
def test_any_text_becomes_one_harmless_line(text):
    assert not {unicodedata.category(char) for char in one_line(text)} & {"Cc", "Cs", "Zl", "Zp"}
