"""What a machine must have for a stack to be installed on it at all."""

from dataclasses import dataclass

from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.versions import is_version, version


@dataclass(frozen=True)
class Needs:
    platform: str
    glibc: str | None = None
    kernel: str | None = None

    def unmet(self, db: Database, host: Host) -> list[Finding]:
        if self.platform != host.platform:
            evidence = f"the lock is for {self.platform}, and the machine is {host.platform}"
            return [observed("lock-platform", [evidence])]
        findings = glibc_lacking(db, self.glibc or "", host, "the lock")
        if self.kernel and host.kernel and version(host.kernel) < version(self.kernel):
            evidence = f"the lock needs kernel {self.kernel}, and the machine has {host.kernel}"
            findings.append(observed("lock-kernel", [evidence]))
        return findings


def glibc_lacking(db: Database, needed: str, host: Host, what: str) -> list[Finding]:
    if not is_version(needed) or version(host.glibc or "0") >= version(needed):
        return []
    evidence = f"{what} needs glibc {needed}, and the machine has {host.glibc or 'none'}"
    return [db.advisories["glibc-too-old"].finding([evidence])]
