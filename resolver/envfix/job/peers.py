"""Whether a task's ranks have peers in other tasks, without which they cannot go on."""

from collections.abc import Mapping

from envfix.diagnose.ranks import places
from envfix.host import sensors
from envfix.job.messages import World
from envfix.job.process_table import ProcessTable
from envfix.job.snapshot import ProcessSnapshot, number_in

_LONGEST_JOIN = 15  # seconds; a group within one task is made sooner


class Peers:
    """RANK and WORLD_SIZE alone do not tell: independent tasks use them to share out their work."""

    def __init__(self, environ: Mapping[str, str], timeout: float, *, is_hooked: bool) -> None:
        self.is_hooked = is_hooked
        self.is_tied = "TORCHELASTIC_RUN_ID" in environ  # torchrun ends all ranks if one fails
        self.world = World()
        self._longest_join = min(timeout / 2, _LONGEST_JOIN)
        self._has_joined = False
        self._joining = 0.0  # seconds

    @property
    def is_distributed(self) -> bool:
        if self.is_tied:
            return True
        if self.world.size and self.world.here >= self.world.size:
            return False
        if self._joining > self._longest_join:
            return True
        return self.world.size > 0 and (self._has_joined or not self.is_hooked)

    def note(self, processes: ProcessTable, seconds: float) -> None:
        self._count(processes)
        waiting = [processes.snapshots[pid] for pid in processes.leaders] or [
            seen for seen in processes.snapshots.values() if seen.stack
        ]
        if waiting:
            self._joining = self._joining + seconds if all(map(self._is_joining, waiting)) else 0

    def note_end(self, processes: ProcessTable) -> None:
        self._count(processes)
        # Without a look in time, a rank has a number only if it told its group as it ended.
        self._has_joined |= not self.world.rendezvous or any(
            places.call_of(rank.stack) for rank in processes.ended.values()
        )

    def _count(self, processes: ProcessTable) -> None:
        world = (
            self.world if self.world.size == processes.world_size else World(processes.world_size)
        )
        here, rendezvous = len({*processes.numbers.values(), *processes.ended}), world.rendezvous
        for seen in map(processes.snapshots.__getitem__, processes.numbers):
            by_torchrun = number_in(seen.variables, "LOCAL_WORLD_SIZE") or 0
            self._has_joined |= bool(seen.group_size or by_torchrun)
            if not self.is_tied:  # or that torchrun is not this task's
                here = max(here, by_torchrun)
            rendezvous = ":".join(
                seen.variables.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT")
            )
        self.world = World(world.size, max(here, world.here), rendezvous)

    def _is_joining(self, seen: ProcessSnapshot) -> bool:
        if seen.is_hooked and seen.has_run is None:
            # Older releases of torch hold the GIL while they wait, so that no stack is known.
            process = sensors.Process.read(seen.pid)
            return bool(self.world.size and process and process.state == "S")
        if any("torch/distributed/elastic/rendezvous/" in frame.file for frame in seen.stack):
            return True
        return places.call_of(seen.stack) == "init_process_group"
