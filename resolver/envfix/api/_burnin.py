"""burnin"""

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike, Texts
from envfix.api._events import Callback, Reporter
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput, Unavailable
from envfix.base.records import NOT_IN_JSON
from envfix.burnin import health
from envfix.burnin.cluster.member import burn_in_together
from envfix.burnin.plan import REQUIREMENTS, AnyStage, BurninOptions
from envfix.burnin.report import Report
from envfix.burnin.session import burn_in
from envfix.host.detect import detect
from envfix.host.launcher import launch_of
from envfix.host.model import Host
from envfix.knowledge import database
from envfix.knowledge.advisory import StartMethod
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Skipped, Verdict, errors_among, ranked

_SHARING_STRATEGIES = ("file_descriptor", "file_system")


@dataclass(frozen=True)
class BurninResult(Report, Result):
    """Under a launcher, one task gets the whole report, and the others only its verdict."""

    prefix: Path | None = None  # None with `node_health`
    node_fault: bool | None = None  # only with `node_health`
    verdict_elsewhere: Verdict | None = field(default=None, metadata=NOT_IN_JSON)
    stages_asked: tuple[AnyStage, ...] | None = None  # None for a whole run

    @property
    def verdict(self) -> Verdict:
        return self.verdict_elsewhere or super().verdict

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        del document["node_fault" if self.node_fault is None else "prefix"]
        return document


@workflow
def burnin(
    prefix: PathLike | None = None,
    *,
    gpus: int | None = None,
    ranks: int = BurninOptions.ranks,
    stages: Texts = None,
    duration: float = BurninOptions.duration,
    stall_timeout: float = BurninOptions.stall_timeout,
    import_timeout: float = BurninOptions.import_timeout,
    join_timeout: float | None = None,
    node_health: bool = False,
    workers: int | None = None,
    batch_size: int | None = None,
    sample_shape: str | Sequence[int] = BurninOptions.sample_shape,
    dataset: str | None = None,
    start_method: str | None = None,
    sharing_strategy: str | None = None,
    scan: bool = False,
    compile: bool = False,
    no_triage: bool = False,
    log_dir: PathLike | None = None,
    progress: Callback | None = None,
    on_report: Callable[[BurninResult], object] | None = None,
) -> BurninResult:
    """Proves an environment, by default the active one, by loading data and training under DDP.

    Under srun or torchrun it spans the nodes. A launcher ends all tasks as soon as one fails, so
    save or print the report in `on_report`: it is called, in the task that has the report, before
    any other task returns.
    """
    of_loader = {"workers": workers, "batch_size": batch_size, "start_method": start_method}
    options = BurninOptions(
        gpus=gpus,
        ranks=ranks,
        stages=_stages(stages),
        duration=duration,
        stall_timeout=stall_timeout,
        import_timeout=import_timeout,
        join_timeout=join_timeout,
        workers=BurninOptions.workers if workers is None else workers,
        batch_size=BurninOptions.batch_size if batch_size is None else batch_size,
        given=frozenset(name for name, value in of_loader.items() if value is not None),
        scan=scan,
        compile=compile,
        sample_shape=_shape(sample_shape),
        dataset=dataset,
        start_method=arguments.choice("start_method", start_method, get_args(StartMethod)),
        sharing_strategy=arguments.choice(
            "sharing_strategy", sharing_strategy, _SHARING_STRATEGIES
        ),
        triage=not no_triage,
        log_dir=Path(log_dir) if log_dir else None,
    )
    check_options(options)
    reporter, deliver = Reporter(progress), on_report or (lambda result: None)
    if node_health:
        result = _check_node(Path(prefix) if prefix else None, options, reporter)
        deliver(result)
        return result

    folder = arguments.environment(prefix, os.environ, reporter).resolve()
    db, host, launch = database.current(), detect(), launch_of(os.environ)

    def result_of(report: Report) -> BurninResult:
        if options.asks_for(REQUIREMENTS) and report.stages and not errors_among(report.findings):
            report = _with_requirements(report, db, host, folder, options, reporter)
        if report.stages and (behind := arguments.behind_its_project(db, folder)):
            report = replace(report, findings=ranked([*report.findings, *behind]))
        return BurninResult(**vars(report), prefix=folder, stages_asked=options.stages)

    if launch is None:
        result = result_of(burn_in(db, host, folder, options, os.environ, reporter))
        deliver(result)
        return result
    with burn_in_together(db, host, launch, folder, options, os.environ, reporter) as outcome:
        if not isinstance(outcome, Report):
            empty = Report.without_stages("unknown", ())
            return replace(result_of(empty), verdict_elsewhere=outcome)
        result = result_of(outcome)
        deliver(result)
        return result


def _with_requirements(
    report: Report,
    db: Database,
    host: Host,
    prefix: Path,
    options: BurninOptions,
    reporter: Reporter,
) -> Report:
    """Adds that stage, if the environment knows its lock."""
    # These are slow to import, and a node's health check needs none of them.
    from envfix.burnin.requirements.stage import RequirementsStage
    from envfix.repair.wanted import wanted_in

    wanted = wanted_in(prefix)
    if wanted:
        stage = RequirementsStage(db, host, prefix, wanted, options, os.environ)
        return stage.run(reporter).joined_to(report)
    if wanted is None and REQUIREMENTS in (options.stages or ()):
        reason = "the stage was asked for, and needs an environment that envfix installed"
        return replace(report, skipped=(*report.skipped, Skipped(REQUIREMENTS, reason)))
    return report


def _check_node(prefix: Path | None, options: BurninOptions, reporter: Reporter) -> BurninResult:
    deadline = time.monotonic() + health.SECONDS
    db = database.current()
    try:
        host = detect(deadline=deadline)
    except Unavailable as error:
        report = Report.without_stages("unknown", ())
        report = replace(report, skipped=(Skipped("the node", error.message),))
        return BurninResult(**vars(report), node_fault=False, stages_asked=options.stages)
    report = health.check_node(
        db, host, prefix, options, os.environ, reporter, deadline - time.monotonic()
    )
    faults = health.node_faults(db, report.findings)
    report = replace(report, findings=tuple(dict.fromkeys([*faults, *report.findings])))
    return BurninResult(**vars(report), node_fault=bool(faults), stages_asked=options.stages)


def check_options(options: BurninOptions) -> None:
    arguments.check_gpus(options.gpus)
    arguments.check_count("ranks", options.ranks, 1, 256)
    arguments.check_count("workers", options.workers, 0, 256)
    arguments.check_count("batch_size", options.batch_size, 1, 1 << 16)
    arguments.check_number("duration", options.duration, 0)
    arguments.check_number("stall_timeout", options.stall_timeout, 1)
    arguments.check_number("import_timeout", options.import_timeout, 1)
    if options.join_timeout is not None:
        arguments.check_number("join_timeout", options.join_timeout, 1)
    if options.dataset is not None and not re.fullmatch(r"[\w.]+:[\w.]+", str(options.dataset)):
        message = f"--dataset {options.dataset!r} is not of the form module:callable"
        raise BadInput(message, hint="as in data:make_dataset")
    # A pass must not seem to cover something that was named and never tried.
    if options.dataset and not options.asks_for("dataloader"):
        raise BadInput("--dataset is read in the dataloader stage, which --stages leaves out")
    if options.scan and not options.dataset:
        raise BadInput("--scan reads the dataset that --dataset names, and none is named")
    if options.duration and not options.asks_for("ddp"):
        raise BadInput("--duration is spent in the ddp stage, which --stages leaves out")


def _stages(stages: Texts) -> tuple[AnyStage, ...] | None:
    if stages is None:
        return None
    names = ",".join(arguments.texts("stages", stages)).lower().split(",")
    chosen = (arguments.choice("a stage", name.strip(), get_args(AnyStage)) for name in names)
    return tuple(dict.fromkeys(filter(None, chosen)))


def _shape(shape: str | Sequence[int]) -> tuple[int, ...]:
    sides = re.split(r"\s*[x, ]\s*", str(shape).lower().strip("()[] ,"))
    if not all(re.fullmatch("[1-9][0-9]{0,8}", side) for side in sides):
        raise BadInput(f"--sample-shape {shape!r} is not a shape such as 3x224x224")
    return tuple(map(int, sides))
