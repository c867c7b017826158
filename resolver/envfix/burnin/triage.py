"""Proves a workaround: reruns a failed step unchanged, then with one change at a time."""

import resource
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from envfix.burnin.plan import Setup, Step
from envfix.diagnose.causes import Diagnosis
from envfix.knowledge.advisory import Workaround
from envfix.knowledge.finding import Finding

_MOST_CHANGES = 5

Rerun = Callable[[str, Setup, Step], bool]  # given a title; returns whether the step passed


@dataclass(frozen=True)
class TriageTrial:
    change: str | None  # None for the control
    passed: bool


@dataclass(frozen=True)
class Variation:
    """A step with a workaround applied."""

    setup: Setup
    step: Step
    paste: str


def triage(
    diagnosis: Diagnosis, setup: Setup, step: Step, rerun: Rerun
) -> tuple[Finding, list[TriageTrial]]:
    finding = diagnosis.finding
    trials = [TriageTrial(None, rerun("unchanged", setup, step))]
    if trials[0].passed:
        note = (
            "the fault is intermittent: the stage passed when run again unchanged,"
            " so no workaround can be proved"
        )
        return replace(finding, evidence=(*finding.evidence, note)), trials
    failed, passed = "the stage failed again unchanged", "passed with the workaround"
    if step.stage == "gpu-to-gpu":
        # No variable protects a plain copy. What one can save is DDP, which goes through NCCL.
        step = Step("collectives")
        if rerun("unchanged", setup, step):
            note = f"{failed}; NCCL's collectives pass, so DDP should work"
            return replace(finding, evidence=(*finding.evidence, note)), trials
        failed = f"{failed}, as did NCCL's collectives"
        passed = "those passed with the workaround, which protects DDP alone"
    for advisory in diagnosis.suspects:
        for workaround in advisory.workarounds:
            change = applied(workaround, setup, step)
            if (
                change is None
                or len(trials) > _MOST_CHANGES
                or change.paste in (trial.change for trial in trials)
            ):
                continue
            trials.append(
                TriageTrial(change.paste, rerun(f"with {change.paste}", change.setup, change.step))
            )
            if trials[-1].passed:
                if not diagnosis.is_settled:
                    finding = replace(advisory.finding(finding.evidence), severity="error")
                note = f"{failed}, and {passed}"
                return replace(
                    finding, evidence=(*finding.evidence, note), workaround=change.paste
                ), trials
    tried = "".join(f", and with {trial.change}" for trial in trials[1:])
    return replace(finding, evidence=(*finding.evidence, f"{failed}{tried}")), trials


def applied(workaround: Workaround, setup: Setup, step: Step) -> Variation | None:
    """None if the workaround would change nothing here."""
    options, uses_loader = (
        setup.options,
        step.start_method is not None and setup.options.workers > 0,
    )
    for name, value in workaround.env.items():
        if setup.environ.get(name) != value:
            changed = replace(setup, environ=setup.environ | {name: value})
            return Variation(changed, step, f"export {name}={shlex.quote(value)}")
    if workaround.unset and workaround.unset in setup.environ:
        environ = {name: value for name, value in setup.environ.items() if name != workaround.unset}
        return Variation(replace(setup, environ=environ), step, f"unset {workaround.unset}")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if workaround.open_files and soft < hard:
        return Variation(replace(setup, open_files=hard), step, f"ulimit -n {hard}")
    if not uses_loader:
        return None
    if workaround.start_method not in (None, step.start_method):
        paste = f'DataLoader(..., multiprocessing_context="{workaround.start_method}")'
        return Variation(setup, replace(step, start_method=workaround.start_method), paste)
    if workaround.sharing_strategy not in (None, options.sharing_strategy):
        changed = replace(
            setup, options=replace(options, sharing_strategy=workaround.sharing_strategy)
        )
        return Variation(
            changed,
            step,
            f'torch.multiprocessing.set_sharing_strategy("{workaround.sharing_strategy}")',
        )
    if workaround.workers is not None and workaround.workers < options.workers:
        changed = replace(setup, options=replace(options, workers=workaround.workers))
        return Variation(changed, step, f"DataLoader(..., num_workers={workaround.workers})")
    return None
