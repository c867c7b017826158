"""Makes an environment without torch from conda-forge, with envfix's own solver and installer.

As a program: python tests/support/conda_env.py PREFIX SPEC...
"""

import os
import sys
from pathlib import Path

from envfix import api
from envfix.host.detect import detect
from envfix.lock import formats
from envfix.lock.backends.conda import Index
from envfix.lock.model import Lock
from envfix.packages.versions import version


def make(prefix, *specs):
    host = detect()
    kernel = ".".join(map(str, version(os.uname().release)))
    virtual = {"__unix": "0", "__linux": kernel, "__glibc": host.glibc}
    solution = Index(host.platform).solve(specs, [], virtual)
    lock = Path(f"{prefix}.lock")
    lock.write_text(formats.render(Lock(host.platform, solution.packages), formats.Format.EXPLICIT))
    api.install(lock, prefix)


if __name__ == "__main__":
    make(*sys.argv[1:])
