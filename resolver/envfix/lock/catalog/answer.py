"""A lock straight from the catalog."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from envfix import sites
from envfix.advice.database import Database
from envfix.host.model import Host
from envfix.lock.assemble import Written, assemble_lock
from envfix.lock.catalog.entry import Entry
from envfix.lock.catalog.match import judged, newer_torch, select
from envfix.lock.model import Solution
from envfix.lock.request import Request
from envfix.lock.target import reduce_target


def from_catalog(db: Database, entries: Sequence[Entry], request: Request, hosts: Sequence[Host]) -> Written | None:
    """None where the request needs the solver."""
    if request.project or request.channels or request.torch_from == "wheels":
        return None
    for name in request.allow:
        db.advisory(name)
    target = reduce_target(db, hosts, request.gpus)
    urls = {channel: sites.channel_url(channel) for channel in {file.channel for one in entries for file in one.files}}
    fits = judged(db, [entry for entry in entries if not _is_lacking(entry, urls)], target, request.allow)
    fit, answers = select(db, fits, target, request.match_specs())
    if fit is None or not answers:
        return None
    entry = fit.entry
    packages = tuple(file.at(urls[file.channel]) for file in entry.files)
    written = assemble_lock(
        db,
        request,
        target,
        fit.candidate,
        Solution(packages, entry.download_bytes, floors=entry.floors),
        matches=fit.matches,
        avoided=entry.avoided,
        channels=tuple(dict.fromkeys(file.channel for file in entry.files)),
        more={"catalog": entry.name, "verified": entry.verified},
    )
    notices = [f"From the catalog ({entry.name}), verified {entry.verified}."]
    if newer := newer_torch(db, fit, request.match_specs()):
        notices.append(
            f"The database knows a newer torch for this target, {newer}: --latest solves afresh, unverified."
        )
    passed_over = [
        f"{other.candidate} of the catalog ({other.entry.name}): {other.objection or 'does not meet the request'}"
        for other in fits[: fits.index(fit)]
    ]
    return replace(written, notices=(*written.notices, *notices), passed_over=lambda: passed_over)


def _is_lacking(entry: Entry, urls: Mapping[str, str]) -> bool:
    """A mirror may hold only a part of its channel. Where it is a folder, that can be seen without the network."""
    local = (file.at(urls[file.channel]).url for file in entry.files if urls[file.channel].startswith("file:"))
    return not all(os.path.exists(unquote(urlsplit(url).path)) for url in local)
