"""Chooses the file to lock from an entry of the pylock.toml that uv writes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from envfix.base.files import file_hash
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.model import PypiPackage


def locked_file(entry: dict[str, Any], pinned: Collection[str]) -> PypiPackage:
    """If no file has a pinned hash, `hash_notes` refuses it."""
    name, number = entry["name"], entry.get("version", "0")
    if repository := entry.get("vcs"):
        url = f"git+{repository['url']}@{repository['commit-id']}"
        if "subdirectory" in repository:
            url += f"#subdirectory={repository['subdirectory']}"
        return PypiPackage(name, number, url, sha256=None)
    files = sorted(entry.get("wheels", ()), key=_generality)
    files += [entry[kind] for kind in ("sdist", "archive") if kind in entry]
    file = (_among(files, pinned) or files)[0]
    digest = _sha256(file)
    if digest is None:
        raise PypiUnsolvable(f"its index gives no SHA-256 for {name}")
    return PypiPackage(name, number, _address(file), digest, size=file.get("size"))


def _among(files: list[dict[str, Any]], pinned: Collection[str]) -> list[dict[str, Any]]:
    if not pinned:
        return []
    return [file for file in files if _sha256(file) in pinned]


def _sha256(file: dict[str, Any]) -> str | None:
    digest: str | None = file.get("hashes", {}).get("sha256")
    if digest is None and "path" in file:
        return file_hash(Path(file["path"]), "sha256")
    return digest


def _generality(wheel: dict[str, Any]) -> tuple[bool, bool, str]:
    """All listed wheels fit the target. One compiled for this very Python is the best of them."""
    address = _address(wheel)
    return "-none-any" in address, "-abi3-" in address, address


def _address(file: dict[str, Any]) -> str:
    return str(file.get("url") or Path(file["path"]).absolute().as_uri())
