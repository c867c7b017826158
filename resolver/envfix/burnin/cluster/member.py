"""Every task's part: reports to task 0, and carries out its orders on this node."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from envfix.base import records
from envfix.base.errors import EnvfixError
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names
from envfix.burnin import causes, observations, report, transports
from envfix.burnin.cluster import unproven
from envfix.burnin.cluster.compare import traits_of
from envfix.burnin.cluster.director import Director, went_silent
from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.burnin.plan import IMPORT, BurninOptions, Step
from envfix.burnin.ranks import Ranks, StepResult, free_port
from envfix.burnin.report import Report
from envfix.burnin.session import BurninSession
from envfix.environment.activation import activated
from envfix.environment.reader import read_prefix
from envfix.host.launcher import Launch
from envfix.host.model import Host
from envfix.host.peers import wire
from envfix.host.peers.connection import Connection, Message
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, Verdict, errors_among, verdict
from envfix.knowledge.observations import observed


@contextlib.contextmanager
def burn_in_together(
    db: Database,
    host: Host,
    launch: Launch,
    prefix: Path,
    options: BurninOptions,
    environ: Mapping[str, str],
    progress: Progress,
) -> Iterator[Report | Verdict]:
    """Yields the report to the task that is to print it, and the verdict to the others.

    They get it only after the report is out, because a launcher ends all tasks as soon as one
    fails.
    """
    patience = options.join_timeout or options.stall_timeout
    hello: Message = {"node_index": launch.node_index, "traits": {}}
    hello |= {
        "gpus": [gpu.uuid or gpu.label for gpu in host.gpus],
        "gpu_names": [gpu.name or "?" for gpu in host.gpus],
        "sees_other_gpus": host.hidden_gpus > 0,
    }
    try:
        hello["traits"] = traits_of(
            db, host, read_prefix(prefix), activated(prefix.resolve(), environ)
        )
    except EnvfixError as error:
        hello["problem"] = error.message
    progress = progress if launch.task == 0 else QUIET
    open_session = partial(BurninSession, db, host, prefix, environ=environ, progress=progress)
    if launch.task:
        yield _follow(launch, hello, patience, open_session, options)
        return
    ours, directors = Connection.pair()
    own = wire.Peer(0, launch.node, directors, may_be_a_stranger=False)
    others: list[Connection] = []
    direct = partial(
        _direct, wire.Listener(launch), launch, options, patience, (own, hello), others
    )
    directing = _in_background(direct)
    with contextlib.closing(ours):
        _serve(ours, launch, hello, open_session, options)
    result = directing.result()
    try:
        yield result
    finally:
        for other in others:
            other.send({"do": "leave", "verdict": verdict(result.findings, result.skipped)})
        wire.await_hang_ups(others)


def _follow(
    launch: Launch,
    hello: Message,
    patience: float,
    open_session: Callable[..., BurninSession],
    options: BurninOptions,
) -> Report | Verdict:
    """The part of any task but 0."""
    search, name = wire.CoordinatorSearch(launch, patience, hello), launch.node_names[0]
    head = search.best_peer()
    if not head:
        evidence = [f"{launch.node} could not reach {name} at {launch.head}"]
        if search.met_no_proof:
            evidence.append(f"something answered, but without proof; {search.keys.advice()}")
        return Report.without_stages("unknown", [observed("node-missing", evidence)])
    with contextlib.closing(head.line):
        last, alone = _serve(head.line, launch, hello, open_session, options)
    if head.line.is_proven:
        return last["verdict"] if last else Report.without_stages("unknown", [went_silent(name)])
    # The verdict may be a stranger's, so only what this task has seen for itself can fail it.
    if problem := hello.get("problem"):
        finding = observed("node-lacks-environment", [f"on {launch.node}: {problem}"])
        return Report.without_stages("unknown", [finding])
    if alone and errors_among(alone.findings):
        return alone
    return (
        "warn" if last else Report.without_stages("unknown", [unproven.doubted(went_silent(name))])
    )


def _in_background(work: Callable[[], Report]) -> Future[Report]:
    future: Future[Report] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _direct(
    listener: wire.Listener,
    launch: Launch,
    options: BurninOptions,
    patience: float,
    own: tuple[wire.Peer, Message],
    others: list[Connection],
) -> Report:
    started = time.monotonic()
    try:
        arrived = wire.admit(listener, launch.tasks - 1, patience)
        others += [peer.line for peer, _ in arrived.values()]
        arrived = {0: own} | arrived
        lines = {number: peer.line for number, (peer, _) in arrived.items()}
        tasks = {number: _task(launch, peer, hello) for number, (peer, hello) in arrived.items()}
        ask = partial(_ask, lines, options, started)
        together = options.asks_for("collectives") or options.asks_for("ddp")
        result = Director(
            launch, tasks, ask, options.gpus, triage=options.triage, together=together
        ).run()
    finally:
        own[0].line.send({"do": "leave"})
    if numbers := [str(number) for number, task in tasks.items() if not task.is_proven]:
        what = f"proof that task {join_names(numbers)} belongs to this job"
        result = replace(result, skipped=(*result.skipped, Skipped(what, listener.keys.advice())))
    return result


def _task(launch: Launch, peer: wire.Peer, hello: Message) -> ClusterTask:
    # Tasks on this node may have come over loopback, which is no address to give to the others.
    address = launch.head if hello.get("node_index") == launch.node_index else peer.line.peer
    known = {"node": peer.node, "address": address, "is_proven": peer.line.is_proven}
    try:
        return records.load(ClusterTask, hello | known, ignore_unknown=True)
    except ValueError:
        problem = "its task did not describe it"
        return ClusterTask(
            peer.node, -1, address, (), (), {}, problem, is_proven=peer.line.is_proven
        )


def _ask(
    lines: Mapping[int, Connection],
    options: BurninOptions,
    started: float,
    orders: Mapping[int, Message],
) -> dict[int, Message | None]:
    for number, order in orders.items():
        lines[number].send(order)
    answers = {number: lines[number].receive() for number in orders if lines[number].is_proven}
    # Heartbeats alone must not let a stranger keep everybody waiting.
    now = time.monotonic()
    deadline = now + unproven.allowance(options, now - started)
    for number in orders.keys() - answers.keys():
        answer = lines[number].receive(max(deadline - time.monotonic(), 0))
        is_sound = answer is not None and unproven.is_an_answer(answer, orders[number])
        answers[number] = answer if is_sound else None
    return {number: answers[number] for number in orders}


def _serve(
    line: Connection,
    launch: Launch,
    hello: Message,
    open_session: Callable[..., BurninSession],
    options: BurninOptions,
) -> tuple[Message | None, Report | None]:
    """Returns the order to leave, or None if task 0 has gone, and what this node did alone."""
    member = alone = None
    with contextlib.ExitStack() as stack:
        for order in _orders(line, launch, options, hello):
            if order["do"] == "leave":
                return order, alone
            if order["do"] == "alone":
                duration = options.duration if order["soak"] else 0
                own = replace(options, gpus=order["gpus"], duration=duration)
                session = stack.enter_context(open_session(options=own))
                member = stack.enter_context(contextlib.closing(_Member(session, options.duration)))
                alone = member.alone()
                line.send(records.plain(alone))
            elif member and order["do"] == "start":
                line.send({"port": member.start(order["first"], order["world"])})
            elif member:
                part = member.meet(order["address"], order["port"], train=order["train"])
                line.send(records.plain(part))
    return None, alone


def _orders(
    line: Connection, launch: Launch, options: BurninOptions, hello: Message
) -> Iterator[Message]:
    if line.is_proven:
        yield from iter(line.receive, None)
        return
    started = time.monotonic() - (options.join_timeout or options.stall_timeout)
    for done in itertools.count():
        order = line.receive(unproven.allowance(options, time.monotonic() - started))
        if order and order.get("do") != "leave":
            order = unproven.bounded(order, done, launch, options, len(hello["gpus"]))
        if not order:
            return
        yield order


class _Member:
    def __init__(self, session: BurninSession, duration: float) -> None:
        self._session, self._duration = session, duration
        self._ranks: Ranks | None = None
        self._imported: StepResult | None = None
        self._groups = 0

    def alone(self) -> Report:
        result, setup = self._session.run(), self._session.setup
        cpus = self._session.used.limits.cpus
        if cpus and cpus < setup.gpus and result.stages:
            evidence = [f"one task runs {setup.gpus} ranks on {cpus:g} cores"]
            result = replace(result, findings=(*result.findings, observed("few-cores", evidence)))
        return result

    def start(self, first: int, world: int) -> int:
        self.close()
        self._groups += 1
        session = self._session
        setup = replace(
            session.setup,
            first_rank=first,
            world=world,
            options=replace(session.setup.options, duration=self._duration),
        )
        is_fatal = partial(causes.is_fatal, session.db, session.situation)
        self._ranks = Ranks(setup, setup.ranks, session.folder / f"group{self._groups}", is_fatal)
        self._imported = self._ranks.run(IMPORT)
        return free_port()

    def meet(self, address: str, port: int, *, train: bool) -> Part:
        assert self._ranks is not None
        self._ranks.rendezvous = address, port
        with self._session.watched() as happened, contextlib.closing(self):
            part = self._run_steps(self._ranks, train=train)
        if errors_among(happened):
            self._session.keep_logs = True
            part = replace(part, own_fault=True, logs=str(self._session.folder))
        return replace(part, findings=(*happened, *part.findings))

    def _run_steps(self, ranks: Ranks, *, train: bool) -> Part:
        assert self._imported is not None
        session = self._session
        options, steps = session.setup.options, [Step("collectives")]
        if train and options.asks_for("ddp") and self._imported.figures:
            default = self._imported.figures[0]["default_start_method"]
            steps.append(Step("ddp", options.start_method or default))
        stages = []
        findings: list[Finding] = []
        for step in steps:
            name = f"{step.name} (all nodes)"
            with session.progress.step(f"Burn-in: {name}" if train else "Testing nodes in pairs"):
                result = self._imported if self._imported.failure else ranks.run(step)
            if failure := result.failure:
                session.keep_logs = True
                finding = causes.diagnose(
                    session.db, session.situation, ranks.setup, step, failure
                ).finding
                stages.append(replace(report.failed(result, finding), name=name))
                is_own = failure.outcome in ("signal", "wrong-result") or failure.stopped
                is_own = is_own or result is self._imported
                return Part(tuple(stages), (finding, *findings), is_own, str(session.folder))
            found = self._observe(ranks, result)
            findings += found
            stages.append(replace(report.passed(result, warned=bool(found)), name=name))
        return Part(tuple(stages), tuple(findings))

    def _observe(self, ranks: Ranks, result: StepResult) -> list[Finding]:
        if result.step.stage == "ddp":
            return list(observations.straggler_findings(result, ranks.setup))
        host = self._session.used
        return list(transports.link_findings(host, ranks.setup, result.transports, None))

    def close(self) -> None:
        if self._ranks:
            self._ranks.close()
            self._ranks = None
