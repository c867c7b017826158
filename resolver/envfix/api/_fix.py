"""fix"""

import os

from envfix.api._arguments import Hosts, PathLike, Texts, path, target_options
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import workflow
from envfix.base.errors import BadInput
from envfix.burnin.plan import BurninOptions
from envfix.check.machines import target_hosts
from envfix.environment import activation
from envfix.environment.prefix import active_prefix, python_of
from envfix.environment.survey import survey
from envfix.host.detect import detect
from envfix.install.journal import Places
from envfix.install.transaction import recover
from envfix.knowledge import database
from envfix.lock.request import Request
from envfix.repair import fix_beside
from envfix.repair.case import Case
from envfix.repair.fix import Fixer, FixResult, Wish


@workflow
def fix(
    prefix: PathLike | None = None,
    *,
    dry_run: bool = False,
    beside: PathLike | None = None,
    offline: bool = False,
    gpus: int | None = None,
    host: Hosts = None,
    gpu_model: Texts = None,
    driver: str | None = None,
    glibc: str | None = None,
    platform: str | None = None,
    stall_timeout: float = BurninOptions.stall_timeout,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
) -> FixResult:
    """Repairs an environment, by default the active one, and proves the repair or takes it back.

    With `beside`, or where it cannot be repaired in place, a new one is made from its packages.
    """
    options = BurninOptions(gpus=gpus, stall_timeout=stall_timeout)
    check_options(options)
    db, reporter = database.current(), Reporter(progress, confirm)
    target = target_options(host, gpu_model, driver, glibc, platform, each=True)
    folder = (path("prefix", prefix) if prefix else active_prefix(os.environ)).resolve()
    new_place = fix_beside.checked_place(path("beside", beside)) if beside else None
    if not dry_run:
        recover(folder, reporter)
    elif Places(folder).journal.exists():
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
    case = Case(
        db,
        survey(folder, environ),
        machines=machines,
        gpus=gpus,
        environ=None if target.elsewhere else environ,
        offline=offline,
        progress=reporter,
    )
    if case.torch_in(case.survey.stack) is None:
        hint = "`envfix up` makes an environment with it"
        raise BadInput(f"{folder} has no torch, which is what envfix repairs", hint=hint)
    request = Request(gpus=gpus, target=target)
    return Fixer(case, here, environ, options, reporter, Wish(request, new_place, dry_run)).run()
