"""Holds a solution against the --hash pins of a requirements file."""

from collections.abc import Iterable, Sequence

from envfix.base.errors import BadInput, Unfit
from envfix.base.files import file_hash
from envfix.base.text import join_names, redact
from envfix.lock.model import PypiPackage, Solution
from envfix.lock.solve.requirements import HashPin, Requirements
from envfix.packages.stack import normalised
from envfix.project import markers
from envfix.project.model import Local


def sha256_among(hashes: Sequence[str], where: str) -> frozenset[str]:
    """The digits of those that a lock can hold."""
    found = frozenset(text.removeprefix("sha256:") for text in hashes if text.startswith("sha256:"))
    if not found:
        raise BadInput(
            f"{where}: a {hashes[0].partition(':')[0]} hash cannot be checked: locks hold SHA-256",
            hint="pin the file's SHA-256, which `pip hash FILE` prints",
        )
    return found


def by_name(pins: Iterable[HashPin]) -> dict[str, frozenset[str]]:
    """The files to prefer. Lines with one marker must all hold; of other markers, any may."""
    by_marker: dict[tuple[str, str], frozenset[str]] = {}
    for pin in pins:
        key = (pin.name, pin.marker)
        by_marker[key] = by_marker.get(key, pin.sha256) & pin.sha256
    hashes: dict[str, frozenset[str]] = {}
    for (name, _), allowed in by_marker.items():
        if name:
            hashes[name] = hashes.get(name, frozenset()) | allowed
    return hashes


def check_local(local: Local, requires_hashes: str | None) -> None:
    """A file on this machine can be checked at once, and with any algorithm."""
    if not local.hashes:
        if requires_hashes:
            raise Unfit(
                f"{local.where}: {local.path} has no hash, and {requires_hashes} requires one"
            )
        return
    if local.path.is_dir():
        raise BadInput(f"{local.where}: {local.path} is a folder, which has no hash to check")
    algorithms = sorted({text.partition(":")[0] for text in local.hashes})
    found = [f"{algorithm}:{file_hash(local.path, algorithm)}" for algorithm in algorithms]
    if set(found).isdisjoint(local.hashes):
        raise Unfit(
            f"{local.where}: {local.path.name} does not have a pinned hash",
            details=[f"it has {text}" for text in found],
        )


def hash_notes(requirements: Requirements, solution: Solution) -> list[str]:
    """Raises if the solution breaks a pin, and returns what the user must be told of the rest."""
    pins = _applying(requirements.hash_pins, solution)
    if not pins and not requirements.requires_hashes:
        return []
    files = {normalised(file.name): file for file in solution.pypi}
    at_address = {redact(file.url).partition("#")[0]: file for file in solution.pypi}
    of_conda = {normalised(locked.package.name) for locked in solution.packages}
    checked, from_conda, absent = set(), [], []
    for pin in pins:
        if file := files.get(pin.name) or at_address.get(redact(pin.address).partition("#")[0]):
            _check(pin, file)
            checked.add(file.name)
        elif of_conda & {pin.name, *pin.conda_names}:
            from_conda.append(pin.name)
        elif not pin.is_constraint:
            absent.append(pin.name or redact(pin.address))

    unpinned = [file.name for file in solution.pypi if file.name not in checked]
    if unpinned and requirements.requires_hashes:
        raise Unfit(
            f"{requirements.requires_hashes} requires hashes, and none is pinned for"
            f" {join_names(unpinned, 12)}",
            hint="pin every package, as `uv pip compile --generate-hashes` does",
        )
    notes = []
    if from_conda:
        notes.append(
            "The pinned hashes of these packages are not checked, because the lock takes conda's"
            f" files for them and not PyPI's: {join_names(from_conda, len(from_conda))}."
        )
    if absent:
        notes.append(
            "The pinned hashes of these packages are not checked, because they are not among the"
            f" lock's PyPI files: {join_names(absent, len(absent))}."
        )
    if unpinned:
        notes.append(f"No hash is pinned for these PyPI packages: {join_names(unpinned, 12)}.")
    return notes


def _applying(pins: Sequence[HashPin], solution: Solution) -> list[HashPin]:
    for locked in solution.packages:
        if locked.package.name == "python":
            python = locked.package.version
            return [pin for pin in pins if markers.holds(pin.marker, python, locked.subdir)]
    return list(pins)


def _check(pin: HashPin, file: PypiPackage) -> None:
    if file.is_git:
        raise Unfit(
            f"{pin.where}: {file.name} comes from a git repository, which has no hash to check",
            hint="remove --hash, and name a commit in the address",
        )
    if file.sha256 not in pin.sha256:
        raise Unfit(
            f"{pin.where}: no file of {file.name} {file.version} for the target has a pinned hash",
            details=[
                f"pinned: {join_names(sorted(pin.sha256), 3)}",
                f"found:  {file.sha256} ({file.file_name})",
            ],
            hint="if the hashes are for another version, Python or platform, pin those too;"
            " if not, the file has been altered",
        )
