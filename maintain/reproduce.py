"""Runs each reproducer on the last bad and first good conda-forge builds, and records the result.

Usage: reproduce.py [ID...]. A reproducer prints BUG or OK as its last line; its docstring names the
builds.
"""

import datetime
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from envfix.base.progress import Progress
from envfix.environment.reader import read_prefix
from envfix.host import system
from envfix.host.detect import detect
from envfix.install.transaction import install
from envfix.knowledge import database
from envfix.knowledge.conditions import Situation, match_of
from envfix.knowledge.facts import facts_of
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import spec_name
from envfix.lock.model import Lock

FOLDER = Path(__file__).with_name("reproducers")
RESULTS = FOLDER / "results.json"


def run(script, specs):
    """Returns what was installed, whether the bug showed, and whether the advisory expects it."""
    db = database.bundled()
    host = detect()
    virtual = {"__unix": "0", "__linux": "4.18", "__glibc": system.glibc()}
    lock = Lock(host.platform, Index(host.platform).solve(specs, (), virtual).packages)
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "env")
        install(db, lock, prefix, host, Progress())
        command = [prefix / "bin/python", script]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        stack = read_prefix(prefix)
    answer = done.stdout.split()[-1:]
    if answer not in (["BUG"], ["OK"]):
        sys.exit(f"{script.name} gave no answer with {specs}:\n{done.stderr}")
    names = [spec_name(spec) for spec in specs]
    names += re.findall(r"^also: (\S+)", script.read_text(), re.MULTILINE)
    ran = ", ".join(str(stack.named(name)[0]) for name in names)
    situation = Situation(facts_of(host), stack, {})
    listed = match_of(db, db.advisories[script.stem], situation) is not None
    return {"ran": ran, "bug": answer == ["BUG"], "listed": listed}


def confirms_advisory(result):
    """The bug shows on the bad builds only, and the advisory lists only those."""
    bad, good = result["bad"], result["good"]
    return bad["bug"] and bad["listed"] and not good["bug"] and not good["listed"]


def main():
    results = json.loads(RESULTS.read_text())
    wrong = []
    scripts = [FOLDER / f"{name}.py" for name in sys.argv[1:]]
    if not scripts:
        scripts = sorted(FOLDER.glob("*.py"))
    for script in scripts:
        builds = dict(re.findall(r"^(bad|good): (.+)", script.read_text(), re.MULTILINE))
        result = {side: run(script, builds[side].split()) for side in ("bad", "good")}
        print(script.stem, result, flush=True)
        if confirms_advisory(result):
            results[script.stem] = {
                "date": str(datetime.date.today()),
                "glibc": system.glibc(),
                **result,
            }
            RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        else:
            wrong.append(script.stem)
    if wrong:
        sys.exit(f"the advisory and its reproducer disagree: {' '.join(wrong)}")


if __name__ == "__main__":
    main()
