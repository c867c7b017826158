"""Host profiles as `detect --json` writes them."""

from dataclasses import asdict


def profile_of(host):
    return {"schema": 1, **asdict(host)}
