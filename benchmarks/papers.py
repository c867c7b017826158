"""Does a repository's own code run after a bare `envfix up --relax`?

benchmarks/papers.json lists repositories by commit, each with a check that was written without
envfix: a line that starts its entry point, and takes a step where that is cheap. `needs` says why
one cannot start on a machine without a GPU or a git host. FOLDER has a clone of each as OWNER+NAME.

This runs the projects' code, and that of their packages. Read it first.
An empty folder stands for PyTorch's index, unless ENVFIX_TORCH_INDEX names one.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import ENVFIX

LIMIT = 600  # seconds, for each command


def run(command, folder, log):
    """Its exit status, and its seconds."""
    start = time.perf_counter()
    with log.open("w") as output:
        status = subprocess.run(
            ["timeout", "--kill-after=20", str(LIMIT), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        ).returncode
    return status, round(time.perf_counter() - start, 1)


def try_out(paper, clones, results):
    name = paper["repository"].replace("/", "+")
    kept = results / f"{name}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory(prefix="paper-", ignore_cleanup_errors=True) as work:
            clone, prefix = Path(work, name), Path(work, "env")  # some have a folder named env
            shutil.copytree(clones / name, clone, symlinks=True)
            up = [ENVFIX, "up", "--relax", "-p", prefix]
            status, seconds = run(up, clone, results / f"{name}.up")
            check = ["bash", "-c", f"source {prefix}/activate && {paper['check']}"]
            runs = run(check, clone, results / f"{name}.check")[0] == 0
            for made in ("envfix.toml", "env.lock"):
                (clone / made).unlink(missing_ok=True)
            lock = [ENVFIX, "lock", "--relax", "-o", "env.lock"]
            locking = run(lock, clone, results / f"{name}.lock")[1]
        result = {"exit": status, "seconds": seconds, "runs": runs, "warm_lock": locking}
        kept.write_text(json.dumps(result))
    result = paper | json.loads(kept.read_text())
    outcome = "runs" if result["runs"] else "does not run"
    print(f"{name}: exit {result['exit']} in {result['seconds']} s, {outcome}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="+", metavar="NAME", help="sets or repositories")
    parser.add_argument("--results", type=Path, required=True, help="what is there is not redone")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    results = options.results.resolve()
    (results / "empty-index").mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("ENVFIX_TORCH_INDEX", (results / "empty-index").as_uri())
    listed = json.loads(Path(__file__).with_name("papers.json").read_text())
    papers = [each for each in listed if {each["set"], each["repository"]} & set(options.names)]
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda paper: try_out(paper, options.folder, results), papers))
    groups = {
        "Run": [x for x in rows if x["runs"]],
        "Run, although `up` failed": [x for x in rows if x["runs"] and x["exit"]],
        "Cannot start here": [x for x in rows if not x["runs"] and x["needs"]],
        "Do not run": [x for x in rows if not x["runs"] and not x["needs"]],
        "Exit 0, and do not run": [x for x in rows if not x["runs"] and not x["exit"]],
    }
    for title, group in groups.items():
        print(f"{title}: {len(group)} of {len(rows)}", *(x["repository"] for x in group))
    for key in ("seconds", "warm_lock"):
        print(f"Median {key}: {statistics.median(x[key] for x in rows):.1f}")


if __name__ == "__main__":
    main()
