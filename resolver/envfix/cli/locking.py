"""What `lock` and `up` share: from options to a lock."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.advice import database
from envfix.cli import options
from envfix.cli.report import show_finding
from envfix.cli.terminal import StderrProgress, show
from envfix.errors import BadInput
from envfix.host import system
from envfix.host.model import Host
from envfix.lock import formats
from envfix.lock.catalog import store
from envfix.lock.catalog.answer import from_catalog
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.stack.model import Package
from envfix.text import size


def with_project(
    request: Request, files: list[Path] | None, extras: list[str] | None, source: options.Source | None, relax: bool
) -> Request:
    request = replace(request, torch_from=source.value if source else None, relax=relax)
    if not files and not extras:
        return request
    from envfix.stack.project.files import read_project

    platform = request.target.profiles[0].platform if request.target.profiles else system.platform()
    return replace(request, project=read_project(files or (), extras or (), platform))


def check_output(output: Path | None, chosen: Format | None) -> Format:
    form = formats.format_for(output, chosen)
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise BadInput(f"cannot write {output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}")
    if output and formats.misleads_micromamba(output, form):
        StderrProgress().warning(f"micromamba reads this format only from a name that ends in -lock.yml, not {output}")
    return form


def obtain(
    request: Request,
    hosts: Sequence[Host],
    path: Path,
    *,
    latest: bool,
    offline: bool,
    explain: bool,
    failed: Sequence[Package] = (),
) -> Lock:
    """Takes a lock from the catalog or the solver, and tells standard error what the user should know about it."""
    db, progress = database.current(), StderrProgress()
    catalog = [] if latest else store.current()
    written = None if latest or failed else from_catalog(db, catalog, request, hosts)
    if written is None:
        from envfix.lock.solve.resolve import make_lock
        from envfix.lock.solve.search import NoBuild

        try:
            with progress.step("Solving"):
                written = make_lock(
                    db,
                    request,
                    hosts,
                    offline=offline,
                    failed=failed,
                    base=path.parent,
                    progress=progress,
                    catalog=catalog,
                )
        except NoBuild as failure:
            for loser in failure.losers if explain else ():
                show(str(loser), label="passed over: ", err=True)
            raise
    header = written.lock.header
    if explain:
        for line in written.passed_over():
            show(line, label="passed over: ", err=True)
        for name in filter(db.advisories.__contains__, header.get("advisories-avoided", "").split()):
            show(f"{db.advisories[name].summary} [{name}]", label="avoided: ", err=True)
    for notice in written.notices:
        progress.notice(notice)
    for finding in written.findings:
        show_finding(finding, err=True)
    download = size(int(header["download-bytes"])) + " from conda" * bool(written.lock.pypi)
    progress.notice(f"Locked {header['stack']}: {header['packages']} packages, {download}")
    return written.lock
