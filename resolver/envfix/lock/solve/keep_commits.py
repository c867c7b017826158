"""Holds a requirement on a git branch or tag at the commit that an earlier lock has."""

import hashlib
import re
from dataclasses import replace

from envfix.base.text import redact
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.requirements import Requirement, Requirements

_GIT_ADDRESS = re.compile(
    r"(?P<repository>git\+\w+://[^/\s]*/[^@#\s]+)(?:@(?P<ref>[^#\s]+))?(?P<fragment>#\S*)?"
)


def git_sources(requirements: Requirements) -> tuple[str, ...]:
    """A fingerprint of each repository and ref asked for. A lock's files show only the commits."""
    addresses = (_GIT_ADDRESS.search(package.text) for package in requirements.packages)
    return tuple(sorted({_fingerprint(address) for address in addresses if address}))


def with_kept_commits(
    requirements: Requirements, kept: PreviousLock, request_text: str
) -> Requirements:
    is_same_request = kept.lock.meta.request == request_text
    return requirements.with_packages(
        _at_kept_commit(package, kept, is_same_request) for package in requirements.packages
    )


def _at_kept_commit(package: Requirement, kept: PreviousLock, is_same_request: bool) -> Requirement:
    asked = _GIT_ADDRESS.search(package.text)
    if asked is None:
        return package
    is_same_ref = is_same_request or _fingerprint(asked) in kept.lock.meta.git_sources
    if asked["ref"] and not is_same_ref:
        return package
    for file in kept.lock.pypi:
        locked = _GIT_ADDRESS.fullmatch(file.url)
        if locked and _place(locked) == _place(asked) and not kept.moves(file.name):
            address = f"{asked['repository']}@{locked['ref']}{asked['fragment'] or ''}"
            return replace(package, text=package.text.replace(asked[0], address))
    return package


def _place(address: re.Match[str]) -> tuple[str, str]:
    """The repository, and the folder in it."""
    folder = re.search("subdirectory=([^&]*)", address["fragment"] or "")
    repository = redact(address["repository"]).rstrip("/").removesuffix(".git")
    return repository, folder[1] if folder else ""


def _fingerprint(address: re.Match[str]) -> str:
    text = " ".join([*_place(address), address["ref"] or ""])
    return hashlib.sha256(text.encode()).hexdigest()[:12]
