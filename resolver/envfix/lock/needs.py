"""Whether a machine can install a lock at all."""

from envfix.check.needs import Needs
from envfix.lock.model import Lock


def needs_of(lock: Lock) -> Needs:
    return Needs(lock.platform, glibc=lock.meta.needs_glibc)
