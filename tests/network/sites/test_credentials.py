import os
import shutil
import subprocess
import sys
from urllib.parse import quote_plus

import pytest

from envfix.base.errors import BadInput, Unavailable
from envfix.lock.backends.conda import Index
from envfix.network import sites, uv
from support.channel import WheelIndex
from support.cli import envfix

LOCK = ("lock", "--gpus", "0", "--python", "3.11")


def urls(name, *channels):
    return [record.url for record in Index("linux-64", channels).records(name)]


@pytest.mark.slow
def test_from_lock_to_install_with_every_kind_of_credential(serve, cached, tmp_path):
    server = serve("me:SEKRET/3", "/t/SEKRET-2")
    env = {"CONDA_CHANNEL_ALIAS": f"{server.private}/t/SEKRET-2?sig=SEKRET4"}
    lock = tmp_path / "env.lock"
    results = [
        envfix(*LOCK, "--latest", "-o", lock, env=env),
        envfix("install", lock, "-p", tmp_path / "env", env=env),
    ]
    assert [result.code for result in results] == [0, 0], results
    assert f"{server.url}/conda-forge/linux-64/pytorch-" in lock.read_text()
    assert all(path.endswith("?sig=SEKRET4") for path in server.paths)
    assert "SEKRET" not in lock.read_text() + cached() + repr(results)


def test_the_catalog_leaves_out_a_password_with_a_slash():
    env = {"CONDA_CHANNEL_ALIAS": "http://me:SEKRET/3@127.0.0.1:9"}
    result = envfix("lock", "--gpus", "0", "--offline", env=env)
    assert "\nhttp://127.0.0.1:9/conda-forge/linux-64/" in result.out
    assert "SEKRET" not in result.out + result.err


@pytest.mark.parametrize("shards", ["on", "off"])
@pytest.mark.parametrize(("login", "token"), [("me:SEKRET", ""), ("", "/t/SEKRET")])
def test_the_index_cache_holds_none(login, token, shards, serve, cached, monkeypatch):
    server = serve(login, token)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (server.private if login else server.url) + token)
    monkeypatch.setenv("ENVFIX_SHARDS", shards)
    assert urls("pandas") == [f"{server.url}/conda-forge/linux-64/pandas-2.0-0.tar.bz2"]
    assert "SEKRET" not in cached()
    assert "bWU6U0VLUkVU" not in cached()  # as it stands in the header


def test_a_password_goes_to_its_own_server_alone(serve, monkeypatch):
    private, other, elsewhere = serve("me:SEKRET"), serve(), serve()
    private.answer = lambda path: "/shards/" in path and (302, {"Location": elsewhere.url + path})
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", other.url)
    assert urls("tool", f"{private.private}/lab")
    assert other.logins == elsewhere.logins == {""}


def test_netrc_serves_a_channel_beside_one_with_a_password(serve, write, monkeypatch):
    private, other = serve("me:SEKRET"), serve("you:OTHER")
    write("home/.netrc", "machine 127.0.0.1 login you password OTHER\n")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", other.url)
    assert urls("tool", f"{private.private}/lab")
    assert (private.logins, other.logins) == ({"me:SEKRET"}, {"you:OTHER"})


def test_a_password_works_with_the_sites_certificate_and_without_a_check(
    serve, cached, needs, tmp_path, monkeypatch
):
    needs(shutil.which("openssl"), "openssl")
    pem = tmp_path / "site.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=site"
    options += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(["openssl", *options.split(), "-keyout", pem, "-out", pem], check=True)
    server = serve("me:SEKRET", certificate=pem)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.private)
    for setting, name in ((str(pem), "pandas"), ("false", "xarray")):
        monkeypatch.setenv("CONDA_SSL_VERIFY", setting)
        assert urls(name)
    assert "SEKRET" not in cached()
    with pytest.raises(BadInput, match="different logins on one host"):
        urls("tool", f"{serve().url}/lab")


def test_a_refused_credential_is_not_shown(serve, monkeypatch):
    server = serve("me:other")
    address = server.url.replace("//", "//me:SEKRET@") + "/any/t/SEKRET?x=SEKRET"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", address)
    with pytest.raises(Unavailable, match="password or token") as caught:
        urls("pandas")
    assert "SEKRET" not in str(caught.value)


def test_a_stored_login_is_sent(serve, write, monkeypatch):
    server = serve(secret="/t/SEKRET")
    write(f"home/.config/binstar/{quote_plus(server.url)}.token", "SEKRET")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
    (url,) = urls("pandas")
    assert sites.with_credentials(url) == url.replace("/conda-forge", "/t/SEKRET/conda-forge")
    monkeypatch.setenv("CONDA_ADD_ANACONDA_TOKEN", "false")
    assert sites.with_credentials(url) == url


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://h/c/x.conda", "https://a:b@h/t/T/c/x.conda?sig=1"),
        ("https://h/simple/x.whl?raw=1#f", "https://a:b@h/simple/x.whl?raw=1&token=2#f"),
        ("https://h/files/x.whl?raw=1", "https://a:b@h/files/x.whl?raw=1"),
        ("https://h/cc/x.conda", "https://a:b@h/cc/x.conda"),
        ("https://h:8443/c/x.conda", None),
        ("http://h/c/x.conda", None),
        ("https://h.example/c/x.conda", None),
        ("https://proxy/x.conda", None),
    ],
)
def test_a_download_gets_the_credentials_of_its_place(url, sent, write, monkeypatch):
    write(
        "home/.condarc",
        "channels: ['https://a:b@H:443/t/T/c?sig=1']\nproxy_servers: {https: 'https://p:q@proxy'}",
    )
    monkeypatch.setenv("PIP_INDEX_URL", "https://h/simple?token=2")
    assert sites.with_credentials(url) == (sent or url)


@pytest.mark.slow
def test_a_lock_keeps_a_wheels_address_whole(serve, channels, write, tmp_path):
    WheelIndex(tmp_path / "files/packages/source/t").add("tool", "1.0")
    server = serve(root=tmp_path / "files")
    url = f"{server.url}/packages/source/t/tool/tool-1.0-py3-none-any.whl?raw=true"
    write("requirements.txt", f"tool @ {url}")
    env = {"CONDA_CHANNEL_ALIAS": channels.as_uri(), "PIP_INDEX_URL": server.url}
    env["PIP_CONFIG_FILE"] = os.devnull
    result = envfix(*LOCK, "-f", tmp_path / "requirements.txt", env=env)
    assert f"tool @ {url}#sha256=" in result.out, result.err


@pytest.mark.parametrize(
    ("login", "secret"), [("me:SEKRET/3", ""), ("", "/t/SEKRET/simple"), ("", "?token=SEKRET")]
)
def test_uvs_cache_holds_none(login, secret, serve, cached, write, tmp_path, monkeypatch):
    WheelIndex(tmp_path / "files").add("tool", "1.0")
    write("cache/empty", "")
    server = serve(login, root=tmp_path / "files")
    server.secret = secret.partition("?")[0]
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (server.private if login else server.url) + secret)
    arguments = ["compile", "-", "--python", sys.executable]
    assert "tool==1.0" in uv.run(arguments, sites.Indexes(), offline=False, stdin="tool")
    assert "SEKRET" not in cached()
    assert "bWU6U0VLUkVU" not in cached()
