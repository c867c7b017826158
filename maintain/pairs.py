"""Measures which releases of two libraries fail together, and writes the advisories that say so.

It goes on from the trials in pair-trials.tsv, and may be stopped at any time.
"""

import argparse
import contextlib
import sys
import time
from pathlib import Path

from measuring import advisories
from measuring.bench import Bench, OutOfTime
from measuring.record import read_pairs, read_record, trials_of, write_record
from measuring.walk import Walk


def measure(pairs, folder, minutes):
    """`pairs` gives for each pair the releases of its library to begin with."""
    trials = read_record()
    earlier = len(trials)

    def keep(trial):
        print(f"{trial}: {trial.result} {trial.error}", flush=True)
        trials.append(trial)
        write_record(trials)

    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(advisories.written_by_hand(), folder, time.monotonic() + minutes * 60, keep)
    walks = {}
    for pair, first in pairs.items():
        if unknown := set(first) - set(bench.releases(pair.library)):
            sys.exit(f"{pair.library} has no release {min(unknown)} that can be tried")
        walks[pair] = Walk(pair, bench, trials_of(pair, trials)).turns(first)
    with contextlib.suppress(OutOfTime, KeyboardInterrupt):
        while walks:
            # The pair that has had the fewest trials in this run goes next.
            pair = min(walks, key=lambda pair: len(trials_of(pair, trials[earlier:])))
            try:
                next(walks[pair])
            except StopIteration:
                del walks[pair]


def main():
    pairs = {f"{pair.library}+{pair.partner}": pair for pair in read_pairs()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LIBRARY+PARTNER[@RELEASE,...]")
    parser.add_argument("--minutes", type=float, default=60, help="0 only writes the advisories")
    parser.add_argument("--folder", type=Path, default=".cache/pairs", help="for what is installed")
    options = parser.parse_args()
    chosen = {}
    for text in options.names or pairs:
        name, _, releases = text.partition("@")
        if name not in pairs:
            parser.error(f"pairs.toml has no {name}")
        chosen[pairs[name]] = releases.split(",") if releases else []
    if options.minutes:
        measure(chosen, options.folder.resolve(), options.minutes)
    advisories.write(pairs.values(), read_record())


if __name__ == "__main__":
    main()
