"""The memory that a process really holds."""

import ctypes
import re


def held() -> int:
    """Anonymous memory, after malloc has given back what it can.

    Without that, freed samples fragment the heap and look like a leak for dozens of epochs. Unlike
    PSS, the figure does not rise when a forked worker merely touches pages that it shares with its
    rank.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    with open("/proc/self/status") as status:
        kibibytes = re.findall(r"(?:RssAnon|VmSwap):\s*([0-9]+)", status.read())
    return sum(int(size) * 1024 for size in kibibytes)
