"""A site's settings for conda and pip: mirrors, indexes, proxies, certificates and credentials.

Files and variables are read at every call, because they may change under a long-running process.
Only the parsing is cached, under the text that was parsed.
"""

import contextlib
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
        """These settings followed by `other`: its default index wins, and the lists add up."""
        return Indexes(
            default=other.default or self.default,
            extra=self.extra + other.extra,
            find_links=self.find_links + other.find_links,
            trusted_hosts=self.trusted_hosts + other.trusted_hosts,
            disabled=self.disabled or other.disabled,
        )


def _condarc() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in _condarc_paths():
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        settings.update(_parse_condarc(path, os.path.expandvars(text)))
    return settings


def _condarc_paths() -> list[str]:
    """The files that exist. A later one overrides an earlier one."""
    home = Path(os.path.expanduser("~"))
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    folders = [Path("/etc/conda"), config / "conda", home / ".conda", home]
    if prefix := os.environ.get("CONDA_PREFIX"):
        folders.append(Path(prefix))
    names = (".condarc", "condarc", ".mambarc")
    paths = [os.path.join(folder, name) for folder in folders for name in names]
    paths.append(os.environ.get("CONDARC", ""))
    return [path for path in paths if os.path.isfile(path)]


@functools.lru_cache(maxsize=32)
def _parse_condarc(path: str, text: str) -> dict[str, Any]:
    import yaml

    try:
        return dict(yaml.safe_load(text) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        # The error's own text would quote the line, which may hold a password.
        where = path
        if mark := getattr(error, "problem_mark", None):
            where += f", line {mark.line + 1}"
        raise BadInput(f"{where}: not valid conda settings") from None


def _table(condarc: dict[str, Any], name: str) -> dict[str, Any]:
    value = condarc.get(name)
    return value if isinstance(value, dict) else {}


def channel_address(name: str) -> str:
    """A channel's address at this site, or its bare name where the library's default applies."""
    if "://" in name or name.startswith(("/", ".", "~")):
        return name
    condarc = _condarc()
    if mirrors := _table(condarc, "mirrored_channels").get(name):
        return str(mirrors[0])
    base = (
        _table(condarc, "custom_channels").get(name)
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or condarc.get("channel_alias")
    )
    if not base:
        return name
    return f"{str(base).rstrip('/')}/{name}"


def channel_url(name: str) -> str:
    """With a closing slash, and without credentials."""
    address = redact(channel_address(name) + "/")
    if "://" in address:
        return address.rstrip("/") + "/"

    def ask_library() -> str:
        import rattler

        return str(rattler.Channel(address.rstrip("/")).base_url)

    if address == f"{name}/":
        return cached("channel", name, ask_library)
    return ask_library()


def verifies_certificates() -> bool:
    """False where conda's settings turn the check off."""
    setting = os.environ.get("CONDA_SSL_VERIFY", _condarc().get("ssl_verify"))
    return str(setting).lower() not in ("false", "no", "0")


def _pip_settings() -> dict[str, str]:
    """Those of pip's files, overridden by its PIP_ variables."""
    files = []
    for path in _pip_paths():
        # pip, too, passes over a file that it cannot open.
        with contextlib.suppress(OSError), open(path, encoding="utf-8-sig") as file:
            files.append((path, file.read()))
    settings = list(_parse_pip_files(tuple(files)))
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            settings.append((name.removeprefix("PIP_").lower(), value))
    return {name.replace("_", "-"): value for name, value in settings}


def _pip_paths() -> list[str]:
    """Where pip looks. A later file overrides an earlier one."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:  # pip's way to turn off all files
        return []
    home = os.path.expanduser("~")
    system_folders = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    user_folder = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    return [
        *(f"{folder}/pip/pip.conf" for folder in system_folders),
        "/etc/pip.conf",
        f"{home}/.pip/pip.conf",
        f"{user_folder}/pip/pip.conf",
        chosen,
    ]


@functools.lru_cache(maxsize=8)
def _parse_pip_files(files: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Takes paths with their texts, and gives the names and values that apply to an install."""
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    for path, text in files:
        try:
            parser.read_string(text, source=path)
        except configparser.Error:
            raise BadInput(f"{path} is not a valid pip configuration") from None
    settings = []
    for section in ("global", "install"):
        if parser.has_section(section):
            settings += parser.items(section)
    return tuple(settings)


def pip_indexes() -> Indexes:
    """The indexes that pip would use at this site."""
    settings = _pip_settings()
    return Indexes(
        default=settings.get("index-url"),
        extra=_usable_places(settings.get("extra-index-url", "")),
        find_links=_usable_places(settings.get("find-links", "")),
        trusted_hosts=tuple(settings.get("trusted-host", "").split()),
        disabled=settings.get("no-index", "").lower() in ("1", "true", "yes", "on"),
    )


def _usable_places(setting: str) -> tuple[str, ...]:
    """pip passes over a local folder that does not exist."""
    return tuple(
        place
        for place in setting.split()
        if place.startswith("http") or os.path.exists(place.removeprefix("file://"))
    )


def network_variables() -> dict[str, str]:
    """The proxies and certificates of the settings files, as variables for rattler and uv.

    A variable that is set already, in upper or lower case, is left out.
    """
    pip = _pip_settings()
    condarc = _condarc()
    proxies = _table(condarc, "proxy_servers")
    wanted = {
        "SSL_CERT_FILE": _certificate_bundle(condarc, pip),
        "HTTP_PROXY": proxies.get("http") or pip.get("proxy"),
        "HTTPS_PROXY": proxies.get("https") or pip.get("proxy"),
    }
    variables = {}
    for name, value in wanted.items():
        if value and name not in os.environ and name.lower() not in os.environ:
            variables[name] = str(value)
    return variables


def _certificate_bundle(condarc: dict[str, Any], pip: dict[str, str]) -> str | None:
    candidates = [
        os.environ.get("CONDA_SSL_VERIFY"),
        os.environ.get("REQUESTS_CA_BUNDLE"),
        os.environ.get("CURL_CA_BUNDLE"),
        condarc.get("ssl_verify"),
        pip.get("cert"),
    ]
    for candidate in candidates:
        # conda's setting is a path or a boolean.
        if isinstance(candidate, str) and os.path.isfile(candidate):
            return candidate
    return None


def with_credentials(url: str) -> str:
    """`url` with the credentials that the settings give for its server. Locks hold none."""
    if redact(url) != url:
        return url
    known = _addresses_with_credentials()
    # A token in the path serves only what lies below that address.
    for address in sorted(known, key=len, reverse=True):
        public = redact(address + "/x")[:-1]  # redact knows a token only if something follows it
        if url.startswith(public):
            return address + "/" + url.removeprefix(public)
    # A user and password serve the whole server.
    for address in known:
        if server := re.match("https?://[^/]*@[^/]*", address):
            public = redact(server[0])
            if url.startswith(public + "/"):
                return server[0] + url.removeprefix(public)
    return url


def _addresses_with_credentials() -> list[str]:
    texts = [repr(_condarc()), *_pip_settings().values()]
    for name, value in os.environ.items():
        if name.startswith(("UV_", "CONDA_CHANNEL", "ENVFIX_")):
            texts.append(value)
    addresses = re.findall(r"https?://[^\s'\"]+", " ".join(texts))
    return [address.rstrip("/") for address in addresses if redact(address) != address]
