"""The supervisor's part of the teardown stage: what is still there once the ranks have gone."""

from collections.abc import Collection, Iterable

from envfix.base.text import redact
from envfix.burnin import processes
from envfix.burnin.plan import OutOfTime
from envfix.burnin.ranks import Ranks
from envfix.host import nvml, sensors
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

_GRACE = 5  # seconds; torch's shared-memory manager takes two to notice that its clients have gone
_LINES_SHOWN = 8


def leftovers(ranks: Ranks, inodes: Collection[int]) -> list[Finding]:
    """`inodes` are those of the shared memory that the ranks held before they left."""
    evidence = []
    patience = ranks.setup.options.within_deadline(processes.EXIT_SECONDS)
    left = processes.wait_until_idle(ranks.folder, ranks.pids, _GRACE, patience)
    if left and not ranks.setup.options.within_deadline(1):
        raise OutOfTime
    for process in left:
        command = process.file("cmdline").replace("\0", " ")
        evidence.append(f"process {process.pid} is still running: {redact(command)[:100]}")
    for path in processes.shm_files(ranks.folder, (), inodes):
        # LLVM's OpenMP runtime leaves a file for every forked worker, healthy or not.
        if not path.name.startswith("__KMP"):
            evidence.append(f"{path} was left behind")
    if ranks.setup.gpus:
        ours = {int(path.stem) for path in ranks.folder.glob("*.status")}
        timeout = ranks.setup.options.within_deadline(nvml.DEADLINE)
        evidence += [
            f"process {pid} still holds {gpu}" for pid, gpu in sensors.gpu_holders(ours, timeout)
        ]
    return [observed("burnin-leftovers", evidence[:_LINES_SHOWN])] if evidence else []


def unkillable(left: Iterable[sensors.Process]) -> list[Finding]:
    evidence = [f"process {process.pid} is in state {process.state}" for process in left]
    return [observed("burnin-unkillable", evidence)] if evidence else []
