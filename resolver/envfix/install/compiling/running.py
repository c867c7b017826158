"""Runs one build, writing its log and showing how far ninja is."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from envfix.base.build_keeper import build_keeper
from envfix.base.progress import Progress
from envfix.base.text import redact

_STEP = re.compile(r"(?:DEBUG )?\[([0-9]+)/([0-9]+)\] ")
_PART = re.compile(r"(?:DEBUG )?building '([\w.]+)' extension")  # all that shows without ninja
_CREDENTIAL = re.compile(r"(?i)(\b\w*(?:TOKEN|SECRET|PASSWORD|API_?KEY)\w*\W{1,4})[^\s'\"]{8,}")


def run_build(
    name: str, command: Sequence[str], variables: Mapping[str, str], log: Path, progress: Progress
) -> bool:
    """Whether it succeeded. However this ends, no compiler is left running."""
    with (
        build_keeper() as mark,
        log.open("w", buffering=1) as file,
        subprocess.Popen(
            command,
            env={**variables, **mark},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as build,
    ):
        try:
            for line in build.stdout or ():
                file.write(_CREDENTIAL.sub(r"\1***", redact(line)))
                if step := _STEP.match(line):
                    progress.notice(f"  {name}: {step[1]} of {step[2]} files")
                elif part := _PART.match(line):
                    progress.notice(f"  {name}: {part[1]}")
            return build.wait() == 0
        finally:
            if build.poll() is None:
                # ninja passes this on to the compilers, which have process groups of their own.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(build.pid, signal.SIGTERM)
