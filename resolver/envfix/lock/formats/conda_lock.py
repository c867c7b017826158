"""conda-lock's format, through its own models. Our header is its custom metadata."""

import hashlib
import re

import pydantic
import yaml
from conda_lock.lockfile.v1.models import (
    DependencySource,
    HashModel,
    LockedDependency,
    Lockfile,
    LockMeta,
)
from conda_lock.models.channel import Channel

from envfix.base.text import redact
from envfix.lock.model import Lock, LockedPackage, PypiPackage
from envfix.network.sites import public_channel


def render(lock: Lock) -> str:
    metadata = LockMeta(
        # Only conda-lock's own relocking reads it. One of the request would conflict in each merge.
        content_hash={lock.platform: hashlib.sha256(lock.platform.encode()).hexdigest()},
        channels=[
            Channel(url=public_channel(channel), used_env_vars=()) for channel in lock.channels
        ],
        platforms=[lock.platform],
        sources=["envfix"],  # mamba refuses an empty list
        custom_metadata={"created_by": "envfix", **lock.header},  # conda insists on created_by
    )
    entries = [_entry(locked, lock.platform) for locked in lock.packages]
    entries += [_pypi_entry(locked, lock.platform) for locked in lock.pypi]
    document = Lockfile(version=1, metadata=metadata, package=entries).dict_for_output()
    return yaml.safe_dump(document, sort_keys=False, width=1 << 16)


def _entry(locked: LockedPackage, platform: str) -> LockedDependency:
    dependencies: dict[str, str] = {}
    for spec in locked.depends:
        name, constraint = re.split(r"(?![\w.-])\s*", spec, maxsplit=1)
        dependencies[name] = dependencies.get(name) or constraint
    return LockedDependency(
        name=locked.package.name,
        version=locked.package.version,
        manager="conda",
        platform=platform,
        dependencies=dependencies,
        url=redact(locked.url),
        hash=HashModel(md5=locked.md5, sha256=locked.sha256),
        category="main",
        optional=False,
    )


def _pypi_entry(locked: PypiPackage, platform: str) -> LockedDependency:
    url = redact(locked.url)
    return LockedDependency(
        name=locked.name,
        version=locked.version,
        manager="pip",
        platform=platform,
        dependencies={},
        url=url,
        hash=HashModel(
            sha256=locked.digest.partition("#")[0]
        ),  # conda-lock gives a repository its commit here
        source=DependencySource(type="url", url=url) if locked.is_git else None,
        category="main",
        optional=False,
    )


def parse(text: str, default_platform: str) -> Lock:
    """Reads the category `main`, and of several platforms `default_platform`."""
    lockfile = _document(text)
    platforms = lockfile.metadata.platforms
    platform = default_platform if default_platform in platforms or not platforms else platforms[0]
    entries = [
        entry
        for entry in lockfile.package
        if entry.platform == platform and entry.category == "main"
    ]
    packages, pypi = [], []
    for entry in entries:
        if entry.manager == "conda":
            packages.append(LockedPackage(entry.url, entry.hash.sha256, entry.hash.md5))
        elif entry.url.startswith("git+"):
            pypi.append(PypiPackage(entry.name, entry.version, entry.url, sha256=None))
        else:
            pypi.append(PypiPackage(entry.name, entry.version, entry.url, entry.hash.sha256))
    header = dict(lockfile.metadata.custom_metadata or {})
    header.pop("created_by", None)
    return Lock(
        platform, tuple(packages), header if "envfix-lock" in header else {}, pypi=tuple(pypi)
    )


def _document(text: str) -> Lockfile:
    start = re.search(r"^(version|metadata|package):", text, re.MULTILINE)
    above = (
        text.count("\n", 0, start.start()) if start else 0
    )  # comments, or the prompt line of a paste
    try:
        return Lockfile.model_validate(
            yaml.safe_load("\n" * above + text[start.start() if start else 0 :])
        )
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ValueError(f"line {line}: {error.problem}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (
        yaml.YAMLError,
        KeyError,
        TypeError,
        RecursionError,
    ):  # conda-lock's validators trip over partial entries
        raise ValueError("it is damaged or cut short") from None
