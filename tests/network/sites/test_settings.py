import os
import subprocess

import pytest

from envfix.base.errors import BadInput
from envfix.network import sites
from support.cli import envfix

MIRROR = "https://mirror.example"
FORGE = f"{MIRROR}/conda-forge"


@pytest.mark.parametrize(
    "place",
    [
        "base/.condarc",
        "base/condarc.d/site.yml",
        "home/.config/conda/condarc.d/site.yaml",
        "xdg/conda/condarc",
        "home/.conda/.condarc",
        "active/condarc.d/site.yml",
        "chosen/site.yml",
    ],
)
def test_condas_files_are_found(place, write, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    monkeypatch.setenv("CONDARC", str(tmp_path / "chosen"))
    write(place, f"channel_alias: {MIRROR}")
    assert sites.channel_address("conda-forge") == FORGE


def test_the_user_overrides_the_site_key_by_key_unless_it_is_final(write, monkeypatch):
    write(
        "base/.condarc",
        "channel_alias: https://site.example #!final\n"
        "custom_channels:\n"
        "  a: https://site.example\n"
        "  b: https://site.example\n"
        "  c: https://site.example  #!final\n"
        "proxy_servers: #!final\n"
        "  http: http://site.example\n",
    )
    write(
        "home/.condarc",
        f"custom_channels: {{b: '{MIRROR}', c: '{MIRROR}'}}\nproxy_servers: {{https: '{MIRROR}'}}",
    )
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", MIRROR)
    hosts = [sites.channel_address(name).split("/")[2] for name in "abcd"]
    assert hosts == ["site.example", "mirror.example", "site.example", "site.example"]
    assert sites.network_variables()["HTTP_PROXY"] == "http://site.example"
    assert sites.network_variables().get("HTTPS_PROXY") != MIRROR


@pytest.mark.parametrize(
    "setting",
    [
        f"channels: [bioconda, '{MIRROR}/other', '{FORGE}/']",
        f"custom_multichannels: {{site: ['{FORGE}']}}",
        f"custom_multichannels: {{conda-forge: ['{MIRROR}/own', '{FORGE}']}}",
        f"default_channels: ['{FORGE}']",
        f"custom_channels: {{conda-forge: '{MIRROR}'}}",
        f"mirrored_channels: {{conda-forge: ['{FORGE}']}}",
    ],
)
def test_a_mirror_serves_the_channel_and_its_labels(setting, write):
    write("home/.condarc", setting)
    assert sites.channel_url("conda-forge") == f"{FORGE}/"
    assert sites.channel_address("conda-forge/label/x") == f"{FORGE}/label/x"
    assert sites.channel_address("forge") == "forge"


@pytest.mark.parametrize("setting", ['ssl_verify: "off"', "verify_ssl: no", "ssl_verify: n"])
def test_every_spelling_turns_verification_off(setting, write):
    write("home/.condarc", setting)
    assert not sites.verifies_certificates()


def test_a_variables_value_is_not_read_as_yaml(write, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a'b")
    write("home/.condarc", "channel_alias: 'https://me:${PASSWORD}@mirror.example'")
    assert sites.with_credentials(f"{FORGE}/x") == "https://me:a%27b@mirror.example/conda-forge/x"


@pytest.mark.parametrize(
    "content", ["a: [hunter2", "- hunter2", "custom_channels: hunter2", "a: b".encode("utf-16")]
)
def test_a_faulty_condarc_is_named_and_not_quoted(content, write):
    path = write("home/.condarc", content)
    with pytest.raises(BadInput, match=str(path)) as caught:
        sites.channel_address("conda-forge")
    assert "hunter2" not in str(caught.value)


def test_an_unreadable_condarc_is_named(write, needs):
    before = ["unshare", "--user"] if os.geteuid() == 0 else []
    needs(subprocess.run([*before, "true"]).returncode == 0, "user namespaces")
    write("home/.condarc", "").chmod(0)
    result = envfix("lock", "--gpus", "0", "--offline", before=before)
    assert (result.code, "cannot read conda's settings" in result.err) == (2, True)


def test_pips_files_in_pips_order(write, tmp_path, monkeypatch):
    write("home/.config/pip/pip.conf", "[global]\nindex-url = user\ntrusted-host = user")
    assert sites.pip_indexes().default == "user"
    write("venv/pip.conf", "[global]\n--index_url = venv")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "chosen.conf"))
    assert (sites.pip_indexes().default, sites.pip_indexes().trusted_hosts) == ("venv", ("user",))
    write("chosen.conf", "[global]\nindex-url = chosen")
    assert sites.pip_indexes().default == "chosen"
    assert "user" not in sites.pip_indexes().trusted_hosts
    write("venv/pip.conf", "[install]\nindex-url = install")
    monkeypatch.setenv("PIP_INDEX_URL", "")
    assert sites.pip_indexes().default == "install"
    monkeypatch.setenv("PIP_INDEX_URL", "variable")
    assert sites.pip_indexes().default == "variable"


@pytest.mark.parametrize("content", [b"[global]\n# caf\xe9\n", b"index-url = hunter2"])
def test_a_faulty_pip_conf_is_named(content, write):
    path = write("home/.pip/pip.conf", content)
    with pytest.raises(BadInput, match=f"{path} is not a valid pip configuration"):
        sites.pip_indexes()


def test_each_client_gets_its_own_tools_proxy(write):
    write("home/.condarc", "proxy_servers: {https: 'http://conda.example'}")
    write("home/.pip/pip.conf", "[global]\nproxy = http://pip.example")
    assert sites.network_variables()["HTTPS_PROXY"] == "http://conda.example"
    assert sites.uv_variables()["HTTPS_PROXY"] == "http://pip.example"
    assert sites.request_options(MIRROR)["proxies"]["https"] == "http://conda.example"
