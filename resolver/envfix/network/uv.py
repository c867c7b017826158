"""Runs uv with the site's settings."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from envfix.base import cache_folders
from envfix.base.addresses import with_escaped_login
from envfix.base.errors import Unavailable
from envfix.base.text import redact
from envfix.network import sites
from envfix.network.sites import Indexes

_UNREACHABLE = re.compile(
    r"Failed to fetch|Request failed after|error sending request|Git operation failed"
    r"|could not be queried|(Missing|Unsupported) `Content-Type`"
    r"|network (was|connectivity is) disabled|No space left|Disk quota"
    r"|to compute missing hashes"
)

TYING_PROJECT = "envfix-request"  # a project that exists only to tie packages to indexes

_DETAILS = r"(?:\[[^\]]*\])?(?:\{[^}]*\})?"  # extras and a marker
_NAME = rf"(?<![\w.<>=!-])([a-zA-Z0-9][\w.-]*\w|[a-zA-Z]){_DETAILS}"
_RANGE = r"(?:[<>=!~]=?[0-9][\w.*+!]*(?<!\.),?)+(?<!,)"
_PATH = re.compile(
    r"""(?<!\S)["'`]/[^"'`]*["'`]|(?<!\S)[^\s/]*/\S*"""
)  # in quotes it may have spaces
_INSIDE_TORCH = re.compile(
    r"/(site-packages|lent)/torch/"
)  # the real one, or build_tools' stand-in


class UvError(Exception):
    """uv could reach all it needed, and still said no. The text is its report, on one line.

    uv reports in prose alone. All that envfix reads from it is in this module, and
    tests/network/test_uv_contract.py holds each pattern against the installed uv.
    """

    def __init__(self, text: str, lines: Sequence[str] = ()) -> None:
        super().__init__(text)
        self.lines = lines

    def reason(self) -> str:
        """uv's first step names the clash; the rest of its argument is long."""
        text = str(self).partition("Because ")[2] or str(self)
        text = re.sub(r" @ file://\S+?-([\w.]+)-py3-none-any.whl", r" \1", text)  # a stand-in wheel
        text = re.sub(r"(?<=[\w\]])\{[^}]*\}", "", text)  # a marker
        text = text.replace(f"{TYING_PROJECT} depends on", "you require")
        return re.split(r", we can conclude| hint: ", redact(text))[0][:240]

    def failed_build(self) -> str | None:
        """The package that could not be built."""
        found = re.search(r"Failed to (?:download and )?build `([\w.-]+)", str(self))
        return found[1] if found else None

    def failed_version(self) -> str | None:
        """Of that package. None if it is from an address."""
        found = re.search(r"Failed to (?:download and )?build `[\w.-]+==([^`]+)`", str(self))
        return found[1] if found else None

    def build_error(self) -> str:
        """The last line of a failed build's output."""
        lines = takewhile(lambda line: not line.startswith("hint: "), self.lines)
        return ["", *lines][-1][:200]

    def lacks_wheel(self, name: str, version: str) -> bool:
        pin = f"{re.escape(name)}{_DETAILS}=={re.escape(version)}"
        return re.search(f"{pin} has no", str(self)) is not None

    def lacks_package(self, name: str) -> bool:
        missing = f"{re.escape(name)}{_DETAILS} was not found in the package registry"
        return re.search(missing, str(self)) is not None

    def lacks_platform(self) -> list[str]:
        """The packages of which some release has wheels for other platforms only."""
        return re.findall(r"available for `([\w.-]+)` \(v\S+\) on the following platf", str(self))

    def tied_twice(self) -> str | None:
        """The package that two projects take from different indexes."""
        found = re.search(r"conflicting indexes for package `([\w.-]+)`", str(self))
        return found[1] if found else None

    def hidden_by_date(self) -> list[str]:
        names = re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", str(self))
        too_late = r"(?:was|were) published after|ha(?:s|ve) no publish time"
        # Several ranges of one package stand in a row, and are all of the last one's name.
        names += re.findall(rf"{_NAME}(?:{_RANGE})? (?:{too_late})", self._argument())
        return list(dict.fromkeys(name.lower() for name in names))

    def short_of_versions(self) -> list[str]:
        """The packages of which other versions, if there were any, might have solved it."""
        names = self.hidden_by_date()
        patterns = [
            rf"there (?:is|are) no versions? of {_NAME}",
            rf"all versions of {_NAME}",
            rf"only (?:the following versions of )?{_NAME}\S* (?:is|are) available",
            rf"{_NAME}[<>]\S+ (?:depends? on|ha(?:s|ve) no)",
            rf"{_NAME}==\S+ has no",
        ]
        for pattern in patterns:
            names += re.findall(pattern, self._argument())
        return list(dict.fromkeys(name.lower() for name in names))

    def demands_on(self, name: str) -> list[str]:
        """The version ranges in which this package is asked for."""
        asked = rf"(?:depends? on|you require|and) {re.escape(name)}{_DETAILS}({_RANGE})"
        return re.findall(asked, self._argument())

    def packages(self) -> list[str]:
        """All that take part: those that could not be built, those that others need, the rest."""
        argument = self._argument()
        names = list(filter(None, [self.failed_build()]))
        names += re.findall(rf"depends? on {_NAME}", argument)
        names += re.findall(rf"{_NAME}(?:{_RANGE}| was not found)", argument)
        names += re.findall(rf"(?:you require|versions of) {_NAME}", argument)
        # After a failed build, uv says how it came to need that package.
        names += re.findall(r"`([\w.-]+)(?:\[[^`]*)?` \(v\S+\) (?:which )?depends on", str(self))
        return list(dict.fromkeys(name.lower() for name in names))

    def lacks_any_wheel(self) -> list[str]:
        """The packages that were refused because they would have to be built."""
        return re.findall(r"Wheels are required for `([\w.-]+)`", str(self))

    def _argument(self) -> str:
        """Without the hints, and without a failed build's output."""
        return str(self).partition("Because ")[2].partition(" hint: ")[0]

    def mentions_torch(self) -> bool:
        """Whether torch has a part in it. A path does not count, unless it leads into torch."""
        return "torch" in _PATH.sub("", str(self)) or bool(_INSIDE_TORCH.search(str(self)))

    def lacks_module(self, *names: str) -> bool:
        """Whether a build failed because it imports one of these without asking for it.

        Python's words for `python -m pip`, which would install something, have no quotes.
        """
        return any(f"No module named '{name}'" in str(self) for name in names)

    def is_held_by(self, *limits: str) -> bool:
        """Whether one of these limits on a build's tools is in the way."""
        return any(limit in str(self) for limit in limits)

    def details(self) -> list[str]:
        """How the report starts and ends. In between is a build's output."""
        report = redact(str(self))
        return [report[:200], f"... {report.partition(' hint: ')[0][-400:]}"]


def build_limits(folder: Path, limits: Sequence[str]) -> list[str]:
    """The options that hold a build's own tools to these versions."""
    (folder / "build-limits.txt").write_text("\n".join(limits))
    return ["--build-constraints", str(folder / "build-limits.txt")]


def places(indexes: Indexes) -> Indexes:
    """Where uv looks when it is given `indexes`: it has settings and a default of its own."""
    arguments = ["compile", "-", "--python", sys.executable, "--emit-index-url"]
    with contextlib.suppress(UvError, Unavailable):  # the first real solve will report it
        lines = [
            line.split(maxsplit=1) for line in run(arguments, indexes, offline=True).split("\n")
        ]
        found = [line[1] for line in lines if line[:1] in (["--index-url"], ["--extra-index-url"])]
        if found:
            return replace(_site_indexes().then(indexes), default=found[0], extra=tuple(found[1:]))
    return Indexes()


@functools.cache
def torch_index() -> str:
    """The address of PyTorch's index. uv knows it as it knows PyPI's, but tells only its log."""
    from uv import find_uv_bin

    options = ["--torch-backend=cpu", "--offline", "--no-cache", "--no-config", "-vv"]
    done = subprocess.run(
        [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, *options],
        input="torch",
        env={
            name: text for name, text in os.environ.items() if not name.startswith(("UV", "RUST"))
        },
        capture_output=True,
        text=True,
        errors="replace",
    )
    if found := re.search(r"(https://[\w./-]+)/cpu/torch/", done.stderr):
        return found[1]
    hint = "set ENVFIX_TORCH_INDEX to the address that holds cu126/, cpu/ and so on"
    raise Unavailable("this uv does not say where PyTorch's index is", hint=hint)


def caching(index: str, folder: Path, page_seconds: int | None) -> dict[str, str]:
    """Variables that let uv keep what it has read of an index, as PyPI's own headers do.

    Many mirrors send no such headers, and then every solve asks for everything again. The setting
    exists only in files. The system's file has the lowest rank, so no setting is overridden.
    """
    folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    if any(os.path.exists(f"{place}/uv/uv.toml") for place in (*folders, "/etc")):
        return {}
    if not index.startswith(("http://", "https://")):
        return {}
    lines = [
        "[[index]]",
        f"url = {json.dumps(sites.Access.of(index, is_channel=False).public)}",
        "default = true",
        'cache-control.files = "max-age=365000000, immutable"',
    ]
    if page_seconds:
        lines.append(f'cache-control.api = "max-age={page_seconds}"')
    (folder / "uv").mkdir()
    (folder / "uv/uv.toml").write_text("\n".join(lines))
    return {"XDG_CONFIG_DIRS": ":".join([str(folder), *folders])}


def run(
    arguments: Sequence[str],
    indexes: Indexes,
    *,
    offline: bool,
    stdin: str = "",
    more_variables: Mapping[str, str] | None = None,
    more_addresses: Sequence[str] = (),
) -> str:
    """Runs `uv pip ARGUMENTS`, and returns its standard output.

    `more_addresses` are those in the files that the arguments name.
    """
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
    variables = {**_variables(indexes), **(more_variables or {})}
    has_token = _has_token(variables, " ".join([stdin, *more_addresses]))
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
        cwd="/" if _has_settings_for_uv_pip() else None,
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
        raise UvError(" ".join(lines), lines)
    if offline and has_token:
        hint = "nothing is cached while an address holds a token: give it as USER:PASSWORD@"
    elif offline:
        hint = "run once without --offline"
    else:
        hint = "check the network, any proxy, and the index's credentials"
    details = [redact(line)[:200] for line in (*lines[:2], lines[-1])]
    raise Unavailable("cannot get what the PyPI packages need", details=details, hint=hint)


def _has_settings_for_uv_pip() -> bool:
    """uv would take them from the working folder, although the project's `uv sync` does not."""
    path = Path("pyproject.toml")
    return (
        path.is_file() and not os.path.exists("uv.toml") and b"[tool.uv.pip]" in path.read_bytes()
    )


def in_environment(command: Sequence[str], options: Sequence[str], python: Path) -> list[str]:
    """A command line that builds with what `python` has, and fetches nothing."""
    from uv import find_uv_bin

    isolation = ["--no-build-isolation", "--no-index", "--no-config", "--no-cache"]
    return [find_uv_bin(), *command, "--python", str(python), "--color=never", *isolation, *options]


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
