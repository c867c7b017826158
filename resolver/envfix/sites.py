"""A site's settings for conda and pip: mirrors, indexes, proxies, certificates and credentials."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfix.errors import BadInput
from envfix.parse_cache import cached
from envfix.text import redact


@dataclass(frozen=True)
class Indexes:
    """Where PyPI packages come from, as pip's options name it."""

    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    disabled: bool = False

    def then(self, other: "Indexes") -> "Indexes":
        return Indexes(
            other.default or self.default,
            self.extra + other.extra,
            self.find_links + other.find_links,
            self.trusted_hosts + other.trusted_hosts,
            self.disabled or other.disabled,
        )


@functools.cache
def _condarc() -> dict[str, Any]:
    home = Path(os.path.expanduser("~"))
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    folders = [
        Path("/etc/conda"),
        config / "conda",
        home / ".conda",
        home,
        *map(Path, filter(None, [os.environ.get("CONDA_PREFIX")])),
    ]
    paths = [
        *(str(folder / name) for folder in folders for name in (".condarc", "condarc", ".mambarc")),
        os.environ.get("CONDARC", ""),
    ]
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, paths):
        import yaml

        try:
            settings.update(yaml.safe_load(os.path.expandvars(Path(path).read_text("utf-8-sig", "replace"))) or {})
        except (yaml.YAMLError, TypeError, ValueError) as error:  # the error's own text would quote the line
            mark = getattr(error, "problem_mark", None)
            raise BadInput(f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid conda settings") from None
    return settings


def _table(name: str) -> dict[str, Any]:
    value = _condarc().get(name)
    return value if isinstance(value, dict) else {}


def channel_address(name: str) -> str:
    """A channel's address at this site, or its bare name where the library's default applies."""
    if "://" in name or name.startswith(("/", ".", "~")):
        return name
    if mirrors := _table("mirrored_channels").get(name):
        return str(mirrors[0])
    base = (
        _table("custom_channels").get(name) or os.environ.get("CONDA_CHANNEL_ALIAS") or _condarc().get("channel_alias")
    )
    return f"{str(base).rstrip('/')}/{name}" if base else name


def channel_url(name: str) -> str:
    """With a closing slash, and without credentials."""
    address = redact(channel_address(name) + "/")
    if "://" in address:
        return address.rstrip("/") + "/"

    def ask_library() -> str:
        import rattler

        return str(rattler.Channel(address.rstrip("/")).base_url)

    return cached("channel", name, ask_library) if address == f"{name}/" else ask_library()


def verifies_certificates() -> bool:
    return str(os.environ.get("CONDA_SSL_VERIFY", _condarc().get("ssl_verify"))).lower() not in ("false", "no", "0")


@functools.cache
def _pip_settings() -> dict[str, str]:
    import configparser

    home = os.path.expanduser("~")
    folders = [
        *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"),
        os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config",
    ]
    *system, user = (f"{folder}/pip/pip.conf" for folder in folders)
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(
            [] if chosen == os.devnull else [*system, "/etc/pip.conf", f"{home}/.pip/pip.conf", user, chosen],
            "utf-8-sig",
        )
    except configparser.Error as error:
        raise BadInput(f"{getattr(error, 'source', 'pip.conf')} is not a valid pip configuration") from None
    found = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    found += [(name[4:].lower(), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.replace("_", "-"): value for name, value in found}


def pip_indexes() -> Indexes:
    settings = _pip_settings()

    def places(name: str) -> tuple[str, ...]:
        """pip passes over a local folder that does not exist."""
        listed = settings.get(name, "").split()
        return tuple(one for one in listed if one.startswith("http") or os.path.exists(one.removeprefix("file://")))

    disabled = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    hosts = tuple(settings.get("trusted-host", "").split())
    return Indexes(settings.get("index-url"), places("extra-index-url"), places("find-links"), hosts, disabled)


def network_variables() -> dict[str, str]:
    """The proxies and certificates of the settings files, as the variables that rattler and uv read."""
    pip, proxies = _pip_settings(), _table("proxy_servers")
    bundles = [os.environ.get(name) for name in ("CONDA_SSL_VERIFY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")]
    bundles += [_condarc().get("ssl_verify"), pip.get("cert")]
    found = {
        "SSL_CERT_FILE": next((path for path in bundles if isinstance(path, str) and os.path.isfile(path)), None),
        "HTTP_PROXY": proxies.get("http") or pip.get("proxy"),
        "HTTPS_PROXY": proxies.get("https") or pip.get("proxy"),
    }
    return {name: str(value) for name, value in found.items() if value and not {name, name.lower()} & os.environ.keys()}


def with_credentials(url: str) -> str:
    """Locks hold no credentials. A download gets those that the settings give for the same server."""
    if redact(url) != url:
        return url
    variables = [value for name, value in os.environ.items() if name.startswith(("UV_", "CONDA_CHANNEL", "ENVFIX_"))]
    text = " ".join([repr(_condarc()), *_pip_settings().values(), *variables])
    known: list[str] = [one.rstrip("/") for one in re.findall(r"https?://[^\s'\"]+", text) if redact(one) != one]
    for address in sorted(known, key=len, reverse=True):
        if url.startswith(redact(address + "/x")[:-1]):  # below a configured address, whose token is in its path
            return address + "/" + url.removeprefix(redact(address + "/x")[:-1])
    for server in (found[0] for address in known if (found := re.match("https?://[^/]*@[^/]*", address))):
        if url.startswith(redact(server) + "/"):
            return server + url.removeprefix(redact(server))
    return url
