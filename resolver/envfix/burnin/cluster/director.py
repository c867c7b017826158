"""Task 0's part: compares the nodes, has each burn in alone, then all together, and finds the one at fault."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from envfix import records
from envfix.advice.finding import Finding, Severity, ranked
from envfix.burnin.cluster import pairs
from envfix.burnin.cluster.compare import differences
from envfix.burnin.cluster.merge import merge_findings, merge_stages
from envfix.burnin.cluster.wire import Message
from envfix.burnin.report import Report, StageReport
from envfix.host import hostlist
from envfix.host.launcher import Launch
from envfix.text import join_names, plural

# Sends each task its order, all at once, and returns their answers: None from one that has gone.
Ask = Callable[[Mapping[int, Message]], dict[int, Message | None]]


@dataclass(frozen=True)
class Task:
    node: str
    node_index: int
    address: str
    gpus: tuple[str, ...]  # UUIDs
    gpu_names: tuple[str, ...]
    traits: dict[str, str]
    problem: str | None = None


@dataclass(frozen=True)
class Part:
    """A node's result in a group."""

    stages: tuple[StageReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    own_fault: bool = False  # as against failing because a peer did
    logs: str | None = None


class Director:
    def __init__(self, launch: Launch, tasks: Mapping[int, Task], ask: Ask, gpus: int | None, *, triage: bool) -> None:
        self._launch, self._tasks, self._ask, self._gpus, self._triage = launch, tasks, ask, gpus, triage
        self._findings: list[Finding] = []
        self._stages: list[StageReport] = []
        self._excluded: list[str] = []
        self._ranks: dict[int, int] = {}
        self._logs: str | None = None

    def run(self) -> Report:
        report = Report(
            "nccl" if self._gpus != 0 and any(task.gpus for task in self._tasks.values()) else "gloo", (), (), ()
        )
        if self._all_here() and self._alike():
            members = self._members()
            report = self._alone(members) or report
            if len({self._tasks[task].node_index for task in self._ranks}) > 1 or len(self._ranks) == len(members) > 1:
                self._together(list(self._ranks))
        nodes = tuple(dict.fromkeys(task.node for task in self._tasks.values()))
        exclude = (
            hostlist.compress(self._excluded) if 0 < len(set(self._excluded)) < len(self._launch.node_names) else None
        )
        return replace(
            report,
            stages=tuple(self._stages),
            findings=ranked(self._findings),
            nodes=nodes,
            exclude=exclude,
            logs=self._logs,
        )

    def _all_here(self) -> bool:
        present = {task.node_index for task in self._tasks.values()}
        absent = [name for index, name in enumerate(self._launch.node_names) if index not in present]
        if len(self._tasks) < self._launch.tasks:
            tasks = join_names(str(number) for number in range(self._launch.tasks) if number not in self._tasks)
            self._findings.append(
                never_arrived(f"{join_names(absent, 20)} never arrived" if absent else f"task {tasks} never arrived")
            )
            self._excluded += [name for name in absent if " " not in name]
        if problems := {task.node: task.problem for task in self._tasks.values() if task.problem}:
            evidence = (f"on {hostlist.compress(problems)}: {next(iter(problems.values()))}",)
            summary, remedy = (
                "The environment cannot be read on every node.",
                "Check that its file system is mounted there.",
            )
            self._findings.append(
                Finding("node-lacks-environment", "library-mismatch", "error", "certain", summary, evidence, remedy)
            )
            self._excluded += problems
        return not self._findings

    def _members(self) -> dict[int, int | None]:
        """The tasks that run ranks, each with its --gpus: one a node, or each that was given GPUs of its own."""
        shares: dict[int, dict[tuple[str, ...], int]] = {}
        for number, task in self._tasks.items():
            shares.setdefault(task.node_index, {}).setdefault(task.gpus if self._gpus != 0 else (), number)
        members: dict[int, int | None] = {}
        for share in shares.values():
            left = self._gpus
            for at, (gpus, number) in enumerate(share.items()):
                # The last is asked for all that is still wanted, so that a shortage fails there.
                count = left if left is None or at == len(share) - 1 else min(left, len(gpus))
                if count != 0 or self._gpus == 0:
                    members[number] = count
                left = None if left is None or count is None else left - count
        return members

    def _alike(self) -> bool:
        gpus: dict[str, dict[str, str]] = {}
        for task in self._tasks.values():
            gpus.setdefault(task.node, {}).update(zip(task.gpus, task.gpu_names, strict=True))
        described = {
            node: f"{len(found)} x {join_names(sorted(found.values()))}" if found else "none"
            for node, found in gpus.items()
        }
        findings, odd = differences(
            {task.node: task.traits | {"GPUs": described[task.node]} for task in self._tasks.values()}
        )
        self._findings += findings
        self._excluded += odd
        self._stages.append(
            StageReport(
                "nodes", "fail" if odd else "warn" if findings else "pass", 0, f"{plural(len(gpus), 'node')} compared"
            )
        )
        return not odd

    def _alone(self, members: Mapping[int, int | None]) -> Report | None:
        answers = self._heard(self._ask({number: {"do": "alone", "gpus": gpus} for number, gpus in members.items()}))
        reports = {number: records.load(Report, answer) for number, answer in answers.items()}
        self._findings += self._merged({number: report.findings for number, report in reports.items()})
        self._stages += merge_stages([report.stages for report in reports.values()])
        for number, report in reports.items():
            if any(finding.severity == "error" for finding in report.findings):
                self._excluded.append(self._tasks[number].node)
            else:
                self._ranks[number] = len(report.devices)
        if not reports:
            return None
        self._logs = next(
            (f"{self._tasks[number].node}:{one.logs}" for number, one in reports.items() if one.logs), None
        )
        devices = tuple(device for report in reports.values() for device in report.devices)
        skipped = tuple(dict.fromkeys(item for report in reports.values() for item in report.skipped))
        return replace(next(iter(reports.values())), devices=devices, skipped=skipped)

    def _together(self, members: Sequence[int]) -> None:
        parts = self._run([tuple(members)], train=True)
        self._stages += merge_stages([part.stages for part in parts.values()])
        failed = len(parts) < len(members) or any(_failed(part) for part in parts.values())
        own = {number: part.findings for number, part in parts.items() if part.own_fault}
        kept = (f"{self._tasks[number].node}:{parts[number].logs}" for number in own or parts if parts[number].logs)
        self._logs = next(kept, self._logs)
        seen = self._merged(own or {number: part.findings for number, part in parts.items()})
        if own and len(own) < len(parts):
            self._excluded += [self._tasks[number].node for number in own]
        elif self._triage and len(parts) == len(members):
            self._findings += self._accuse(pairs.locate(members, self._probe, failed=failed), failed=failed)
        self._findings += seen

    def _probe(self, groups: Sequence[pairs.Group]) -> list[float | None]:
        parts = self._run(groups, train=False)
        return [
            None
            if any(number not in parts or _failed(parts[number]) for number in group)
            else parts[group[0]].stages[0].figures["bus_gb_per_second"]
            for group in groups
        ]

    def _run(self, groups: Sequence[pairs.Group], *, train: bool) -> dict[int, Part]:
        """Ranks are started first and told where to meet afterwards, so that a slow import stalls nobody."""
        orders: dict[int, Message] = {}
        for group in groups:
            first, world = 0, sum(self._ranks[number] for number in group)
            for number in group:
                orders[number] = {"do": "start", "first": first, "world": world}
                first += self._ranks[number]
        ports = self._heard(self._ask(orders))
        orders = {
            number: {
                "do": "meet",
                "address": self._tasks[group[0]].address,
                "port": ports[group[0]]["port"],
                "train": train,
            }
            for group in groups
            if all(number in ports for number in group)
            for number in group
        }
        return {number: records.load(Part, answer) for number, answer in self._heard(self._ask(orders)).items()}

    def _accuse(self, culprits: pairs.Culprits, *, failed: bool) -> list[Finding]:
        verb = "fails" if failed else "is slow"
        nodes = [self._tasks[number].node for number in culprits.nodes]
        links = [[self._tasks[number].node for number in link] for link in culprits.links]
        evidence = [f"{hostlist.compress(nodes)} {verb} with each of two partners"] if nodes else []
        evidence += [f"the link between {first} and {second} {verb}" for first, second in links[:8]]
        evidence += ["every pair of nodes fails, so the cause is common to all"] * culprits.everywhere
        self._excluded += [*nodes, *(link[1] for link in links)]
        severity: Severity = "error" if failed else "warning"
        summary = (
            "Some nodes cannot communicate." if failed else "Some nodes communicate far more slowly than the rest."
        )
        remedy = "Leave the node out, and tell the administrator. If all fail, check NCCL_SOCKET_IFNAME and firewalls."
        return [Finding("bad-node-or-link", "network", severity, "certain", summary, tuple(evidence), remedy)] * bool(
            evidence
        )

    def _merged(self, findings: Mapping[int, Sequence[Finding]]) -> list[Finding]:
        by_node: dict[str, list[Finding]] = {}
        for number, found in findings.items():
            by_node.setdefault(self._tasks[number].node, []).extend(found)
        return merge_findings(by_node)

    def _heard(self, answers: Mapping[int, Message | None]) -> dict[int, Message]:
        if gone := [self._tasks[number].node for number, answer in answers.items() if answer is None]:
            self._findings.append(went_silent(hostlist.compress(gone)))
            self._excluded += gone
        return {number: answer for number, answer in answers.items() if answer is not None}


def _failed(part: Part) -> bool:
    return any(stage.status == "fail" for stage in part.stages)


def never_arrived(evidence: str) -> Finding:
    remedy = "Check that its task started, and that TCP ports 20000 to 29399 of the first node are open to the others."
    return Finding(
        "node-missing", "rendezvous", "error", "certain", "A node did not join the burn-in.", (evidence,), remedy
    )


def went_silent(nodes: str) -> Finding:
    evidence = (f"envfix on {nodes} ended or fell silent",)
    remedy = "See that task's own output, and whether the node is still up."
    return Finding("node-lost", "killed", "error", "likely", "A node dropped out of the burn-in.", evidence, remedy)
