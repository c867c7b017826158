"""Gathers the tasks' documents in task 0. srun would mix them, in pieces of 1 KiB."""

from collections.abc import Callable

from envfix.base.text import join_names
from envfix.host.launcher import Launch
from envfix.host.peers import wire
from envfix.host.peers.connection import Message

_PATIENCE = 20  # a task may spend 12 s on a hung NVML before it comes


def gather(
    launch: Launch, document: Message, warn: Callable[[str], None] = lambda text: None
) -> list[Message]:
    """What this task is to print: all that arrived, nothing, or its own if nobody took that."""
    if launch.task:
        head = wire.CoordinatorSearch(launch, _PATIENCE, document).best_peer()
        return [] if head and head.line.receive(2 * _PATIENCE) else [document]
    listener = wire.Listener(launch)
    arrived = wire.admit(listener, launch.tasks - 1, _PATIENCE).values()
    for peer, _ in arrived:
        peer.line.send({"do": "leave"})
    wire.await_hang_ups(peer.line for peer, _ in arrived)
    if unproven := [str(peer.task) for peer, _ in arrived if not peer.line.is_proven]:
        who = f"task {join_names(unproven)}"
        warn(f"the profiles of {who} are unproven; {listener.keys.advice()}")
    return [document, *(theirs for _, theirs in arrived if theirs)]
