"""A burn-in's report as text, and the lines that tell how to use an environment."""

import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from envfix import api
from envfix.base.hints import project_command
from envfix.base.text import duration, join_names, plural, shell_quoted
from envfix.cli.report import show_verdict
from envfix.cli.terminal import show
from envfix.environment.activation import SCRIPT

if TYPE_CHECKING:
    BurnedIn = api.BurninResult | api.UpResult | api.FixResult


def show_burn_in(result: "BurnedIn", closing: Sequence[tuple[str, str]] = ()) -> None:
    has_run = any(stage.status != "not run" for stage in result.stages)
    if has_run:
        _show_stages(result)
    if result.rest_proved_at:
        age = max(0, time.time() - datetime.fromisoformat(result.rest_proved_at).timestamp())
        burnin = project_command("burnin", (), Path("env.lock"), _from_here(result.prefix))
        show(
            f"{'The rest' if has_run else 'The burn-in'} passed here {duration(age)} ago, and"
            f" nothing that it loads has changed. `{burnin}` runs everything."
        )
    lines = []
    if result.logs:
        lines.append(("logs", result.logs))
    if result.exclude:
        lines.append(("leave out", f"--exclude={result.exclude}"))
    show_verdict(result, [*lines, *closing])


def _from_here(prefix: Path | None) -> Path | None:
    return (
        prefix.relative_to(Path.cwd()) if prefix and prefix.is_relative_to(Path.cwd()) else prefix
    )


def _show_stages(result: "BurnedIn") -> None:
    parts = []
    if result.nodes:
        parts.append(plural(len(result.nodes), "node"))
    if result.devices:
        parts.append(f"{plural(len(result.devices), 'rank')} on {join_names(result.devices)}")
    show(f"Burn-in: {', '.join([*parts, result.backend])}" if parts else "Burn-in:", style="bold")
    for stage in result.stages:
        if stage.status == "not run":
            continue
        if stage.seconds is None:
            label, seconds = f"{stage.status:<7} ", ""
        else:
            label, seconds = f"{stage.status:<5}", f"{stage.seconds:.1f} s"
        columns = f"{stage.name:<23} {seconds:>7}  "
        hang = 2 + len(label) + len(columns)
        show(
            (columns + stage.summary).rstrip(), label=label, style=stage.status, indent=2, hang=hang
        )
    # Those that passed before say so in their summary.
    left = [each.name for each in result.stages if each.status == "not run" and not each.summary]
    if left:
        show(", ".join(left), label="not run: ", indent=2)
    changed = [
        f"{name}={value}" if value else f"no {name}"
        for name, value in result.changed_variables.items()
    ]
    if changed and any(stage.status in ("warn", "fail") for stage in result.stages):
        show(f"The ranks ran with {' and '.join(changed)}.", style="dim", indent=2)


def activation_lines(prefix: Path) -> list[tuple[str, str]]:
    return [("activate", f"source {shell_quoted(str(prefix / SCRIPT))}")]
