"""Task 0's part: compares the nodes, burns in each and then all, and finds the one at fault."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from envfix.base import records
from envfix.base.text import join_names, plural
from envfix.burnin.cluster import pairs
from envfix.burnin.cluster.compare import (
    differences,
    merge_findings,
    merge_stages,
    shared_cause,
    walled_in,
)
from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.burnin.cluster.unproven import doubted, doubted_stage
from envfix.burnin.report import Report, StageReport
from envfix.host import hostlist
from envfix.host.launcher import Launch
from envfix.host.peers.connection import Message
from envfix.knowledge.finding import Finding, errors_among, ranked, verdict
from envfix.knowledge.observations import observed

# Sends each task its order, all at once, and returns their answers: None from one that has gone.
Ask = Callable[[Mapping[int, Message]], dict[int, Message | None]]


class Director:
    """`gpus` is per node. Without `together`, each node is only burnt in by itself.

    Whatever an unproven task has a part in is at most a warning, and excludes no node.
    """

    def __init__(
        self,
        launch: Launch,
        tasks: Mapping[int, ClusterTask],
        ask: Ask,
        gpus: int | None,
        *,
        triage: bool,
        together: bool = True,
    ) -> None:
        self._launch, self._tasks, self._ask = launch, tasks, ask
        self._gpus, self._triage, self._joins_nodes = gpus, triage, together
        self._findings: list[Finding] = []
        self._stages: list[StageReport] = []
        self._excluded: list[str] = []
        self._ranks: dict[int, int] = {}  # of each task that passed alone, how many it runs
        self._logs: str | None = None
        self._unproven = {number for number, task in tasks.items() if not task.is_proven}

    def run(self) -> Report:
        uses_gpus = self._gpus != 0 and any(task.gpus for task in self._tasks.values())
        report = Report.without_stages("nccl" if uses_gpus else "gloo", ())
        if self._all_here() and self._alike():
            members = self._members()
            report = self._alone(members) or report
            healthy_nodes = {self._tasks[number].node_index for number in self._ranks}
            all_passed = len(self._ranks) == len(members)
            are_enough = len(healthy_nodes) > 1 or (all_passed and len(members) > 1)
            # Ranks meet at the first task, and with unproven tasks that has to be task 0.
            if self._joins_nodes and are_enough and (0 in self._ranks or not self._unproven):
                self._together(list(self._ranks))
        leaves_some = 0 < len(set(self._excluded)) < len(self._launch.node_names)
        return replace(
            report,
            stages=tuple(self._stages),
            findings=ranked(self._findings),
            nodes=tuple(dict.fromkeys(task.node for task in self._tasks.values())),
            exclude=hostlist.compress(self._excluded) if leaves_some else None,
            logs=self._logs,
        )

    def _blame(
        self, findings: Iterable[Finding], nodes: Iterable[str], witnesses: Iterable[int]
    ) -> None:
        """`witnesses` are the tasks on whose word, or silence, it rests."""
        if self._unproven.isdisjoint(witnesses):
            self._findings += findings
            self._excluded += nodes
        else:
            self._findings += map(doubted, findings)

    def _by_proof(self, numbers: Collection[int]) -> list[list[int]]:
        """The proven and the unproven, so that the second take nothing from the first."""
        proven = [number for number in numbers if number not in self._unproven]
        unproven = [number for number in numbers if number in self._unproven]
        return [group for group in (proven, unproven) if group]

    def _all_here(self) -> bool:
        present = {task.node_index for task in self._tasks.values()}
        absent = [
            name for index, name in enumerate(self._launch.node_names) if index not in present
        ]
        if missing := [
            str(number) for number in range(self._launch.tasks) if number not in self._tasks
        ]:
            who = join_names(absent, 20) if absent else f"task {join_names(missing)}"
            # torchrun's nodes have no names, only "node rank N".
            named = [name for name in absent if " " not in name]
            self._blame([observed("node-missing", [f"{who} never arrived"])], named, self._tasks)
        lacking = [number for number, task in self._tasks.items() if task.problem]
        for group in self._by_proof(lacking):
            nodes = self._nodes(group)
            evidence = f"on {hostlist.compress(nodes)}: {self._tasks[group[0]].problem}"
            self._blame([observed("node-lacks-environment", [evidence])], nodes, group)
        return not self._findings

    def _members(self) -> dict[int, int | None]:
        """The tasks that run ranks, with their --gpus: one a node, or each with its own GPUs."""
        shares: dict[int, dict[tuple[str, ...], int]] = {}
        for number, task in sorted(self._tasks.items(), key=lambda item: not item[1].is_proven):
            shares.setdefault(task.node_index, {}).setdefault(
                task.gpus if self._gpus != 0 else (), number
            )
        members: dict[int, int | None] = {}
        for share in shares.values():
            if not self._gpus:
                members |= dict.fromkeys(share.values(), self._gpus)
                continue
            left = self._gpus
            for position, (gpus, number) in enumerate(share.items(), 1):
                # The last is asked for all that is still wanted, so that a shortage fails there.
                count = left if position == len(share) else min(left, len(gpus))
                if count:
                    members[number] = count
                left -= count
        return members

    def _alike(self) -> bool:
        findings, odd = self._differences(self._by_proof(self._tasks)[0])
        self._findings += findings
        self._excluded += odd
        if self._unproven and not odd:
            of_all, odd = self._differences(self._tasks)
            doubtful = [doubted(finding) for finding in of_all if finding not in findings]
            self._findings += doubtful
            findings = [*findings, *doubtful]
        compared = f"{plural(len(set(self._nodes(self._tasks))), 'node')} compared"
        self._stages.append(StageReport("nodes", verdict(findings), 0, compared))
        return not odd

    def _differences(self, numbers: Iterable[int]) -> tuple[list[Finding], list[str]]:
        tasks = [self._tasks[number] for number in numbers]
        gpus: dict[str, dict[str, str]] = {}
        for task in tasks:
            gpus.setdefault(task.node, {}).update(zip(task.gpus, task.gpu_names, strict=True))
        described = {
            node: f"{len(found)} x {join_names(sorted(found.values()))}" if found else "none"
            for node, found in gpus.items()
        }
        return differences(
            {task.node: task.traits | {"GPUs": described[task.node]} for task in tasks}
        )

    def _alone(self, members: Mapping[int, int | None]) -> Report | None:
        order = {"do": "alone", "soak": len(members) == 1}  # else they soak together
        answers = self._heard(
            self._ask({number: order | {"gpus": gpus} for number, gpus in members.items()})
        )
        reports = {number: records.load(Report, answer) for number, answer in answers.items()}
        for number in self._unproven & reports.keys():
            stages = tuple(map(doubted_stage, reports[number].stages))
            reports[number] = replace(reports[number], stages=stages, skipped=(), logs=None)
        self._stages += merge_stages([report.stages for report in reports.values()])
        failed = {number for number, report in reports.items() if errors_among(report.findings)}
        for group in self._by_proof(reports):
            findings = self._merged({number: reports[number].findings for number in group})
            self._blame(findings, self._nodes(failed.intersection(group)), group)
        self._ranks = {
            number: len(report.devices)
            for number, report in reports.items()
            if number not in failed
        }
        if not reports:
            return None
        for number, report in reports.items():
            if report.logs and not self._logs:
                self._logs = f"{self._tasks[number].node}:{report.logs}"
        devices = tuple(device for report in reports.values() for device in report.devices)
        skipped = tuple(
            dict.fromkeys(item for report in reports.values() for item in report.skipped)
        )
        return replace(next(iter(reports.values())), devices=devices, skipped=skipped)

    def _together(self, members: Sequence[int]) -> None:
        parts = self._run([tuple(members)], train=True)
        stages = merge_stages([part.stages for part in parts.values()])
        self._stages += stages if self._unproven.isdisjoint(members) else map(doubted_stage, stages)
        failed = len(parts) < len(members) or any(_failed(part) for part in parts.values())
        own = {number: part.findings for number, part in parts.items() if part.own_fault}
        kept = (
            f"{self._tasks[number].node}:{parts[number].logs}"
            for number in own or parts
            if parts[number].logs and number not in self._unproven
        )
        self._logs = next(kept, self._logs)
        seen = self._merged(own or {number: part.findings for number, part in parts.items()})
        nodes = self._by_node(members)
        walled = walled_in([self._tasks[number] for number in node] for node in nodes)
        shared = shared_cause(parts.values(), is_walled_in=bool(walled))
        at_fault: list[str] = []
        may_triage = self._triage and not self._unproven
        if shared:
            seen.sort(key=lambda finding: finding.id != shared.id)
        elif own and len(own) < len(parts):
            at_fault = self._nodes(own)
        elif may_triage and len(parts) == len(members) and len(nodes) > 1:
            culprits = pairs.locate(range(len(nodes)), partial(self._probe, nodes), failed=failed)
            self._findings += self._accuse(nodes, culprits, failed=failed)
        # One rank can make all the others fail.
        self._blame([*seen, *walled], at_fault, members)

    def _nodes(self, numbers: Iterable[int]) -> list[str]:
        return [self._tasks[number].node for number in numbers]

    def _by_node(self, members: Sequence[int]) -> list[pairs.Group]:
        """The network is between nodes, however many tasks each has."""
        nodes: dict[int, list[int]] = {}
        for number in members:
            nodes.setdefault(self._tasks[number].node_index, []).append(number)
        return [tuple(numbers) for numbers in nodes.values()]

    def _probe(
        self, nodes: Sequence[pairs.Group], of_nodes: Sequence[pairs.Group]
    ) -> list[float | None]:
        groups = [tuple(task for node in group for task in nodes[node]) for group in of_nodes]
        parts = self._run(groups, train=False)
        speeds: list[float | None] = []
        for group in groups:
            if any(number not in parts or _failed(parts[number]) for number in group):
                speeds.append(None)
            else:
                speeds.append(parts[group[0]].stages[0].figures["bus_gb_per_second"])
        return speeds

    def _run(self, groups: Sequence[pairs.Group], *, train: bool) -> dict[int, Part]:
        """Ranks start first and then learn where to meet, so that a slow import stalls nobody."""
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
        return {
            number: records.load(Part, answer)
            for number, answer in self._heard(self._ask(orders)).items()
        }

    def _accuse(
        self, groups: Sequence[pairs.Group], culprits: pairs.Culprits, *, failed: bool
    ) -> list[Finding]:
        verb = "fails" if failed else "is slow"
        names = [self._tasks[group[0]].node for group in groups]
        nodes = [names[number] for number in culprits.nodes]
        links = [[names[number] for number in link] for link in culprits.links]
        self._excluded += nodes
        if len(names) > 2:  # of two, neither is known to be good
            self._excluded += [second for _, second in links]
        evidence = []
        if nodes:
            evidence.append(f"{hostlist.compress(nodes)} {verb} with each of two partners")
        evidence += [f"the link between {first} and {second} {verb}" for first, second in links[:8]]
        if culprits.everywhere:
            evidence.append("every pair of nodes fails, so the cause is common to all")
        if not evidence:
            return []
        return [observed("bad-node-or-link", evidence, variant=None if failed else "slow")]

    def _merged(self, findings: Mapping[int, Sequence[Finding]]) -> list[Finding]:
        by_node: dict[str, list[Finding]] = {}
        for number, found in findings.items():
            by_node.setdefault(self._tasks[number].node, []).extend(found)
        return merge_findings(by_node)

    def _heard(self, answers: Mapping[int, Message | None]) -> dict[int, Message]:
        gone = [number for number, answer in answers.items() if answer is None]
        for group in self._by_proof(gone):
            nodes = self._nodes(group)
            self._blame([went_silent(hostlist.compress(nodes))], nodes, group)
        return {number: answer for number, answer in answers.items() if answer is not None}


def _failed(part: Part) -> bool:
    return any(stage.status == "fail" for stage in part.stages)


def went_silent(nodes: str) -> Finding:
    return observed("node-lost", [f"envfix on {nodes} ended or fell silent"], "likely")
