"""The format of an advisory: when it applies, how it shows, and what to do about it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from envfix.base.text import redact
from envfix.knowledge import facts
from envfix.knowledge.finding import Cause, Confidence, Finding, Retry, Severity
from envfix.packages.versions import Range

Stage = Literal[
    "import", "compute", "dataloader", "gpu-to-gpu", "collectives", "ddp", "compile", "teardown"
]
StartMethod = Literal["fork", "spawn", "forkserver"]
Outcome = Literal["stall", "exception", "signal", "wrong-result"]

# A database is data. Variables that name a library, a plugin or a file to write would let it run
# code.
SAFE_VARIABLES = re.compile(
    r"NCCL_(\w+_(DISABLE|ENABLE|LEVEL)|ALGO|PROTO|LL_THRESHOLD|IB_PCI_RELAXED_ORDERING)"
    r"|(NCCL|GLOO)_SOCKET_IFNAME|TORCH_NCCL_USE_COMM_NONBLOCKING"
    r"|USE_LIBUV|KMP_AFFINITY|MKL_THREADING_LAYER|OMP_NUM_THREADS|TMPDIR"
)

# Begins the ids of the advisories that maintain/pairs.py writes: measured-LIBRARY-PARTNER-ERROR.
# Each of their conditions has two packages: first the one that is too old, then the one too new.
MEASURED = "measured-"


@dataclass(frozen=True)
class PackageRange:
    version: Range
    origin: str | None = None
    build_number: Range | None = None  # modulo 100: conda-forge adds hundreds to rank its variants

    @classmethod
    def parse(cls, text: str) -> "PackageRange":
        return cls(Range.parse(text))


@dataclass(frozen=True)
class Condition:
    """Holds when all of its parts do."""

    packages: dict[str, PackageRange] = field(default_factory=dict)
    host: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.packages or self.host or self.env):
            raise ValueError("an empty condition would hold everywhere")
        for name, wanted in self.host.items():
            if name in facts.NUMERIC:
                Range.parse(wanted)
            elif name not in facts.TEXTUAL:
                raise ValueError(f"{name} is not a host fact")


@dataclass(frozen=True)
class Signature:
    """Literal text of a log line. All of `also` must be near it, and none of `unless`."""

    text: str
    also: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    confidence: Confidence = "certain"
    needs_condition: bool = False  # too common a text to count unless `when` is known to hold

    def __post_init__(self) -> None:
        if len(self.text) < 6 or not self.text.isprintable():
            raise ValueError("a signature is six or more characters of one line")

    @classmethod
    def parse(cls, text: str) -> "Signature":
        return cls(text)


@dataclass(frozen=True)
class Symptom:
    """How the problem ends a burn-in stage."""

    stages: tuple[Stage, ...]
    outcome: Outcome
    start_method: StartMethod | None = None
    backend: Literal["nccl", "gloo"] | None = None


@dataclass(frozen=True)
class Workaround:
    """One change that triage may try."""

    env: dict[str, str] = field(default_factory=dict)
    unset: (
        Literal["LD_LIBRARY_PATH", "CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF", "PYTHONHOME"]
        | None
    ) = None
    start_method: StartMethod | None = None
    sharing_strategy: Literal["file_system"] | None = None
    workers: int | None = None
    open_files: Literal["hard"] | None = None

    def __post_init__(self) -> None:
        if sum(value not in (None, {}) for value in vars(self).values()) != 1 or len(self.env) > 1:
            raise ValueError("a workaround makes exactly one change")
        if self.workers is not None and not 0 <= self.workers <= 8:
            raise ValueError("workers is from 0 to 8")
        for name, value in self.env.items():
            if not SAFE_VARIABLES.fullmatch(name) or not re.fullmatch(r"[\w^,=/.:-]+", value):
                raise ValueError(f"a workaround may not set {name} to {value!r}")


@dataclass(frozen=True)
class Advisory:
    id: str
    summary: str
    cause: Cause
    kind: Literal["version-bug", "host-config", "usage", "hardware", "observation"]
    severity: Severity
    confidence: Literal["fixed-upstream", "confirmed", "reproduced", "reported"]
    explanation: str
    remedy: str
    sources: tuple[str, ...]
    needs_evidence: bool = False  # depends on the user's code: `when` alone reports nothing
    retry: Retry | None = None  # these two are as for its cause, unless it says otherwise
    needs_root: bool | None = None
    folklore: tuple[str, ...] = ()
    when: tuple[Condition, ...] = ()
    signatures: tuple[Signature, ...] = ()
    symptoms: tuple[Symptom, ...] = ()
    workarounds: tuple[Workaround, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", self.id):
            raise ValueError("an id is lower-case words joined by hyphens")
        are_addresses = all(re.fullmatch(r"https?://\S+", source) for source in self.sources)
        if not are_addresses or not (self.sources or self.kind == "observation"):
            raise ValueError("sources must list at least one web address")

    @property
    def proven(self) -> bool:
        """Only a proven advisory shapes a lock, or is an error before anything has failed."""
        return self.confidence != "reported"

    @property
    def measured_library(self) -> str | None:
        """The library that was seen to fail beside a partner. None if it was written by hand."""
        names = self.when[0].packages if self.when else ()
        return next((name for name in names if self.id.startswith(f"{MEASURED}{name}-")), None)

    def finding(self, evidence: Iterable[str], confidence: Confidence = "certain") -> Finding:
        return Finding(
            id=self.id,
            cause=self.cause,
            severity=self.severity,
            confidence=confidence,
            summary=self.summary,
            evidence=tuple(map(redact, evidence)),
            remedy=self.remedy,
            sources=self.sources,
            folklore=self.folklore,
        )
