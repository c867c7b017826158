"""What the burn-in accepts from a task, or a task 0, that may be a stranger."""

from dataclasses import replace

from envfix.base import records
from envfix.burnin.cluster.model import Part
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report, StageReport
from envfix.host.launcher import Launch
from envfix.host.peers.connection import Message
from envfix.knowledge.finding import Finding

_MOST_RANKS = 256  # of one task, as for --ranks
_PORTS = range(1024, 1 << 16)
_ORDERS = ("alone", "start", "meet")
_MARK = "unproven: this rests on a task that could not show that it belongs to the job"


def doubted(finding: Finding) -> Finding:
    """It fails nothing, and offers nothing to paste."""
    evidence = (_MARK, *finding.evidence)
    changed = replace(finding, evidence=evidence, command=None, workaround=None, actions=())
    return replace(changed.at_most_warning(), confidence="possible")


def doubted_stage(stage: StageReport) -> StageReport:
    if stage.status == "not run":
        return stage
    status = "warn" if stage.status == "fail" else stage.status
    return replace(stage, status=status, summary=f"{stage.summary} (unproven)".lstrip())


def is_an_answer(answer: Message, order: Message) -> bool:
    try:
        if order["do"] == "start":
            return _is_within(answer.get("port"), _PORTS)
        if order["do"] == "alone":
            return len(records.load(Report, answer).devices) <= _MOST_RANKS
        records.load(Part, answer)
    except ValueError:
        return False
    return True


def allowance(options: BurninOptions, spent: float) -> float:
    """For how many more seconds to wait for it, in a burn-in that has taken `spent` so far."""
    return spent + options.duration + options.import_timeout + 2 * options.stall_timeout


def bounded(
    order: Message, done: int, launch: Launch, options: BurninOptions, own_gpus: int
) -> Message | None:
    """The order as far as an unproven task 0 may give it, after `done` others. None if it may not.

    It gets each stage once, with this task's own options, and no contact with any other host.
    """
    kind = order.get("do")
    if (kind,) != _ORDERS[done : done + 1]:
        return None
    if kind == "alone":
        gpus = options.gpus
        if gpus and launch.tasks > len(launch.node_names):  # the tasks of a node share them out
            if not _is_within(order.get("gpus"), range(1, gpus + 1)):
                return None
            gpus = min(order["gpus"], own_gpus or gpus)  # or it could make this task fail
        return {"do": kind, "gpus": gpus, "soak": order.get("soak") is True}
    if kind == "start":
        is_sane = _is_within(order.get("world"), range(1, launch.tasks * _MOST_RANKS + 1))
        return order if is_sane and _is_within(order.get("first"), range(order["world"])) else None
    if not _is_within(order.get("port"), _PORTS):
        return None
    return {"do": kind, "address": launch.head, "port": order["port"], "train": True}


def _is_within(number: object, allowed: range) -> bool:
    return type(number) is int and number in allowed
