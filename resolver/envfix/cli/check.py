"""envfix check"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.report import exit_with, show_verdict
from envfix.cli.terminal import show, show_json


def check(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="A lock or a listing such as pip freeze; - is standard input."
        ),
    ] = None,
    prefix: options.Prefix = None,
    gpus: options.Gpus = None,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    platform: options.Platform = None,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Judge an environment, a lock or a listing without running it.

    Example: (pip freeze; nvidia-smi) | envfix check -
    """
    result = api.check(
        file,
        prefix=prefix,
        gpus=gpus,
        host=hosts,
        gpu_model=gpu_models,
        driver=driver,
        glibc=glibc,
        platform=platform,
        progress=lambda event: show(event.text, err=True),
    )
    if json:
        show_json(result.to_json())
    else:
        show(result.stack, label="stack   ", style="bold")
        show(result.target, label="target  ", style="bold")
        show_verdict(result)
    exit_with(result, strict=strict)
