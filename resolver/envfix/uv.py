"""Runs uv with the site's settings."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envfix import cache_folders, sites
from envfix.addresses import with_escaped_login
from envfix.errors import Unavailable
from envfix.sites import Indexes
from envfix.text import redact

_UNREACHABLE = re.compile(
    r"Failed to fetch|Request failed after|error sending request|Git operation failed"
    r"|could not be queried|(Missing|Unsupported) `Content-Type`"
    r"|network (was|connectivity is) disabled|No space left|Disk quota"
)


class Refusal(Exception):
    """uv could reach all it needed, and still said no. The text is its report, on one line.

    uv reports in prose alone. All that envfix reads from it is in this module, and
    tests/test_uv_contract.py holds each pattern against the installed uv.
    """

    def reason(self) -> str:
        """uv's first step names the clash; the rest of its argument is long."""
        text = str(self).partition("Because ")[2] or str(self)
        text = re.sub(r" @ file://\S+?-([\w.]+)-py3-none-any.whl", r" \1", text)  # a stand-in wheel
        return re.split(r", we can conclude| hint: ", redact(text))[0][:240]

    def failed_build(self) -> str | None:
        """The package that could not be built."""
        found = re.search(r"Failed to (?:download and )?build `([\w.-]+)", str(self))
        return found[1] if found else None

    def lacks_wheel(self, name: str, version: str) -> bool:
        return f"{name}=={version} has no" in str(self)

    def names_requirement(self, name: str) -> bool:
        """Whether it speaks of some versions of this package."""
        return re.search(rf"(?<![\w-]){re.escape(name)}[<>=~!\[{{]", str(self)) is not None

    def mentions_torch(self) -> bool:
        return "torch" in str(self)


def wants_torch(refusal: Refusal) -> bool:
    """Whether a build failed because it imports torch."""
    return "No module named 'torch'" in str(refusal)


def run(arguments: Sequence[str], indexes: Indexes, *, offline: bool, stdin: str = "") -> str:
    """Runs `uv pip ARGUMENTS`, and returns its standard output."""
    from uv import find_uv_bin

    indexes = _site_indexes().then(indexes)
    command = [
        find_uv_bin(),
        "pip",
        *arguments,
        "--quiet",
        "--color",
        "never",
        "--no-python-downloads",
    ]
    variables = _variables(indexes)
    has_token = _has_token(variables, stdin)
    if offline:
        command.append("--offline")
    elif has_token:
        command.append("--no-cache")
    if indexes.disabled:
        command.append("--no-index")
    done = subprocess.run(
        command,
        input=stdin,
        env=variables,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return done.stdout
    report = redact(done.stderr)  # now, since an address that is cut short cannot be redacted
    lines = [
        re.sub(r"^\W*(error: |cause: |Caused by: )?", "", line) for line in report.splitlines()
    ]
    lines = [line for line in lines if line]
    # The lines in between may be a build's own output, which can say anything.
    if not _UNREACHABLE.search(" ".join(lines[:8] + lines[-2:])):
        raise Refusal(" ".join(lines))
    if offline and has_token:
        hint = "nothing is cached while an address holds a token: give it as USER:PASSWORD@"
    elif offline:
        hint = "run once without --offline"
    else:
        hint = "check the network, any proxy, and the index's credentials"
    details = [redact(line)[:200] for line in (*lines[:2], lines[-1])]
    raise Unavailable("cannot get what the PyPI packages need", details=details, hint=hint)


def _has_token(variables: Mapping[str, str], requirements: str) -> bool:
    """uv keeps passwords out of its cache, but not what stands in a path or a query."""
    texts = [value for name, value in variables.items() if name.startswith("UV_")]
    for address in sites.web_addresses(" ".join([*texts, requirements])):
        if replace(sites.Access.of(address, is_channel=False), login="").has_credentials:
            return True
    return False


def _site_indexes() -> Indexes:
    """pip's, unless uv's own variables name the default one."""
    indexes = sites.pip_indexes()
    if "UV_DEFAULT_INDEX" in os.environ or "UV_INDEX_URL" in os.environ:
        return replace(indexes, default=None, disabled=False)
    return indexes


def _variables(indexes: Indexes) -> dict[str, str]:
    """Addresses go into variables: they may hold credentials, and a command line is public."""
    ours = {
        "UV_DEFAULT_INDEX": with_escaped_login(indexes.default or ""),
        "UV_FIND_LINKS": ",".join(map(with_escaped_login, indexes.find_links)),
        "UV_INSECURE_HOST": " ".join(indexes.trusted_hosts),
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(cache_folders.private("uv")),
        "UV_NO_WRAP": "1",
        "GIT_TERMINAL_PROMPT": "0",
    }
    if indexes.extra:
        extra = map(with_escaped_login, indexes.extra)
        ours["UV_INDEX"] = " ".join([*extra, *os.environ.get("UV_INDEX", "").split()])
        # pip takes the best version from all indexes, and the project's file was written for pip.
        ours["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
    inherited = {name: value for name, value in os.environ.items() if name != "UV_TORCH_BACKEND"}
    return inherited | sites.uv_variables() | {name: value for name, value in ours.items() if value}
