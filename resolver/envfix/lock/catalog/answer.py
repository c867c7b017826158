"""A lock straight from the catalog."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from envfix.check.target import reduce_target
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.assemble import NewLock, assemble_lock
from envfix.lock.catalog.entry import Entry
from envfix.lock.catalog.match import Fit, answering, is_outdated, judged, newer_builds
from envfix.lock.choice import Choice, Reason, Rejection
from envfix.lock.meta import LockMeta
from envfix.lock.model import Solution
from envfix.lock.request import Request
from envfix.network import sites


def from_catalog(
    db: Database,
    entries: Sequence[Entry],
    request: Request,
    hosts: Sequence[Host],
    *,
    even_outdated: bool = False,
) -> NewLock | None:
    """None where the request needs the solver, or the solver may find a clearly better torch."""
    if (
        request.project
        or request.pypi_specs()
        or request.channels
        or request.torch_from == "wheels"
    ):
        return None
    for name in request.allow:
        db.advisory(name)
    target, specs = reduce_target(db, hosts, request.gpus), request.match_specs()
    channels = {file.channel for entry in entries for file in entry.files}
    urls = {channel: sites.channel_url(channel) for channel in channels}
    served = [entry for entry in entries if _is_served(entry, urls)]
    fits = judged(db, served, target, request.allow)
    answers = answering(db, fits, target, specs)
    current = (fit for fit in answers if not is_outdated(db, fit, fits, request))
    fit = next(current, answers[0] if answers and even_outdated else None)
    if fit is None:
        return None

    entry = fit.entry
    packages = tuple(file.at(urls[file.channel]) for file in entry.files)
    choice = Choice(
        candidate=fit.candidate,
        solution=Solution(packages, entry.download_bytes, floors=entry.floors),
        avoided=entry.avoided,
        rejections=tuple(map(_rejection, fits[: fits.index(fit)])),
    )
    locked = assemble_lock(
        db,
        request,
        target,
        choice,
        channels=tuple(dict.fromkeys(file.channel for file in entry.files)),
        origin=LockMeta(catalog=entry.name, verified=entry.verified),
    )
    notices = [*locked.notices, f"From the catalog ({entry.name}), verified {entry.verified}."]
    if newer := next(newer_builds(db, fit, request), None):
        notices.append(
            f"torch {newer.build.version} also suits this target:"
            " --latest solves for the newest, unverified."
        )
    return replace(locked, notices=tuple(notices))


def _rejection(fit: Fit) -> Rejection:
    return fit.objection or Rejection(
        fit.candidate,
        Reason.NOT_REQUESTED,
        "does not meet the request",
        catalog_entry=fit.entry.name,
    )


def _is_served(entry: Entry, urls: Mapping[str, str]) -> bool:
    """A mirror may hold only part of its channel. In a folder, that shows without the network."""
    return all(
        os.path.exists(unquote(urlsplit(file.at(urls[file.channel]).url).path))
        for file in entry.files
        if urls[file.channel].startswith("file:")
    )
