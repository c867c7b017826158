"""Gathers the tasks' documents in task 0. srun would mix them, in pieces of 1 KiB."""

from envfix.burnin.cluster import wire
from envfix.host.launcher import Launch

_PATIENCE = 20  # a task may spend 12 s on a hung NVML before it comes


def gather(launch: Launch, document: wire.Message) -> list[wire.Message]:
    """What this task is to print: all that arrived, nothing, or its own if nobody took that."""
    if launch.task:
        line = wire.join(launch, {"document": document}, _PATIENCE)
        return [] if line and line.receive() else [document]
    arrived = wire.admit(wire.listen(launch), launch, _PATIENCE, launch.tasks - 1)
    for line, _ in arrived.values():
        line.send({"do": "leave"})
    for line, _ in arrived.values():
        line.receive(5)
    return [document, *(hello["document"] for _, hello in arrived.values())]
