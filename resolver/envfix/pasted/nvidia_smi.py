"""What pasted text says of its machine: nvidia-smi, collect_env and its kin, or typed lines."""

import re
from dataclasses import dataclass

from envfix.packages.versions import OLDEST_GLIBC, version
from envfix.pasted.gpus import PastedGpu, gpus_in, other_gpu_in
from envfix.pasted.lines import other_system_in, plain_text

_NUMBER = r"([0-9]{1,4}(?:\.[0-9]{1,4})+)"
_DRIVER = r"v?([3-9][0-9]{2}(?:\.[0-9]{1,4}){0,2})(?![0-9a-z])"
_DRIVER_LINES = (
    rf"(?:driver|kmd)[ _]version *: *{_DRIVER}",
    # A sentence about the driver that is needed does not say which one is there.
    rf"^(?!.*(?:need|requir|up(?:grad|dat)|least)).*?\bdrivers?(?: version)?[ :=-]+{_DRIVER}",
    rf"^nvrm version: .*? {_DRIVER}",
    rf"^nvidia [^,\n]*, {_DRIVER}(?:,|$)",  # nvidia-smi --format=csv
    rf"^nvidia-smi +{_DRIVER}",
)
_AVAILABLE = (
    r"(?:\b(?:cuda|gpu)[ _.](?:is[ _])?available(?:\(\)\)?)?\??(?: *[:=]+ *| +)"
    r"|^available: +"  # Lightning
    r"|^pytorch version \(gpu\?\): \S+ \()"  # Hugging Face
    r"(true|false|yes|no)\b"
)
_PLATFORM = r"\blinux-[0-9]\S*?-(x86_64|aarch64|ppc64le)"
_PROCESSOR = r"^(?:os|architecture|processor|platform)\b.*\b(x86_64|aarch64|ppc64le)\b"
_REPORT = r"^(os *:|sys\.platform|libc version|pytorch version|cuda used to build)"


@dataclass(frozen=True)
class PastedHost:
    driver: str | None
    cuda: str | None  # the newest that the driver knows
    gpus: tuple[PastedGpu, ...]
    driver_mismatch: bool
    glibc: str | None
    kernel: str | None
    platform: str | None
    other_system: str | None
    looked_for_gpus: bool
    other_gpu: str | None = None
    cuda_available: bool | None = None
    is_report: bool = False  # of a whole system, as against a list of packages
    driver_not_loaded: bool = False

    @property
    def has_gpu_facts(self) -> bool:
        has_failed = self.driver_mismatch or self.driver_not_loaded
        return bool(self.driver or self.gpus or has_failed or self.looked_for_gpus)

    @property
    def describes_machine(self) -> bool:
        """If so, nothing of the machine that reads the text may fill its gaps."""
        others = (self.cuda, self.other_gpu, self.platform, self.other_system)
        has_answer = self.cuda_available is not None
        return self.has_gpu_facts or self.is_report or has_answer or any(others)


def parse_host(text: str) -> PastedHost:
    """Takes whatever facts `text` holds; any of them may be missing."""
    text = plain_text(text)
    other_system = other_system_in(text)
    return PastedHost(
        driver=_first(text, *_DRIVER_LINES),
        cuda=_cuda(text),
        gpus=gpus_in(text),
        other_gpu=other_gpu_in(text),
        cuda_available=_cuda_available(text),
        driver_mismatch=bool(_first(text, "(driver/library version mismatch)")),
        driver_not_loaded=_is_driver_not_loaded(text),
        glibc=None if other_system else _glibc(text),
        kernel=_first(text, rf"platform *: *linux-{_NUMBER}"),
        platform=_platform(_first(text, _PLATFORM, _PROCESSOR)),
        other_system=other_system,
        looked_for_gpus=bool(_first(text, "(gpu models and configuration)")),
        is_report=bool(_first(text, _REPORT)),
    )


def _first(text: str, *patterns: str) -> str | None:
    """What the first pattern that is found captures."""
    for pattern in patterns:
        if found := re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return found[1]
    return None


def _cuda(text: str) -> str | None:
    banner = rf"(?:driver|kmd) version *: *[0-9.]+ +cuda (?:umd )?version *: *{_NUMBER}"
    if cuda := _first(text, banner):
        return cuda
    # torch's warning writes 11.4 as 11040.
    if number := _first(text, r"driver on your system is too old \(found version ([0-9]{4,5})\)"):
        return f"{int(number) // 1000}.{int(number) % 1000 // 10}"
    return None


def _cuda_available(text: str) -> bool | None:
    """None also where the text gives both answers."""
    words = re.findall(_AVAILABLE, text.lower(), re.MULTILINE)
    answers = {word in ("true", "yes") for word in words}
    return answers.pop() if len(answers) == 1 else None


def _is_driver_not_loaded(text: str) -> bool:
    """Not if the text also shows it at work, as after a reboot or on another node."""
    has_failed = _first(text, r"(nvidia-smi has failed because it couldn.?t communicate)")
    has_answered = _first(text, rf"^nvidia-smi +{_DRIVER}") or _cuda_available(text)
    return bool(has_failed and not has_answered)


def _glibc(text: str) -> str | None:
    glibc = _first(
        text,
        rf"^(?:g|gnu )?libc(?: version)?[ :]+(?:glibc-)?{_NUMBER}",
        rf"^ldd \(.*\) {_NUMBER}",
        rf"-with-glibc{_NUMBER}",
    )
    # A lower number is an old Python's guess from the symbols of its own executable.
    return glibc if glibc and version(glibc) >= version(OLDEST_GLIBC) else None


def _platform(machine: str | None) -> str | None:
    if not machine:
        return None
    if machine.lower() == "x86_64":
        return "linux-64"
    return f"linux-{machine.lower()}"
