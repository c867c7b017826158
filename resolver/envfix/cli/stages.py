"""A burn-in's report as text, and the lines that tell how to use an environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envfix import api
from envfix.base.text import join_names, plural, shell_quoted
from envfix.cli.report import show_verdict
from envfix.cli.terminal import show
from envfix.environment.activation import SCRIPT

if TYPE_CHECKING:
    BurnedIn = api.BurninResult | api.UpResult | api.FixResult


def show_burn_in(result: "BurnedIn", closing: Sequence[tuple[str, str]] = ()) -> None:
    if result.stages and all(stage.status == "not run" for stage in result.stages):
        show("Burn-in: passed before on this machine, and nothing that it loads has changed.")
    elif result.stages:
        _show_stages(result)
    lines = []
    if result.logs:
        lines.append(("logs", result.logs))
    if result.exclude:
        lines.append(("leave out", f"--exclude={result.exclude}"))
    show_verdict(result, [*lines, *closing])


def _show_stages(result: "BurnedIn") -> None:
    parts = []
    if result.nodes:
        parts.append(plural(len(result.nodes), "node"))
    if result.devices:
        parts.append(f"{plural(len(result.devices), 'rank')} on {join_names(result.devices)}")
    show(f"Burn-in: {', '.join([*parts, result.backend])}", style="bold")
    for stage in result.stages:
        if stage.seconds is None:
            label, seconds = f"{stage.status:<7} ", ""
        else:
            label, seconds = f"{stage.status:<5}", f"{stage.seconds:.1f} s"
        columns = f"{stage.name:<23} {seconds:>7}  "
        hang = 2 + len(label) + len(columns)
        show(
            (columns + stage.summary).rstrip(), label=label, style=stage.status, indent=2, hang=hang
        )
    changed = [
        f"{name}={value}" if value else f"no {name}"
        for name, value in result.changed_variables.items()
    ]
    if changed:
        show(f"The ranks ran with {' and '.join(changed)}.", style="dim", indent=2)


def activation_lines(prefix: Path) -> list[tuple[str, str]]:
    return [
        ("activate", f"source {shell_quoted(str(prefix / SCRIPT))}"),
        ("or, with conda", f"conda activate {shell_quoted(str(prefix))}"),
    ]
