"""envfix burnin"""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.base.errors import NodeFault
from envfix.burnin.plan import BurninOptions
from envfix.cli import options
from envfix.cli.progress import ShowProgress
from envfix.cli.report import exit_with
from envfix.cli.stages import show_burn_in
from envfix.cli.terminal import show_json

_DEFAULT_SHAPE = "x".join(map(str, BurninOptions.sample_shape))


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
    ranks: options.Ranks = BurninOptions.ranks,
    stages: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Run import and only these, such as dataloader,ddp."),
    ] = None,
    duration: options.Duration = BurninOptions.duration,
    stall_timeout: options.StallTimeout = BurninOptions.stall_timeout,
    import_timeout: Annotated[
        float,
        typer.Option(
            min=1, metavar="S", help="How long importing torch or building the dataset may take."
        ),
    ] = BurninOptions.import_timeout,
    join_timeout: Annotated[
        float | None,
        typer.Option(
            min=1, metavar="S", help="How long to wait for all nodes. Default: the stall timeout."
        ),
    ] = None,
    node_health: Annotated[
        bool,
        typer.Option(
            "--node-health", help="For a Prolog: short, and non-zero only for a fault of the node."
        ),
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=256,
            metavar="N",
            help="Loader workers per rank. Default: your loader's, or 2.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1 << 16,
            metavar="N",
            help="Samples per batch. Default: your loader's, or 32.",
        ),
    ] = None,
    sample_shape: Annotated[
        str, typer.Option(metavar="SHAPE", help="Of one float32 sample.")
    ] = _DEFAULT_SHAPE,
    dataset: Annotated[
        str | None,
        typer.Option(metavar="MODULE:CALLABLE", help="Returns your Dataset or DataLoader."),
    ] = None,
    scan: Annotated[
        bool, typer.Option("--scan", help="Read the whole dataset, and list its bad samples.")
    ] = False,
    start_method: Annotated[
        Method | None, typer.Option(help="How the job starts workers. Default: its Python's.")
    ] = None,
    sharing_strategy: Annotated[
        Strategy | None, typer.Option(help="How the job shares tensors.")
    ] = None,
    compile: Annotated[
        bool, typer.Option("--compile", help="Also try torch.compile, which needs a compiler.")
    ] = False,
    no_triage: options.NoTriage = False,
    log_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs here, pass or fail.")
    ] = None,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Prove an environment by loading data and training under DDP.

    Example: envfix burnin -p ./env --gpus 2 --workers 8 --batch-size 256
    """

    def report(result: api.BurninResult) -> None:
        try:
            if json:
                show_json(result.to_json())
            else:
                asked = ",".join(result.stages_asked or ())
                show_burn_in(result, [("only these stages were asked for", asked)] if asked else [])
        finally:  # a faulty node is to be drained even if nobody reads the report
            if result.node_fault:
                raise NodeFault(f"the node is at fault: {result.findings[0].cause}")

    result = api.burnin(
        prefix,
        gpus=gpus,
        ranks=ranks,
        stages=stages or None,
        duration=duration,
        stall_timeout=stall_timeout,
        import_timeout=import_timeout,
        join_timeout=join_timeout,
        node_health=node_health,
        workers=workers,
        batch_size=batch_size,
        sample_shape=sample_shape,
        dataset=dataset,
        start_method=start_method,
        sharing_strategy=sharing_strategy,
        scan=scan,
        compile=compile,
        no_triage=no_triage,
        log_dir=log_dir,
        progress=ShowProgress(),
        on_report=report,
    )
    exit_with(result, strict=strict)
