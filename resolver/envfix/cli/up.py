"""envfix up"""

from pathlib import Path
from typing import Annotated, Any

import typer

from envfix import api
from envfix.burnin.plan import Options
from envfix.cli import options
from envfix.cli.progress import ShowProgress
from envfix.cli.report import exit_with
from envfix.cli.stages import activation_lines, show_burn_in
from envfix.cli.terminal import show_json

Prefix = Annotated[Path, typer.Option("-p", "--prefix", metavar="PREFIX", help="The environment.")]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: env.lock.")
]


@options.with_lock_options
def up(
    prefix: Prefix = Path("env"),
    output: Output = None,
    ranks: options.Ranks = Options.ranks,
    duration: options.Duration = Options.duration,
    stall_timeout: options.StallTimeout = Options.stall_timeout,
    no_triage: options.NoTriage = False,
    json: options.Json = False,
    strict: options.Strict = False,
    **shared: Any,
) -> None:
    """Detect, lock, install and burn in. An unchanged request reuses the lock and the environment.

    Example: envfix up torchvision --gpus 2
    """
    specs = shared.pop("specs") or ()
    result = api.up(
        *specs,
        prefix=prefix,
        output=output,
        ranks=ranks,
        duration=duration,
        stall_timeout=stall_timeout,
        no_triage=no_triage,
        progress=ShowProgress(),
        **shared,
    )
    if json:
        show_json(result.to_json())
    else:
        closing = [] if result.verdict == "fail" else activation_lines(result.prefix)
        if result.next:
            closing.append(("run on a GPU node", result.next))
        show_burn_in(result, closing)
    exit_with(result, strict=strict)
