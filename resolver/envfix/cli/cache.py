"""envfix cache"""

from typing import Annotated

import typer

from envfix import api
from envfix.base.text import plural, size
from envfix.cli import options
from envfix.cli.progress import ShowProgress
from envfix.cli.terminal import show, show_json

app = typer.Typer(
    no_args_is_help=True,
    help="Look at the cache of downloads, or clean it.\n\nExample: envfix cache clean",
)


@app.command()
def info(json: options.Json = False) -> None:
    """Show where the cache is, its size, and the environments that use it.

    Example: envfix cache info
    """
    found = api.cache_info()
    if json:
        show_json(found.to_json())
        return
    show(str(found.folder), label="folder: ", wrap=False)
    users = plural(len(found.environments), "environment")
    show(f"{size(found.used_bytes)} of packages for {users}", label="in use: ")
    for prefix in found.environments:
        show(str(prefix), indent=2, wrap=False)
    show(f"{size(found.unused_bytes)}, which `envfix cache clean` frees", label="unused: ")
    show(size(found.index_bytes), label="indexes: ")
    kept = f"{size(found.undo_bytes)} in your environments, which `envfix cache clean --undo` frees"
    show(kept, label="for undo: ")


@app.command()
def clean(
    all: Annotated[
        bool, typer.Option("--all", help="Also packages in use, and your copies of indexes.")
    ] = False,
    undo: Annotated[
        bool,
        typer.Option(
            "--undo",
            help="Also the old files that your environments keep. `undo` then installs the"
            " previous lock again, and cannot take back a `fix`.",
        ),
    ] = False,
) -> None:
    """Remove the packages that no known environment uses. Environments keep working.

    Example: envfix cache clean
    """
    show(f"Freed {size(api.cache_clean(all=all, undo=undo, progress=ShowProgress()))}.")
