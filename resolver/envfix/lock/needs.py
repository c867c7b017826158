"""Whether a machine can install a lock at all."""

from envfix.advice.database import Database
from envfix.advice.finding import Finding
from envfix.advice.needs import Needs
from envfix.host.model import Host
from envfix.lock.model import Lock


def needs_of(lock: Lock) -> Needs:
    return Needs(lock.platform, glibc=lock.meta.needs_glibc)


def unmet_needs(db: Database, lock: Lock, host: Host) -> list[Finding]:
    return needs_of(lock).unmet(db, host)
