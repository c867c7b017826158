"""What the hook and envfix agree on.

A process connects to the socket and sends a greeting. envfix then asks with one letter, and gets
one line of JSON:

    g   a glance: the stack, and whether it has run
    r   a glance and the flight recorder
    d   details: those, and the frames' counters and tensors

Each process also has the files PID.stack for faulthandler, PID.last for how it ended, and
PID.recorder for that server.
"""

import signal

SOCKET_NAME = "monitor"
STACK_SIGNAL = signal.SIGRTMIN + 5
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
