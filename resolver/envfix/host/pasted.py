"""What pasted text says of its machine: the output of nvidia-smi and of torch's collect_env."""

import re
from dataclasses import dataclass

from envfix.long_lines import without_long_lines

_NUMBER = r"([0-9]{1,4}(?:\.[0-9]{1,4})+)"
_TABLE_ROW = re.compile(
    r"^[ \t>]*\|[ \t]+([0-9]{1,2})[ \t]+(\S(?:.*?\S)??)[ \t]+(?:on|off|wddm|tcc|n/a)[ \t]*"
    r"\|\s*[0-9a-f]{4,8}:",
    re.I | re.M,
)
_LIST_ROW = re.compile(r"\bGPU ([0-9]{1,2}): ([^\r\n]*?\S)[ \t\r]*(?:\(UUID.*)?$", re.I | re.M)


@dataclass(frozen=True)
class PastedHost:
    driver: str | None
    cuda: str | None
    gpus: dict[int, str]  # names under their indices; nvidia-smi cuts long ones short with "..."
    driver_mismatch: bool
    glibc: str | None
    kernel: str | None
    platform: str | None
    other_system: str | None
    looked_for_gpus: bool

    @property
    def has_gpu_facts(self) -> bool:
        return bool(self.driver or self.gpus or self.driver_mismatch or self.looked_for_gpus)


def parse_host(text: str) -> PastedHost:
    """Takes whatever facts `text` holds; any of them may be missing."""
    text = without_long_lines(text)

    def first(pattern: str) -> str | None:
        found = re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
        return found[1] if found else None

    machine = first(r"python platform: *linux-\S*?-(x86_64|aarch64|ppc64le)")
    return PastedHost(
        driver=first(r"(?:driver|kmd) version *: *([0-9]{3,4}(?:\.[0-9]{1,4})+)"),
        cuda=first(rf"nvidia-smi .*cuda (?:umd )?version: *{_NUMBER}"),
        gpus=_gpu_names(text),
        driver_mismatch=bool(first("(driver/library version mismatch)")),
        glibc=first(rf"libc version: *glibc-{_NUMBER}") or first(rf"^ldd \(.*\) {_NUMBER}"),
        kernel=first(rf"python platform: *linux-{_NUMBER}"),
        platform=_platform(machine),
        other_system=first(r"^(?:os|python platform): *(?:microsoft )?(windows|macos|mac osx)"),
        looked_for_gpus=bool(first("(gpu models and configuration:)")),
    )


def _gpu_names(text: str) -> dict[int, str]:
    """A GPU that is named twice keeps the longer name: the other may have been cut short."""
    names: dict[int, str] = {}
    for digits, name in [*_TABLE_ROW.findall(text), *_LIST_ROW.findall(text)]:
        index = int(digits)
        if len(name) >= len(names.get(index, "")):
            names[index] = name
    return dict(sorted(names.items()))


def _platform(machine: str | None) -> str | None:
    if not machine:
        return None
    if machine.lower() == "x86_64":
        return "linux-64"
    return f"linux-{machine.lower()}"
