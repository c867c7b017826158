import os
import subprocess
import time

import pytest

from envfix.base import text
from envfix.base.text import one_line, redact

TOKEN = "me-01234567-89ab-cdef-0123-456789abcdef"


@pytest.mark.parametrize(
    "address",
    [
        "https://files.example/packages/source/t/tqdm/tqdm-4.0.tar.gz",
        "https://files.example/t/tool/tool-1.0-py3-none-any.whl",
        "https://files.example/pool/t/tool/",
        "https://forum.example/t/cuda-error-on-a100/12345/2",
        "git+https://git.example/t/tool/repo.git@v1.2",
        "git+http://gitserver:8080/tool@release.one/x",
        "git+ssh://deploy@git.example/tool.git@main",
        "https://files.example:8443/@scope/a@b.example/x.whl",
        "https://files.example/x.whl?raw=true&author=me&keyword=a#sha256=00",
        "https://files.example/x.whl?ref=0123456789abcdef0123456789abcdef01234567",
        "https://files.example?mail=me@home.example",
        "http://[::1]:8080/a@b",
        '{"url":"https://files.example","mail":"me@home.example"}',
        "is it https://files.example/x?",
    ],
)
def test_an_address_without_credentials_is_not_altered(address):
    assert redact(address) == address


@pytest.mark.parametrize(
    ("address", "public"),
    [
        ("http://me:SEKRET/3@127.0.0.1:80/c", "http://127.0.0.1:80/c"),
        ("https://me:12/SEKRET@h.example/c", "https://h.example/c"),
        ("https://me:/SEKRET@h/c", "https://h/c"),
        ("https://me:SE#K?RET@h/c", "https://h/c"),
        ("https://me:S@E/KRET@h.example/c", "https://h.example/c"),
        ("https://me@home.example:SE/K@RET@h/c", "https://h/c"),
        ("git+https://me:SE/KRET@h/r.git@v1", "git+https://h/r.git@v1"),
        ("https://h/t/SEKRET/me/simple/x/x.whl", "https://h/me/simple/x/x.whl"),
        ("https://SEKRET@h/c", "https://h/c"),
        (f"see https://h/any/t/{TOKEN}.", "see https://h/any."),
        (f"https://h/t/{TOKEN}/me/x.whl", "https://h/me/x.whl"),
        ("https://h/any/t/SEKRET/c/noarch/x.tar.bz2", "https://h/any/c/noarch/x.tar.bz2"),
        ("(https://h/x?raw=1&private_token=SEKRET#a)", "(https://h/x?raw=1#a)"),
        ("https://h/x?X-Amz-Date=1&X-Amz-Signature=SEKRET: no", "https://h/x: no"),
        (f"https://h/x?t={TOKEN}", "https://h/x"),
        ("https://h/x?apiKey=SEKRET,https://a:SEKRET@h/y", "https://h/x,https://h/y"),
        ("https://h/?next=https://a:SEKRET@h/y&token=SEKRET", "https://h/?next=https://h/y"),
    ],
)
def test_credentials_are_removed_and_no_more(address, public):
    assert redact(address) == public == redact(public)


@pytest.mark.parametrize("start", ["", "http://", "http://a:b/@", "http://a:1/@", "http://h/?"])
def test_time_is_linear(start):
    began = time.process_time()
    for piece in ("a", "A", "@a", "a.", "1", ":", "/t/", "/1", "&", "://a", "/linux-", "'", "["):
        one_line(start + piece * 10_000 + "@")
    assert time.process_time() - began < 1.5


def test_only_what_could_steer_a_terminal_leaves_a_line():
    printable = "実験\u3000一 a\xa0b 👩\u200d🔬"
    assert one_line(printable) == printable
    assert one_line("a\nb\x1bc\x85d\u2028e\u202ef\udcff") == "a b c d e f "


@pytest.mark.parametrize(
    "path", ["/a/b", "", "~/a b", "/実験\u3000一", "/a\nb'\\!$x`\x1b1\u202e\udcff", "/a://b:c@d/"]
)
def test_bash_reads_a_quoted_path_as_it_was(path):
    word = one_line(text.shell_quoted(path))
    done = subprocess.run(["bash", "-c", f'set -- {word}; printf %s $# "$1"'], capture_output=True)
    assert done.stdout == b"1" + os.fsencode(path)
