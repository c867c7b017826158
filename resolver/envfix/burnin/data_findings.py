"""Findings about the user's dataset, from what the DataLoader stage read of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envfix.base.text import join_names, plural
from envfix.burnin.ranks import StepResult
from envfix.diagnose.logs.lines import quoted
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

_SAMPLES_SHOWN = 10


def of_epochs(db: Database, result: StepResult) -> Iterator[Finding]:
    yield from _repeats(db, result)
    yield from _shared_streams(result)


def _repeats(db: Database, result: StepResult) -> Iterator[Finding]:
    if repeated := next(filter(None, (rank.get("repeated") for rank in result.figures)), None):
        same = plural(repeated["samples"], "sample")
        evidence = [f"{repeated['workers']} workers of one rank each gave the same {same}"]
        yield replace(
            db.advisories["iterable-dataset-repeated"].finding(evidence), severity="error"
        )


def _shared_streams(result: StepResult) -> Iterator[Finding]:
    shared = sorted({name for rank in result.figures for name in rank.get("shared_generators", ())})
    if shared:
        evidence = [f"several workers drew the same numbers from {quoted(join_names(shared))}"]
        yield observed("workers-share-random-stream", evidence)


def of_scan(db: Database, result: StepResult, folder: Path) -> Iterator[Finding]:
    """Writes the whole list into `folder`."""
    yield from _repeats(db, result)
    bad = {key: error for rank in result.figures for key, error in rank["bad"]}
    if not bad:
        return
    in_order = sorted(bad, key=lambda key: (len(key), key))
    lines = [quoted(f"sample {key}: {bad[key]}") for key in in_order]
    listing = folder / "bad-samples.txt"
    listing.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    count = sum(rank["bad_count"] for rank in result.figures)
    read = sum(rank["read"] for rank in result.figures)
    total = f"{count:,} of {read:,} samples are bad; {listing} lists {len(bad):,}"
    yield observed("dataset-has-bad-samples", [total, *lines[:_SAMPLES_SHOWN]])
