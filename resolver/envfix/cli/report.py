"""A result's findings and verdict, as text and as an exit code."""

from collections.abc import Sequence
from typing import NoReturn

import typer

from envfix.api import Finding, Result
from envfix.base.text import plural
from envfix.cli.terminal import show


def show_verdict(result: Result, closing: Sequence[tuple[str, str]] = ()) -> None:
    """The end of every report. `closing` are labelled lines to paste."""
    for finding in result.findings:
        show()
        # Only who has to look for a cure is tempted by the wrong ones.
        is_to_mend = finding is result.findings[0] and finding.severity == "error"
        show_finding(finding, with_folklore=is_to_mend and not finding.workaround)
    show()
    for item in result.skipped:
        show(f"{item.what}: {item.reason}", label="not judged: ", style="warning")
    for label, line in closing:
        show(line, label=f"{label}: ", wrap=False)
    show(_summary(result), label=result.verdict.upper(), style=result.verdict)


def exit_with(result: Result, *, strict: bool) -> NoReturn:
    is_failure = result.verdict == "fail" or (strict and result.verdict == "warn")
    raise typer.Exit(1 if is_failure else 0)


def show_finding(
    finding: Finding, *, err: bool = False, lead: str = "", with_folklore: bool = False
) -> None:
    """`lead` starts every line, to tell ours from a job's, whose log has no verdict at its end."""

    def detail(label: str, text: str | None, style: str = "", wrap: bool = True) -> None:
        if text:
            show(text, label=f"{lead}  {label}", style=style, wrap=wrap, err=err)

    label = f"{lead}{finding.severity}: "
    show(f"{finding.summary} [{finding.id}]", label=label, style=finding.severity, err=err)
    if finding.confidence != "certain":
        detail("cause: ", f"{finding.cause} ({finding.confidence})")
    elif lead:
        detail("cause: ", finding.cause)
    for line in finding.evidence:
        detail("| ", line, "dim")
    detail("proved workaround: ", finding.workaround, "pass", wrap=False)
    detail("remedy: ", finding.remedy)
    detail("run: ", finding.command, wrap=False)
    for myth in finding.folklore if with_folklore else ():
        detail("will not help: ", myth)
    detail("source: ", next(iter(finding.sources), None), wrap=False)


def _summary(result: Result) -> str:
    if result.verdict == "fail":
        return f": {result.findings[0].cause}"
    parts = []
    if warnings := sum(finding.severity == "warning" for finding in result.findings):
        parts.append(plural(warnings, "warning"))
    if result.skipped:
        parts.append(f"{len(result.skipped)} not judged")
    return f": {', '.join(parts)}" if parts else ""
