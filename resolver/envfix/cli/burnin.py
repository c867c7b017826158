"""envfix burnin"""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from envfix.advice import database
from envfix.burnin.plan import Options
from envfix.cli import options
from envfix.cli.report import conclude, exit_code
from envfix.cli.terminal import StderrProgress, show
from envfix.errors import BadInput, NodeFault
from envfix.host.detect import detect
from envfix.host.launcher import launch_of
from envfix.stack.prefix import active_prefix
from envfix.text import join_names, plural

if TYPE_CHECKING:
    from envfix.burnin.report import Report


class Method(str, Enum):
    FORK = "fork"
    SPAWN = "spawn"
    FORKSERVER = "forkserver"


class Strategy(str, Enum):
    FILE_DESCRIPTOR = "file_descriptor"
    FILE_SYSTEM = "file_system"


def burnin(
    prefix: options.Prefix = None,
    gpus: options.Gpus = None,
    ranks: options.Ranks = Options.ranks,
    duration: options.Duration = Options.duration,
    stall_timeout: options.StallTimeout = Options.stall_timeout,
    import_timeout: Annotated[
        float, typer.Option(min=1, metavar="S", help="How long importing torch or building the dataset may take.")
    ] = Options.import_timeout,
    join_timeout: Annotated[
        float | None,
        typer.Option(min=1, metavar="S", help="How long to wait for all nodes. Default: the stall timeout."),
    ] = None,
    node_health: Annotated[
        bool, typer.Option("--node-health", help="For a Prolog: short, and non-zero only for a fault of the node.")
    ] = False,
    workers: Annotated[
        int, typer.Option(min=0, max=256, metavar="N", help="Loader workers per rank.")
    ] = Options.workers,
    batch_size: Annotated[
        int, typer.Option(min=1, max=1 << 16, metavar="N", help="Samples per batch.")
    ] = Options.batch_size,
    sample_shape: Annotated[str, typer.Option(metavar="SHAPE", help="Of one float32 sample.")] = "x".join(
        map(str, Options.sample_shape)
    ),
    dataset: Annotated[
        str | None,
        typer.Option(metavar="MODULE:CALLABLE", help="Returns your Dataset or DataLoader."),
    ] = None,
    start_method: Annotated[
        Method | None, typer.Option(help="How the job starts workers. Default: its Python's.")
    ] = None,
    sharing_strategy: Annotated[Strategy | None, typer.Option(help="How the job shares tensors.")] = None,
    no_triage: options.NoTriage = False,
    log_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the logs here, pass or fail.")] = None,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Prove an environment by loading data and training under DDP.

    Example: envfix burnin -p ./env --gpus 2 --workers 8 --batch-size 256
    """
    if dataset is not None and not re.fullmatch(r"[\w.]+:[\w.]+", dataset):
        raise BadInput(f"--dataset {dataset!r} is not of the form module:callable", hint="as in data:make_dataset")
    chosen = Options(
        gpus=gpus,
        ranks=ranks,
        duration=duration,
        stall_timeout=stall_timeout,
        import_timeout=import_timeout,
        join_timeout=join_timeout,
        workers=workers,
        batch_size=batch_size,
        sample_shape=_shape(sample_shape),
        dataset=dataset,
        start_method=start_method.value if start_method else None,
        sharing_strategy=sharing_strategy.value if sharing_strategy else None,
        triage=not no_triage,
        log_dir=log_dir,
    )
    if node_health:
        _check_node(prefix, chosen, json=json)
    prefix = prefix or active_prefix(os.environ)
    with burnt_in(prefix, chosen) as result:
        if isinstance(result, str):
            raise typer.Exit(exit_code(result, strict=strict))
        finish(result, {"prefix": str(prefix.resolve())} if json else None, strict=strict)


@contextlib.contextmanager
def burnt_in(prefix: Path, chosen: Options) -> Iterator["Report | str"]:
    """Under a launcher, one task gets the report to print, and the others only the verdict."""
    from envfix.burnin.cluster.member import burn_in_together
    from envfix.burnin.session import burn_in

    db, progress = database.current(), StderrProgress()
    if launch := launch_of(os.environ):
        with burn_in_together(db, detect(), launch, prefix, chosen, os.environ, progress) as result:
            yield result
    else:
        yield burn_in(db, detect(), prefix, chosen, os.environ, progress)


def _check_node(prefix: Path | None, chosen: Options, *, json: bool) -> None:
    from envfix.burnin import health

    deadline = time.monotonic() + health.SECONDS
    host = detect()
    report = health.check_node(
        database.current(), host, prefix, chosen, os.environ, StderrProgress(), deadline - time.monotonic()
    )
    faults = health.node_faults(report.findings)
    try:
        finish(report, {"node_fault": bool(faults)} if json else None, strict=False)
    finally:
        if faults:
            raise NodeFault(f"the node is at fault: {faults[0].cause}")


def _shape(text: str) -> tuple[int, ...]:
    sides = re.split(r"\s*[x, ]\s*", text.lower().strip("()[] ,"))
    if not all(re.fullmatch("[1-9][0-9]{0,8}", side) for side in sides):
        raise BadInput(f"--sample-shape {text!r} is not a shape such as 3x224x224")
    return tuple(map(int, sides))


def finish(
    report: "Report", document: dict[str, Any] | None, *, strict: bool, closing: Sequence[tuple[str, str]] = ()
) -> NoReturn:
    """`document` holds further JSON keys, and is None for text."""
    if document is not None:
        document = document | asdict(report)
    elif report.stages:
        where = f"{plural(len(report.devices), 'rank')} on {join_names(report.devices)}, " if report.devices else ""
        nodes = f"{plural(len(report.nodes), 'node')}, " if report.nodes else ""
        show(f"Burn-in: {nodes}{where}{report.backend}", style="bold")
        for stage in report.stages:
            seconds = "" if stage.seconds is None else f"{stage.seconds:.1f} s"
            label = f"{stage.status:<7} " if stage.seconds is None else f"{stage.status:<5}"
            columns = f"{stage.name:<23} {seconds:>7}  "
            hang = 2 + len(label) + len(columns)
            show((columns + stage.summary).rstrip(), label=label, style=stage.status, indent=2, hang=hang)
        if changed := [
            f"{name}={value}" if value else f"no {name}" for name, value in report.changed_variables.items()
        ]:
            show(f"The ranks ran with {' and '.join(changed)}, as under torchrun.", style="dim", indent=2)
    logs = [("logs", report.logs)] if report.logs else []
    logs += [("leave out", f"--exclude={report.exclude}")] if report.exclude else []
    conclude(report.findings, report.skipped, document=document, strict=strict, closing=[*logs, *closing])
