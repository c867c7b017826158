"""envfix catalog"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.base.text import size
from envfix.cli import options
from envfix.cli.progress import ShowProgress
from envfix.cli.terminal import show, show_error, show_json

app = typer.Typer(
    no_args_is_help=True, help="List or build verified stacks.\n\nExample: envfix catalog list"
)


@app.command("list")
def list_entries(json: options.Json = False) -> None:
    """List the verified stacks.

    Example: envfix catalog list
    """
    catalog = api.catalog_list()
    if json:
        show_json(catalog.to_json())
        return
    for entry in catalog.entries:
        show(entry.stack, label=f"{entry.name}: ", style="bold")
        if entry.archs:
            show(entry.archs, label="kernels:  ", indent=2)
        floors = (f"{part} {floor}" for part, floor in entry.floors.items())
        show(
            ", ".join([entry.platform, *floors, size(entry.download_bytes)]),
            label="needs:    ",
            indent=2,
        )
        show(entry.verified, label="verified: ", indent=2)


@app.command()
def build(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The catalog to write to.")],
    specs: options.Specs = None,
    add: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Add or replace this entry, as the other options describe it."
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Rebuild this entry alone; repeatable.")
    ] = None,
    gpus: options.Gpus = None,
    python: options.Python = None,
    torch: options.Torch = None,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    platform: options.Platform = None,
) -> None:
    """Solve, install and burn in a folder's stacks, or a new one.

    Example: envfix catalog build /shared/envfix --add a100 torchvision
    """
    results = api.catalog_build(
        folder,
        *(specs or ()),
        add=add,
        only=only,
        gpus=gpus,
        python=python,
        torch=torch,
        host=hosts,
        gpu_model=gpu_models,
        driver=driver,
        glibc=glibc,
        platform=platform,
        progress=ShowProgress(),
    )
    for built in results:
        if built.entry:
            line = f"{built.entry.stack}; verified {built.entry.proofs[-1]}"
            show(line, label=f"{built.name}: ", style="pass")
        elif built.error:
            state = "left as it was" if built.existed else "not added"
            show_error(built.error, subject=f"{built.name} is {state}: ")
    raise typer.Exit(max((built.error.exit_code for built in results if built.error), default=0))
