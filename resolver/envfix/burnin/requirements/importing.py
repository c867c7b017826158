"""Has the environment's Python import groups of targets, each group in a fresh process."""

import contextlib
import json
import re
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.base import records
from envfix.burnin.commands import Command, Exit, run_all
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements import exercises
from envfix.diagnose.logs.lines import without_secrets
from envfix.host import procfs
from envfix.host.limits import read_limits

_SCRIPT = Path(__file__).parents[1] / "workload/importer.py"
_MOST_AT_ONCE = 16
_MEMORY_OF_ONE = 1 << 30  # an import of torch or TensorFlow takes most of this
_LONGEST_LINE = 300
_LAST_WORDS = 5  # lines
OWN_COMMAND = "your command"  # the target, and the name, of a failure that the user has brought
_DEEPER = ("!use:", "!parts:", "!function")
# Some packages report to their makers as they are imported. The user did not ask for this import.
_NO_REPORTS = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_ERROR_REPORTING": "false",
}


@dataclass(frozen=True)
class ImportException:
    """One exception."""

    kind: str
    message: str
    modules: tuple[str, ...]  # of its traceback, the outermost first
    has_cause: bool  # it was raised `from` the next one, and not merely while handling it
    line: str = ""  # the source of its innermost frame

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class ImportFailure:
    """An import that raised, or whose process ended or hung."""

    target: str
    chain: tuple[ImportException, ...] = ()  # the last exception first
    exit: Exit | None = None
    last_sought: str = ""
    after: str = ""  # a module without whose earlier import it does not fail

    def __str__(self) -> str:
        action = self.statement if self.is_use else f"`{self.statement}`"
        return f"{action}: {self.summary}"

    @property
    def root(self) -> ImportException | None:
        """The exception that the others only wrap, as lazy modules do."""
        return next((link for link in self.chain if not link.has_cause), None)

    @property
    def text(self) -> str:
        """Its exceptions. A module that ends the process on purpose has just printed why."""
        lines = [*map(str, self.chain)]
        code = self.exit.code if self.exit else None
        if self.exit and code is not None and (code >= 0 or code == -signal.SIGABRT):
            before_stack = re.split("Fatal Python error|Traceback ", self.exit.tail)[0]
            lines += before_stack.strip().splitlines()[-_LAST_WORDS:]
        return "\n".join(lines)

    @property
    def is_use(self) -> bool:
        """Whether it is more than an import that failed."""
        return self.is_function or self.target.startswith(("!use:", OWN_COMMAND))

    @property
    def is_function(self) -> bool:
        """Whether it is a library's function that was read, and would fail if it were called."""
        return self.target.startswith("!function:")

    @property
    def statement(self) -> str:
        module, _, name = self.target.partition(":")
        if self.target == OWN_COMMAND:
            return OWN_COMMAND
        if self.is_function:
            return f"a call of {name.replace(':', '.')}"
        if self.after:
            return f"import {self.after}, {module}"
        if step := exercises.step_of(self.target):
            return step.description
        if name.endswith("()"):
            return f"{module}.{name}"
        return f"from {module} import {name}" if name else f"import {module}"

    @property
    def complaint(self) -> str:
        """What stays the same while a fault does. Numbers may be those of versions that moved."""
        return f"{self.target}: {self.gist}"

    @property
    def gist(self) -> str:
        return re.sub(r"\S*/\S*|0x\w+|[0-9]", "", self.summary)

    @property
    def summary(self) -> str:
        if not self.chain:
            if self.target == OWN_COMMAND:
                return f"it {self.exit}"
            if exercises.step_of(self.target):
                return f"Python {self.exit}"
            return f"Python {self.exit}, while it imported {self.last_sought or 'nothing'}"
        words = " ".join(without_secrets(str(self.root or self.chain[-1])).split())
        return words if len(words) <= _LONGEST_LINE else f"{words[:_LONGEST_LINE]}..."


@dataclass(frozen=True)
class Imported:
    """What became of one group. Targets after a crash or a hang were not tried."""

    failures: tuple[ImportFailure, ...]
    sought: tuple[str, ...]  # the top-level modules that were looked for
    seconds: float
    deeper: tuple[ImportFailure, ...] = ()  # of its exercises and parts, which deeper.py judges
    used: tuple[str, ...] = ()  # the steps of exercises that have worked


def import_all(
    groups: Mapping[str, Sequence[str]],
    python: Path,
    folder: Path,
    environ: Mapping[str, str],
    options: BurninOptions,
    advance: Callable[[int], None] = lambda amount: None,
) -> dict[str, Imported]:
    """`folder` is from `guarded_folder`, and gets a log for each group."""
    # The script's folder leads sys.path, so it holds nothing else.
    script = folder / "script" / "envfix_importer.py"
    script.parent.mkdir(exist_ok=True)
    shutil.copyfile(_SCRIPT, script)
    shutil.copyfile(_SCRIPT.with_name("references.py"), script.with_name("envfix_references.py"))
    exercises.copy_to(script.parent)
    environ, commands = {**_NO_REPORTS, **environ}, []
    for number, (name, targets) in enumerate(groups.items(), len(list(folder.glob("*/cwd")))):
        place = folder / f"{number}-{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:80]}"
        (place / "cwd").mkdir(parents=True)
        (place / "targets.json").write_text(json.dumps(list(targets)))
        own_environ = None
        if any(map(exercises.step_of, targets)):
            own_environ = exercises.confined(environ, place, on_gpu=options.gpus != 0)
        commands.append(
            Command(
                [python, "-u", script, place],
                cwd=place / "cwd",
                log=place / "log",
                pulse=place / "sought",
                idle_timeout=options.stall_timeout,
                busy_timeout=max(options.stall_timeout, options.import_timeout),
                stack_signal=signal.SIGUSR2,
                environ=own_environ,
            )
        )
    exits = run_all(commands, folder, environ, at_once(environ), advance)
    return {
        name: _read(command.log.parent, groups[name], ended)
        for name, command, ended in zip(groups, commands, exits, strict=True)
    }


def at_once(environ: Mapping[str, str]) -> int:
    limits = read_limits(environ)[0]
    by_memory = limits.memory_bytes // _MEMORY_OF_ONE if limits.memory_bytes else _MOST_AT_ONCE
    return max(1, min(int(limits.cpus or 1), by_memory, _MOST_AT_ONCE))


def _read(place: Path, targets: Sequence[str], ended: Exit) -> Imported:
    sought = procfs.read(place / "sought").split()
    results = []
    with contextlib.suppress(ValueError):  # the last line was cut short
        for line in procfs.read(place / "results").splitlines():
            results.append(records.load(dict[str, tuple[ImportException, ...]], json.loads(line)))
    failures: list[ImportFailure] = []
    deeper: list[ImportFailure] = []
    used = []
    for target, chains in zip(targets, results, strict=False):
        for part, chain in chains.items():
            failure = ImportFailure(part, chain, ended if chain[0].kind == "SystemExit" else None)
            (deeper if target.startswith(_DEEPER) else failures).append(failure)
        if not chains and exercises.step_of(target):
            used.append(target)
    if len(results) < len(targets):
        target, last = targets[len(results)], sought[-1] if sought else ""
        failure = ImportFailure(target, exit=ended, last_sought=last)
        (deeper if target.startswith(_DEEPER) else failures).append(failure)
    top_level = sorted({name.partition(".")[0] for name in sought})
    return Imported(tuple(failures), tuple(top_level), ended.seconds, tuple(deeper), tuple(used))
