"""The client that talks to conda channels."""

import os
import re

from rattler import Client, Config

from envfix import __version__, sites

RETRIES = 2


def client(timeout: int | None = None) -> Client:
    os.environ.update(sites.network_variables())  # the only way to hand rattler a CA bundle
    config = Config.from_toml("" if sites.verifies_certificates() else "tls-no-verify = true")
    return Client.from_config(config, max_retries=RETRIES, user_agent=f"envfix/{__version__}", timeout=timeout)


def root_cause(error: BaseException) -> str:
    """rattler reports a chain of errors, the most specific last."""
    lines = [re.sub(r"^\s*([0-9]+: |Caused by: )?", "", line) for line in str(error).splitlines()]
    return next((line for line in reversed(lines) if line), type(error).__name__)
