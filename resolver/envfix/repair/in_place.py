"""Makes a repair in the environment itself."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from envfix.environment.search_path import USER_SITE_LAST, USER_SITE_LAST_TEXT
from envfix.environment.survey import Survey
from envfix.host.model import Host
from envfix.install.plan import PrefixChange
from envfix.install.transaction import Transaction, transaction
from envfix.repair.case import Case
from envfix.repair.model import Repair
from envfix.repair.prefix_planner import relocation


def obstacle(survey: Survey) -> str | None:
    """Why no repair can be made in this environment, whatever it would be."""
    prefix = survey.prefix
    if (prefix / "condabin").is_dir() and (prefix / "pkgs").is_dir():
        return "it is a conda installation's base environment"
    if not (prefix / "conda-meta").is_dir() and not (prefix / "pyvenv.cfg").is_file():
        return "it is the system's Python"
    if survey.site is None or not all(
        os.access(folder, os.W_OK) for folder in (prefix, survey.site)
    ):
        return "you cannot write to it"
    return None


@contextlib.contextmanager
def repaired(case: Case, repair: Repair, host: Host) -> Iterator[Transaction]:
    prefix, progress, files = case.survey.prefix, case.progress, {}
    if repair.user_site_last and case.survey.site:
        note = case.survey.site.relative_to(prefix) / USER_SITE_LAST
        files[str(note)] = USER_SITE_LAST_TEXT.encode()
    if repair.former_place:
        with tempfile.TemporaryDirectory() as folder:
            names = relocation.stage_programs(prefix, repair.former_place, Path(folder))
            files |= {name: Path(folder, name).read_bytes() for name in names}
    plan = PrefixChange(
        before=case.survey.own,
        stack=repair.stack,
        conda=repair.conda,
        pypi=repair.pypi,
        outgoing=repair.outgoing,
        files=files,
        preload=repair.preload,
    )
    with transaction(prefix, case.db, host, progress, offline=case.offline) as change:
        change.apply(plan)
        yield change
