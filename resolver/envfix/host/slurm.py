"""What Slurm's variables say about the job on this node."""

from collections.abc import Mapping


def _slurm_memory_request(environ: Mapping[str, str]) -> int | None:
    """The memory that the job asked Slurm for, in bytes.

    It is enforced by a cgroup on some clusters and by polling on others.
    """

    def number(name: str) -> int:
        text = environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    mebibytes = (
        number("SLURM_MEM_PER_NODE")
        or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
        or number("SLURM_MEM_PER_GPU") * number("SLURM_GPUS_ON_NODE")
    )
    if mebibytes == 0:  # also how a job asks for the whole node
        return None
    return mebibytes << 20
