"""Gathers the tasks' documents in task 0. srun forwards output in pieces of 1 KiB, which many writers would mix."""

from envfix.burnin.cluster import wire
from envfix.host.launcher import Launch

_PATIENCE = 20  # a task may spend 12 s on a hung NVML before it comes


def gather(launch: Launch, document: wire.Message) -> list[wire.Message]:
    """The documents that this task is to print: all that arrived, or none, or its own if task 0 did not take it."""
    if launch.task:
        line = wire.join(launch, {"document": document}, _PATIENCE)
        return [] if line and line.receive() else [document]
    arrived = wire.admit(wire.listen(launch), launch, _PATIENCE, launch.tasks - 1)
    for line, _ in arrived.values():
        line.send({"do": "leave"})
    for line, _ in arrived.values():
        line.receive(5)
    return [document, *(hello["document"] for _, hello in arrived.values())]
