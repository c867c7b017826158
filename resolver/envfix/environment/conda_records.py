"""The conda packages of an environment, as their records in conda-meta describe them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import rattler

from envfix.base.errors import BadInput
from envfix.knowledge.database import CONDA_TORCH
from envfix.lock.model import CONDA_FORGE
from envfix.network.sites import public_channel
from envfix.packages.stack import channel_name


class CondaRecords:
    def __init__(self, prefix: Path) -> None:
        records = map(_read, sorted(prefix.glob("conda-meta/*-*-*.json")))
        self.by_name = {record.name.normalized: record for record in records}

    def depends(self, name: str) -> list[str]:
        specs = self.by_name[name].depends if name in self.by_name else ()
        return [re.split(r"[ <>=!~\[]", spec)[0] for spec in specs]

    def below(self, names: Iterable[str]) -> set[str]:
        """These packages, and all that they need."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found and name in self.by_name:
                found.add(name)
                waiting += self.depends(name)
        return found

    def is_for_python(self, name: str) -> bool:
        return name == "python" or "python" in self.depends(name)

    @cached_property
    def channels(self) -> list[str]:
        """torch's first, and then the most used."""
        counts = Counter(map(channel_of, self.by_name.values()))
        torch = self.by_name.get(CONDA_TORCH)
        first = [channel_of(torch)] if torch else []
        return list(dict.fromkeys([*first, *(channel for channel, _ in counts.most_common())]))


def channel_of(record: rattler.RepoDataRecord) -> str:
    """conda-forge goes by its name, so that today's mirror is used and not that day's."""
    if channel_name(record.url) == CONDA_FORGE and "/label/" not in record.url:
        return CONDA_FORGE
    return public_channel(record.url.rsplit("/", 2)[0])


def _read(path: Path) -> rattler.PrefixRecord:
    try:
        return rattler.PrefixRecord.from_path(path)
    except (OSError, ValueError) as error:
        hint = "install that package again with the tool that made the environment"
        raise BadInput(f"{path} is damaged", details=[error], hint=hint) from None
