"""The site's proxies and certificates, in the form that each client takes."""

import os
from typing import Any

from envfix.network.sites import condarc, pip


def verifies_certificates() -> bool:
    """False where conda's settings turn the check off."""
    return not condarc.is_off(condarc.settings().ssl_verify)


def network_variables() -> dict[str, str]:
    """The proxies and certificates of the settings files, as variables for rattler.

    A variable that is set already, in upper or lower case, is left out.
    """
    chosen = _certificates(os.environ.get("CONDA_SSL_VERIFY"))
    return _unset(_of_pip() | _of_conda() | _of_requests() | chosen)


def uv_variables() -> dict[str, str]:
    """As `network_variables`, but where conda and pip disagree, pip decides."""
    return _unset(_of_conda() | _of_pip() | _of_requests())


def request_options(url: str) -> dict[str, Any]:
    """The proxies and certificates as keywords for the requests library."""
    from requests.utils import should_bypass_proxies

    variables = network_variables()
    proxies = {}
    if not should_bypass_proxies(url, no_proxy=None):
        for scheme in ("http", "https"):
            if proxy := variables.get(f"{scheme.upper()}_PROXY"):
                proxies[scheme] = proxy
    known = variables | _certificates(os.environ.get("SSL_CERT_FILE"))
    verify = known.get("SSL_CERT_FILE") or known.get("SSL_CERT_DIR") or True
    if _of_requests():  # it reads these itself
        verify = True
    return {"proxies": proxies, "verify": verify}


def _of_conda() -> dict[str, str]:
    settings = condarc.settings()
    variables = _certificates(settings.ssl_verify)
    for scheme in ("http", "https"):
        proxy = settings.proxy_servers.get(scheme)
        if proxy and not condarc.is_off(proxy):
            variables[f"{scheme.upper()}_PROXY"] = proxy
    return variables


def _of_pip() -> dict[str, str]:
    settings = pip.settings()
    variables = _certificates(settings.get("cert"))
    if proxy := settings.get("proxy"):
        variables |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    return variables


def _of_requests() -> dict[str, str]:
    """conda and pip both honour the variables of the library that they use."""
    return _certificates(os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"))


def _certificates(setting: str | None) -> dict[str, str]:
    """conda's setting may also be a boolean."""
    path = os.path.expanduser(setting or "")
    if os.path.isfile(path):
        return {"SSL_CERT_FILE": path}
    if os.path.isdir(path):
        return {"SSL_CERT_DIR": path}
    return {}


def _unset(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if name not in os.environ and name.lower() not in os.environ
    }
