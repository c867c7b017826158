"""The options that say which machines a command is about."""

from pathlib import Path

from envfix.advice.machines import TargetOptions
from envfix.files import read_input
from envfix.host.profile import kinds_of_host, parse_profiles


def target_options(
    hosts: list[Path] | None, gpu_models: list[str] | None, driver: str | None, glibc: str | None, *, each: bool = False
) -> TargetOptions:
    """Without `each`, profiles that are alike to a lock become one."""
    parse = parse_profiles if each else kinds_of_host
    profiles = [host for path in hosts or () for host in parse(read_input(path, "host profile"), str(path))]
    return TargetOptions(tuple(profiles), tuple(gpu_models or ()), driver, glibc)
