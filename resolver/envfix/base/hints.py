"""Commands that are safe to paste."""

from collections.abc import Iterable
from pathlib import Path

from envfix.base.text import redact, shell_quoted


def project_command(name: str, words: Iterable[str], lock: Path, prefix: Path | None) -> str:
    """An envfix command, with the -o and -p that it needs to reach this lock and environment."""
    command = ["envfix", name, *words]
    if name == "lock" or lock != Path("env.lock"):
        command += ["-o", str(lock)]
    if prefix not in (None, Path("env")):
        command += ["-p", str(prefix)]
    return " ".join(shell_quoted(redact(word)) for word in command)
