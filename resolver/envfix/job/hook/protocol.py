"""What the hook and envfix agree on.

A process connects to the socket and sends a greeting, which has its pid and the launcher's
variables. envfix then asks with one letter, and gets one line of JSON:

    g   a glance: the stack, and whether it has run
    r   a glance and the flight recorder
    d   details: those, and the frames' counters and tensors

A process that stops answering for good hangs up. It leaves how it ended in the file PID.last.
"""

SOCKET_NAME = "monitor"
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
