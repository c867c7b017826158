"""What the requirements stage is to import: what a lock names, or what a user seems to use."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from envfix.burnin.requirements.exercises import exercised_modules
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.environment.reader import Environment
from envfix.environment.search_path import PathOrigin
from envfix.host.model import Host
from envfix.install.pypi import local_addresses, local_folders
from envfix.install.state import read_state
from envfix.knowledge.translations import among
from envfix.lock.meta import LockMeta
from envfix.lock.model import Lock
from envfix.lock.recorded import named_packages
from envfix.lock.recorded_hosts import hosts_from_text
from envfix.lock.request import Request
from envfix.packages.stack import normalised
from envfix.project.root import folder_of_code

if TYPE_CHECKING:
    from envfix.repair.examined import ExaminedPrefix


def wanted_of(lock: Lock, base: Path, request: Request | None = None) -> ImportTargets:
    """`base` is the lock's folder. With a request, the source beside its files is read too."""
    names = {*named_packages(lock), *_named_by_address(lock, request)} - {"python"}
    local = {}
    for text, folder in local_folders(lock, base).items():
        extras = re.search(r"\[([\w, -]*)\]$", text)
        local[folder] = tuple(re.findall(r"[\w-]+", extras[1])) if extras else ()
    return ImportTargets(
        names=tuple(sorted(names)),
        local=local,
        left_out=_left_out(lock.meta),
        source=request.code_folder if request else None,
        entry_points=request.entry_points if request else None,
        code=folder_of_code(base / "env.lock"),
        is_for_gpus=lock.meta.cpu_reason is None,
        compiled=lock.meta.compiled,
        capabilities=_capabilities(lock),
    )


def wanted_in(prefix: Path) -> ImportTargets | None:
    """Of the lock that the environment holds. None if it does not know its lock."""
    try:
        lock = read_state(prefix).lock
    except OSError:
        return None
    if lock is None:
        return None
    # The lock's folder is not recorded. It is the one from which its local projects were installed.
    addresses = {each.address for each in Environment.read(prefix).pip} if lock.local else set()
    bases = [Path.cwd(), *prefix.parents]
    for address in filter(None, addresses):
        place = Path(unquote(urlsplit(address).path))
        bases += [place, *place.parents]
    fitting = (base for base in bases if {*local_addresses(lock, base).values()} <= addresses)
    return wanted_of(lock, next(fitting, prefix.parent))


def wanted_without_lock(examined: "ExaminedPrefix", host: Host) -> ImportTargets:
    """The packages that no other needs, those that need torch, and those with an exercise."""
    from envfix.lock.existing.reader import outermost  # only `fix` needs what this imports

    db, ecosystem = examined.db, examined.db.ecosystem
    # Importing a tool proves nothing of a job, and some warn or fail when they are imported.
    ignored = (*ecosystem.python_tools, *ecosystem.conda_tools, *db.imports.left_to_torch)
    own = [
        name
        for name, each in examined.survey.in_effect.items()
        if each.place.source is PathOrigin.OWN
        and not among(name, ignored)
        and not db.translations.why_unwanted(name, conda=False)
    ]

    def needs(name: str) -> list[str]:
        return [normalised(each.name) for each in examined.dependencies.of(name)]

    near_torch = [name for name in own if name in db.torch_family or "torch" in needs(name)]
    owners = filter(None, map(examined.environment.owner_of, exercised_modules()))
    exercised = [name for name in map(examined.environment.pypi_name, owners) if name in own]
    # An advisory that the versions only suggest may have an import that settles it.
    further: dict[str, tuple[str, ...]] = {}
    for match in examined.examination.assessment.matches:
        for name, targets in db.imports.revealed_by.get(match.advisory.id, {}).items():
            further[name] = (*further.get(name, ()), *targets)
    may_have_gpus = (
        host not in examined.machines or host.driver_broken or bool(examined.target.gpus)
    )
    return ImportTargets(
        tuple(sorted({*outermost(own, needs), *near_torch, *exercised})),
        further=further,
        reads_functions=True,
        is_for_gpus=examined.gpus != 0 and may_have_gpus,
    )


def _named_by_address(lock: Lock, request: Request | None) -> list[str]:
    """A line that is only an address has no name until it is solved."""
    lines = [pin.text for pin in request.project.pypi] if request and request.project else []
    asked = " ".join([lock.meta.request or "", *lines])
    return [
        locked.package.name
        for locked in lock.pypi
        if locked.is_git or locked.url.partition("#")[0].rpartition("/")[2] in asked
    ]


def _capabilities(lock: Lock) -> tuple[str, ...]:
    try:
        hosts = hosts_from_text(lock.meta.made_for or "")
    except ValueError:
        hosts = ()
    found = {gpu.compute_capability or "" for host in hosts for gpu in host.gpus} - {""}
    return tuple(sorted(found)) or lock.meta.compiled_for


def _left_out(meta: LockMeta) -> dict[str, str]:
    entries = (text.partition(": ") for text in meta.left_out)
    return {name: reason or "no reason is recorded" for name, _, reason in entries}
