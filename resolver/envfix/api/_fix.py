"""fix"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from envfix.api._arguments import (
    Hosts,
    PathLike,
    Texts,
    check_smoke,
    environment,
    path,
    target_options,
)
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report
from envfix.burnin.requirements.logged import failure_in
from envfix.check.machines import target_hosts
from envfix.diagnose.logs import sources
from envfix.environment import activation
from envfix.environment.prefix import is_unfinished, python_of
from envfix.environment.survey import survey
from envfix.host.detect import detect
from envfix.install.transaction import recover
from envfix.knowledge import database
from envfix.knowledge.finding import Finding
from envfix.lock.request import Request
from envfix.packages.changes import Changes
from envfix.repair import administrator
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.fix import Fixer, FixOptions, FixOutcome
from envfix.repair.rebuild import checked_place


@dataclass(frozen=True, kw_only=True)
class FixResult(Report, Result):
    """The findings are those that are left. After "taken-back" they are those of the proof."""

    prefix: Path
    outcome: FixOutcome = "unchanged"
    found: tuple[Finding, ...] = ()  # the errors that there were to begin with
    changes: Changes = field(default_factory=Changes)  # made, planned or taken back
    new_prefix: Path | None = None  # where the environment itself could not be repaired
    lock: Path | None = None  # of the new one
    message_for_administrator: str | None = None


@workflow
def fix(
    prefix: PathLike | None = None,
    *,
    dry_run: bool = False,
    beside: PathLike | None = None,
    smoke: str | None = None,
    log: PathLike | None = None,
    offline: bool = False,
    gpus: int | None = None,
    host: Hosts = None,
    gpu_model: Texts = None,
    driver: str | None = None,
    glibc: str | None = None,
    platform: str | None = None,
    ranks: int = BurninOptions.ranks,
    stall_timeout: float = BurninOptions.stall_timeout,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
) -> FixResult:
    """Repairs an environment, by default the active one, and proves the repair or takes it back.

    With `beside`, or where it cannot be repaired in place, a new one is made from its packages.
    `smoke` is a line for bash that fails, and `log` a file with the traceback of one. The repair
    succeeds only when that failure is gone.
    """
    options = BurninOptions(gpus=gpus, ranks=ranks, stall_timeout=stall_timeout)
    check_options(options)
    check_smoke(smoke)
    db, reporter = database.current(), Reporter(progress, confirm)
    logged = None if log is None else _log_with_a_traceback(db, path("log", log))
    target = target_options(host, gpu_model, driver, glibc, platform, each=True)
    folder = environment(prefix, os.environ, reporter).resolve()
    new_place = checked_place(path("beside", beside)) if beside else None
    if not dry_run:
        recover(folder, reporter)
    elif is_unfinished(folder):
        raise BadInput(
            f"a change to {folder} is under way, or was interrupted before it was proved",
            hint="run the command that made it again; --dry-run takes nothing back",
        )
    if not (folder / "pyvenv.cfg").is_file():  # a venv outlives the Python that it was made from
        python_of(folder)
    here, environ = detect(), activation.activated(folder, os.environ)
    machines = target_hosts(db, target, lambda: here)
    if others := {machine.platform for machine in machines} - {here.platform}:
        raise BadInput(
            f"the target is {min(others)}, and fix repairs only for this machine's {here.platform}",
            hint="run it on the target, or lock these packages for it with `envfix lock --from`",
        )
    examined = ExaminedPrefix(
        db,
        survey(folder, environ),
        machines=machines,
        gpus=gpus,
        environ=None if target.elsewhere else environ,
        offline=offline,
        progress=reporter,
    )
    if examined.torch_in(examined.survey.stack) is None:
        hint = "`envfix up` makes an environment with it"
        raise BadInput(f"{folder} has no torch, which is what envfix repairs", hint=hint)
    request = Request(gpus=gpus, target=target)
    fixed = Fixer(
        examined, here, environ, FixOptions(options, request, new_place, dry_run, smoke, logged)
    ).run()
    left = fixed.report.findings
    if fixed.outcome == "planned":
        left = tuple(each for each in left if administrator.needs_administrator(db, each))
    return FixResult(
        **vars(fixed.report),
        prefix=folder,
        outcome=fixed.outcome,
        found=fixed.found,
        changes=fixed.changes,
        new_prefix=fixed.new_prefix,
        lock=fixed.lock,
        message_for_administrator=administrator.message(db, left, machines),
    )


def _log_with_a_traceback(db: database.Database, log: Path) -> str:
    files = sources.log_files([log])
    for file in files:
        if failure_in(db, text := sources.read_log(db, file, among=len(files))):
            return text
    hint = "`envfix diagnose` reads any log; or give the command that fails with --smoke"
    raise BadInput(f"{log} has no Python traceback to go by", hint=hint)
