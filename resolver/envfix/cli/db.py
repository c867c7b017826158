"""envfix db"""

from typing import Annotated

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.terminal import show, show_json

app = typer.Typer(
    no_args_is_help=True, help="Browse or update the database.\n\nExample: envfix db list"
)


@app.command("list")
def list_advisories(json: options.Json = False) -> None:
    """List the advisories.

    Example: envfix db list | grep nccl
    """
    result = api.db_list()
    if json:
        show_json(result.to_json())
        return
    for advisory in result.advisories:
        line = f"[{advisory.cause}, {advisory.severity}] {advisory.summary}"
        show(line, label=f"{advisory.id}  ", style="bold")


@app.command("show")
def show_advisory(name: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Explain the id or the cause of a finding.

    Example: envfix db show python-signal-32-glibc
    """
    explanation = api.db_show(name)
    show(explanation.summary, label=f"{explanation.id}: ", style="bold")
    for title, lines in explanation.sections.items():
        show()
        show(title, style="bold")
        for line in lines:
            show(line, indent=2)


@app.command()
def update(
    url: Annotated[str, typer.Argument(metavar="URL", help="A tar archive of a compat/ folder.")],
) -> None:
    """Install a newer database, if all of it is valid.

    Example: envfix db update https://mirror.example/envfix/compat.tar.gz
    """
    result = api.db_update(url)
    if result.installed:
        show(f"Installed edition {result.edition}.")
    else:
        show(f"Edition {result.edition} is up to date.")
