"""envfix undo"""

from pathlib import Path

from envfix import api
from envfix.base.hints import project_command
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking
from envfix.cli.terminal import show


def undo(
    prefix: options.ProjectPrefix = None,
    output: options.ProjectLock = Path("env.lock"),
    offline: options.Offline = False,
    yes: options.Yes = False,
) -> None:
    """Bring back the lock and the environment from before the last change.

    Example: envfix undo
    """
    result = api.undo(
        prefix=prefix,
        output=output,
        offline=offline,
        progress=ShowProgress(),
        confirm=asking(yes=yes),
    )
    places = " and ".join(str(place) for place in (result.lock, result.prefix) if place)
    again = project_command("undo", (), output, prefix)
    can_be_redone = result.lock or result.changes  # unlike a change that was never finished
    redo = f" A second `{again}` takes this back." if can_be_redone else ""
    show(f"Brought back {places}.{redo}")
