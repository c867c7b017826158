"""Makes a repair in the environment itself."""

import contextlib
import os
from collections.abc import Iterator

from envfix.base.errors import Unavailable
from envfix.environment.prefix import read_packages
from envfix.environment.search_path import USER_SITE_LAST, USER_SITE_LAST_TEXT
from envfix.environment.survey import Survey
from envfix.host.model import Host
from envfix.install import messages, preload
from envfix.install.build import Stager
from envfix.install.contents import Contents
from envfix.install.earlier import keep_earlier
from envfix.install.exclusive import exclusive
from envfix.install.installer import explaining_failures
from envfix.install.plan import Plan
from envfix.install.proof import PROOF
from envfix.install.replacement import Replacement
from envfix.install.supply import Downloader
from envfix.lock.backends.conda import locked_package
from envfix.lock.model import Lock
from envfix.packages.stack import Package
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


class Trial:
    """The repaired environment. It goes back to how it was unless it is kept."""

    def __init__(self, replacement: Replacement) -> None:
        self._replacement = replacement

    def keep(self) -> None:
        with explaining_failures(self._replacement.prefix):
            keep_earlier(self._replacement)
            self._replacement.commit()


@contextlib.contextmanager
def repaired(case: Case, repair: Repair, host: Host) -> Iterator[Trial]:
    prefix, progress = case.survey.prefix, case.progress
    with contextlib.ExitStack() as stack:
        with explaining_failures(prefix):
            stack.enter_context(exclusive(prefix, progress))
            if read_packages(prefix) != case.survey.own:
                message = f"{prefix} has changed since this command read it"
                raise Unavailable(message, hint="run the command again")
            replacement = _replace(case, repair, host)
        try:
            yield Trial(replacement)
        except BaseException:
            if replacement.is_under_way:
                progress.notice(f"The repair is taken back, and {prefix} is as it was.")
            raise
        if not replacement.is_under_way:
            messages.show_saved(progress, replacement, ())


def _replace(case: Case, repair: Repair, host: Host) -> Replacement:
    prefix, progress = case.survey.prefix, case.progress
    of_pip = {each.metadata.name for each in case.survey.found if not each.is_conda}
    contents = Contents(prefix, of_pip)
    plan = _plan(case, contents, repair)
    files = Lock(host.platform, tuple(plan.conda), pypi=repair.pypi)
    Downloader(files, prefix, progress, offline=case.offline).get(plan, contents)

    replacement = Replacement(prefix)
    builder = Stager(replacement, contents, plan, progress)
    for message in builder.build_without_lock(case.db, host, repair.stack, offline=case.offline):
        progress.notice(message)
    if repair.preload:
        preload.put_in(replacement)
    staging = replacement.new_folder()
    if repair.user_site_last and case.survey.site:
        note = staging / case.survey.site.relative_to(prefix) / USER_SITE_LAST
        note.parent.mkdir(parents=True)
        note.write_text(USER_SITE_LAST_TEXT)
    # What `up` has proved of this environment holds no longer.
    replaced = [str(PROOF)]
    if repair.former_place:
        replaced += relocation.stage_programs(prefix, repair.former_place, staging)
    replacement.swap([staging], replaced, is_expendable=replaced.__contains__)
    replacement.finish()
    return replacement


def _plan(case: Case, contents: Contents, repair: Repair) -> Plan:
    leaving = set(map(_identity, repair.outgoing))
    outgoing = {
        each for each in (*contents.conda, *contents.pip) if _identity(each.package) in leaving
    }
    # Where two of conda's packages have the same file, the one that stays must bring its own again.
    sharing = {
        other
        for each in outgoing.intersection(contents.conda)
        for other in contents.sharing_files_with(each).intersection(contents.conda) - outgoing
    }
    again = [locked_package(case.environment.conda_records[each.package.name]) for each in sharing]
    return Plan(
        conda=[*repair.conda, *again],
        pypi=list(repair.pypi),
        outgoing=outgoing | sharing,
        users_own=set(contents.pip) - outgoing,
        python_stays=True,
    )


def _identity(package: Package) -> tuple[str, str, str | None]:
    return package.name, package.version, package.build
