"""Puts the running batch job back into Slurm's queue."""

import re
import subprocess
from collections.abc import Mapping, Sequence

from envfix.base.errors import Unavailable
from envfix.host import hostlist

_PATIENCE = 60  # seconds


class BatchJob:
    """The job that `environ` belongs to, as the controller has it now."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = dict(environ)
        self.id = environ.get("SLURM_JOB_ID", "")
        if "SLURM_ARRAY_TASK_ID" in environ:  # the last task's own number names the whole array
            self.id = f"{environ.get('SLURM_ARRAY_JOB_ID')}_{environ['SLURM_ARRAY_TASK_ID']}"
        if not re.fullmatch(r"[0-9]+(_[0-9]+)?", self.id):
            raise Unavailable("this is not a Slurm job")
        shown = self._scontrol(f"show job {self.id}")
        fields = dict(reversed(re.findall(r"\b(\w+)=(\S*)", shown)))
        if fields.get("BatchFlag", "0") == "0":
            raise Unavailable("Slurm requeues only jobs that sbatch started")
        if fields.get("Requeue") == "0":
            raise Unavailable("the job may not be requeued; submit it with sbatch --requeue")
        self.restarts = int(fields.get("Restarts", 0))
        self.is_running = fields.get("JobState") == "RUNNING"
        self.start_time = fields.get("StartTime", "")
        # These may have spaces, and so end their lines.
        self.log_patterns = set(re.findall(r"^\s*Std(?:Out|Err)=(.+)", shown, re.MULTILINE))
        self._excluded = _nodes(fields.get("ExcNodeList", ""))
        self._partition, self._size = fields.get("Partition", ""), fields.get("NumNodes", "")
        self._required = _nodes(fields.get("ReqNodeList", ""))

    def appends_to_logs(self) -> bool:
        """Otherwise Slurm empties each log as it opens it. Both kinds are opened with O_APPEND."""
        if mode := self._environ.get("SLURM_OPEN_MODE"):
            return mode.lower().startswith("a")
        return bool(re.search(r"JobFileAppend\s*=\s*(?i:1|yes)", self._scontrol("show config")))

    def steps(self) -> set[str]:
        """Those that are running, by number. The script's own is `batch`."""
        return set(re.findall(r"\bStepId=[0-9_+]+\.(\w+)", self._scontrol(f"show step {self.id}")))

    def check_exclusion(self, nodes: Sequence[str]) -> None:
        if required := set(nodes) & set(self._required):
            raise Unavailable(f"the job asks for {hostlist.compress(required)} with --nodelist")
        if odd := [node for node in nodes if not re.fullmatch(r"[\w.-]+", node)]:
            raise Unavailable(f"{odd[0]} is no name of a node")
        if nodes and self._size.isdecimal():
            shown = self._scontrol(f"show partition {self._partition}")
            if found := re.search(r"^\s*Nodes=(\S+)", shown, re.MULTILINE):
                left = set(_nodes(found[1])) - {*self._excluded, *nodes}
                if len(left) < int(self._size):
                    without = hostlist.compress(nodes)
                    raise Unavailable(
                        f"without {without}, its partition has too few nodes for the job"
                    )

    def requeue(self, exclude: Sequence[str]) -> None:
        """Slurm now ends this process too.

        Only a waiting job's exclusions can be changed, so one scontrol gets both commands at once.
        """
        commands = [f"requeue {self.id}"]
        if exclude:
            nodes = hostlist.compress([*self._excluded, *exclude])
            commands.append(f"update JobId={self.id} ExcNodeList={nodes}")
        self._scontrol(*commands)

    def _scontrol(self, *commands: str) -> str:
        try:
            done = subprocess.run(
                ["scontrol"],
                input="".join(f"{command}\n" for command in commands),
                env=self._environ,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE,
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"cannot run scontrol: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise Unavailable(f"scontrol did not answer in {_PATIENCE} s") from None
        if done.returncode > 0:
            raise Unavailable(f"scontrol: {done.stderr.strip() or done.stdout.strip()}")
        return done.stdout


def _nodes(text: str) -> list[str]:
    return [] if text == "(null)" else hostlist.expand(text)
