import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.base.text import one_line
from envfix.lock import formats
from envfix.lock.formats import Format
from envfix.lock.model import Lock, LockedPackage
from support.channel import serving
from support.cli import envfix

BASE = "https://mirror.example/conda-forge/linux-64"


def make(names, note="a note"):
    packages = tuple(
        LockedPackage(f"{BASE}/{name}-1.0-h0_0.conda", f"{number:064x}", "f" * 32, ("python >=3",))
        for number, name in enumerate(names)
    )
    header = {"envfix-lock": "1", "request": "{}", "note-1": note, "packages": str(len(names))}
    return Lock("linux-64", packages, header, ("conda-forge",))


@settings(max_examples=60)
@given(
    st.lists(
        st.from_regex(r"[a-z_][a-z0-9_.-]{0,8}", fullmatch=True),
        min_size=1,
        max_size=4,
        unique=True,
    ),
    st.text().map(one_line).map(str.strip),
    st.sampled_from(Format),
)
def test_a_lock_comes_back_as_it_was_written(names, note, form):
    lock = make(names, note)
    read = formats.parse(formats.render(lock, form), "lock")
    assert (read.stack, read.digest, read.header, read.platform) == (
        lock.stack,
        lock.digest,
        lock.header,
        "linux-64",
    )


@pytest.mark.parametrize("form", Format)
@pytest.mark.slow
def test_a_lock_cut_anywhere_is_refused(form):
    text = (
        formats.render(make(["a", "b"]), form).rstrip().removesuffix("alse")
    )  # to pydantic, "f" is false too
    for length in range(len(text)):
        with pytest.raises(BadInput):
            formats.parse(text[:length], "lock")


@pytest.mark.parametrize("form", Format)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: "(base) me@node:~$ cat env.lock\n" + text,
    ],
)
def test_as_people_save_it(tmp_path, form, saved):
    lock = make(["a", "b"])
    (tmp_path / "lock").write_bytes(saved(formats.render(lock, form)).encode())
    read = formats.read_lock(tmp_path / "lock")
    assert (read.digest, read.header) == (lock.digest, lock.header)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numpy\n", "is not a lock"),
        (f"@EXPLICIT\n{BASE}/a-1-0.conda\n", "line 2: a-1-0.conda has no hash"),
        (f"@EXPLICIT\n{BASE}/..%2F..%2Fa-1-0.conda#{'0' * 64}\n", "line 2: not the address"),
        (
            f"@EXPLICIT\n{BASE}/a-1-0.conda#{'0' * 64}\n{BASE}/a-2-0.conda#{'1' * 64}\n",
            "a more than once",
        ),
        ("# envfix-lock: 2\n@EXPLICIT\n", "a newer envfix"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(BadInput, match=message):
        formats.parse(text, "lock")


@pytest.mark.parametrize("form", Format)
@pytest.mark.slow
def test_credentials_stay_out(likeness, tmp_path, form):
    with serving(likeness.folder.parent) as server:
        channel = server.url.replace("//", "//user:hunter2@") + "/conda-forge"
        env = likeness.env | {"ENVFIX_CACHE_DIR": tmp_path}
        result = envfix(
            "lock", "--gpus", "0", "--channel", channel, "--format", form.value, env=env
        )
    assert f"{server.url}/conda-forge/linux-64/pytorch-" in result.out
    assert "hunter2" not in result.out + result.err


@pytest.mark.slow
def test_offline_uses_the_index_of_an_earlier_run(likeness, tmp_path):
    with serving(likeness.folder.parent) as server:
        env = {"CONDA_CHANNEL_ALIAS": server.url, "ENVFIX_CACHE_DIR": tmp_path}
        assert envfix("lock", "--latest", "--gpus", "0", "--offline", env=env).code == 3
        online = envfix("lock", "--latest", "--gpus", "0", env=env)
        server.requests.clear()
        assert (
            envfix("lock", "--latest", "--gpus", "0", "--offline", env=env).out == online.out != ""
        )
        assert not server.requests
