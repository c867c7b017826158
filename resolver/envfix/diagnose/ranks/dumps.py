"""Reads the files that torch's flight recorder writes, one a rank. Nothing in them is run."""

import contextlib
import io
import itertools
import json
import pickle
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from envfix.base.errors import BadInput
from envfix.base.files import MAX_INPUT_BYTES
from envfix.base.text import size
from envfix.diagnose.ranks import places, recorder, sides
from envfix.diagnose.ranks.explain import explain
from envfix.diagnose.ranks.model import Rank
from envfix.knowledge.finding import Finding, Skipped
from envfix.knowledge.observations import observed

_START = 4096
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_KEYS = re.compile(rb"entries|pg_config|nccl_comm_state")
_JSON = re.compile(
    r'\s*\{\s*(?:"version"\s*:\s*"[0-9.]+"\s*,\s*)?'
    r'"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config)"\s*:'
)
_DEFAULT_NAME = re.compile(r"(?:trace|rank|dump|fr)\w*?[_-]?[0-9]+(?:\.(?:pkl|pickle|json))?$")


class _PlainDataOnly(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module:.40}.{name:.40}, which was not run")


@dataclass(frozen=True)
class Dump:
    rank: Rank
    members: frozenset[int]


def is_dump(path: Path) -> bool:
    start = _start_of(path)
    return bool(_PICKLE.match(start)) or _is_json_dump(start)


def is_dump_among_other_files(path: Path) -> bool:
    """A run's folder has other pickles too."""
    start = _start_of(path) if _DEFAULT_NAME.search(path.name) else b""
    return bool(_PICKLE.match(start) and _KEYS.search(start)) or _is_json_dump(start)


def _start_of(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(_START)
    return b""


def _is_json_dump(start: bytes) -> bool:
    return bool(_JSON.match(start.decode(json.detect_encoding(start), errors="replace")))


def read_dump(path: Path) -> Dump:
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise BadInput(f"{path} is larger than the limit of {size(MAX_INPUT_BYTES)} for a dump")
    content = _content(path)
    if not isinstance(content, dict) or not {"entries", "pg_config"} & content.keys():
        raise BadInput(f"{path} is neither a log nor a dump of torch's flight recorder")
    numbers = re.findall(r"[0-9]+", path.name)
    if not numbers:
        hint = "torch ends each file's name with the rank, as in trace_0"
        raise BadInput(f"the name of {path} does not tell its rank", hint=hint)

    latest = recorder.latest([content])
    recorded = tuple(collective for collective, _ in latest)
    pending = [entry for collective, entry in latest if not collective.is_done]
    stack = tuple(recorder.frames(pending[0])) if pending else ()
    rank = Rank(int(numbers[-1]), "dumped", stack=stack, recorded=recorded)
    return Dump(rank, frozenset(recorder.members(content)))


def _content(path: Path) -> Any:
    data = path.read_bytes()
    try:
        return _PlainDataOnly(io.BytesIO(data)).load() if _PICKLE.match(data) else json.loads(data)
    except Exception as error:  # a damaged pickle can raise nearly anything
        hint = "a rank that was killed as it wrote leaves such a file; give the others"
        raise BadInput(f"cannot read {path} as a recorder's dump: {error}", hint=hint) from None


def judge(dumps: Sequence[Dump]) -> tuple[Finding | None, list[Skipped]]:
    """No finding if every recorded collective has finished."""
    ranks = [dump.rank for dump in dumps]
    numbers = [rank.number or 0 for rank in ranks]
    if repeated := {number for number, count in Counter(numbers).items() if count > 1}:
        who = sides.rank_numbers(repeated)
        raise BadInput(f"there are several dumps of {who}", hint="give those of one run")
    members = {member for dump in dumps for member in dump.members}
    missing = sides.runs_of(members - set(numbers)) if members else _gaps(numbers)
    skipped = []
    if missing:
        reason = "no dump was given; a rank that hangs or dies outside a collective may write none"
        skipped.append(Skipped(sides.rank_runs(missing), reason))
    if not any(map(places.awaited, ranks)):
        return None, skipped

    explanation = explain(ranks)
    if missing and explanation.kind in ("together", "still"):
        who = sides.rank_runs(missing)
        evidence = (*explanation.evidence, f"there is no dump of {who}")
        return observed("ranks-apart", evidence, "possible", "undumped").about(who), skipped
    return explanation.finding("possible" if missing else "likely"), skipped


def _gaps(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """As runs, since a name may end in a pid or a date."""
    neighbours = itertools.pairwise([-1, *sorted(numbers)])
    return [(below + 1, above - 1) for below, above in neighbours if above - below > 1]
