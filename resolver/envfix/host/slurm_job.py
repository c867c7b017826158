"""Asks Slurm where a job's logs are, and how the job ended."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable

_ACCOUNTED = ("JobID", "JobIDRaw", "State", "ExitCode", "NodeList", "User", "WorkDir", "JobName")
_SEPARATOR = "\x1f"
_PATIENCE = 30  # seconds


@dataclass(frozen=True)
class SlurmJob:
    id: str
    state: str  # such as COMPLETED, FAILED, TIMEOUT or RUNNING
    exit_code: int
    signal: int  # 0 for none
    nodes: str
    logs: tuple[str, ...]

    def __str__(self) -> str:
        ending = f"signal {self.signal}" if self.signal else f"exit code {self.exit_code}"
        where = f" on {self.nodes}" if self.nodes else ""
        return f"Slurm: job {self.id}{where} is {self.state}, with {ending}"


def ask_about(job: str) -> SlurmJob:
    """The controller forgets a job minutes after its end. The accounting keeps it."""
    if not re.fullmatch(r"[0-9]{1,12}(_[0-9]{1,9})?", job):
        raise BadInput(f"{job} is not a job's number", hint="give one such as 4711 or 4711_3")
    if not shutil.which("scontrol") and not shutil.which("sacct"):
        hint = "run this on the cluster, or give the job's log file"
        raise Unavailable("--job needs Slurm's scontrol or sacct on the PATH", hint=hint)
    shown = _run("scontrol", "show", "job", job)
    fields = _from_controller(job, shown.stdout) or _from_accounting(job)
    if not fields:
        details = shown.stderr.strip().splitlines()[-1:]
        hint = "check the number, or give the job's log file"
        raise BadInput(f"Slurm has no record of job {job}", details=details, hint=hint)
    code, _, signal = fields["ExitCode"].partition(":")
    nodes = fields.get("NodeList", "")
    return SlurmJob(
        id=job,
        state=fields["State"].partition(" ")[0],
        exit_code=int(code),
        signal=int(signal or 0),
        nodes="" if nodes in ("(null)", "None assigned") else nodes,
        logs=_logs(job, fields),
    )


def _from_controller(job: str, shown: str) -> dict[str, str]:
    if len(re.findall(r"^JobId=", shown, re.MULTILINE)) > 1:
        raise BadInput(f"job {job} is an array", hint=f"name one of its tasks, as in {job}_0")
    fields = dict(re.findall(r"\b(JobId|JobState|ExitCode|NodeList|UserId)=(\S*)", shown))
    # These may have spaces, and so end their lines.
    fields |= re.findall(r"\b(JobName|WorkDir|StdOut|StdErr)=(.*)", shown)
    if "JobState" not in fields:
        return {}
    user = fields.get("UserId", "").partition("(")[0]
    return fields | {"State": fields["JobState"], "JobIDRaw": fields["JobId"], "User": user}


def _from_accounting(job: str) -> dict[str, str]:
    """It has known the logs' names since Slurm 24.05. An older sacct refuses those columns."""
    for columns in ((*_ACCOUNTED, "StdOut", "StdErr"), _ACCOUNTED):
        form = ["--parsable2", f"--delimiter={_SEPARATOR}", f"--format={','.join(columns)}"]
        answer = _run("sacct", "--jobs", job, "--allocations", "--noheader", *form).stdout
        rows = [row.split(_SEPARATOR) for row in answer.split("\n") if _SEPARATOR in row]
        if len({row[0] for row in rows}) > 1:
            raise BadInput(f"job {job} is an array", hint=f"name one of its tasks, as in {job}_0")
        if rows and len(rows[-1]) == len(columns):
            return dict(zip(columns, rows[-1], strict=True))
    return {}


def _logs(job: str, fields: dict[str, str]) -> tuple[str, ...]:
    """Those that exist. Without their names, the files that have the job's number in theirs."""
    folder = Path(fields.get("WorkDir", "."))
    named = [_expanded(fields[key], job, fields) for key in ("StdOut", "StdErr") if fields.get(key)]
    found = [folder / name for name in dict.fromkeys(named) if (folder / name).is_file()]
    if not found:
        numbered = [*folder.glob(f"*{job}*"), *folder.glob(f"*log*/*{job}*")]
        has_number = re.compile(rf"(?<![0-9]){job}(?![0-9]).*\.(?:out|err|log)$")
        found = sorted(path for path in numbered if has_number.search(path.name))
    return tuple(map(str, found))


def _expanded(pattern: str, job: str, fields: dict[str, str]) -> str:
    """sbatch's file name pattern, as in slurm-%j.out."""
    array, _, task = job.partition("_")
    values = {"j": fields["JobIDRaw"], "A": array, "a": task, "%": "%"}
    values |= {"x": fields.get("JobName", ""), "u": fields["User"]}

    def replaced(field: re.Match[str]) -> str:
        return values[field[2]].zfill(int(field[1] or 0))

    return re.sub(r"%([0-9]?)([jAaxu%])", replaced, pattern)


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    if not shutil.which(command[0]):
        return subprocess.CompletedProcess(command, 127, "", "")
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{command[0]} did not answer in {_PATIENCE} s") from None
