"""Cuts a log of any size down to the parts that could matter, in one pass and bounded memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import ahocorasick_rs

from envfix.diagnose.logs import own_reports
from envfix.diagnose.signatures import REACH, qualifies
from envfix.knowledge.advisory import Signature
from envfix.knowledge.database import Database

GAP = "\n[... left out ...]\n"

_BLOCK = 1 << 20  # a log's first and last block are kept whole
_SMALLEST_BLOCK = 16 << 10
_OVERLAP = 8 << 10
_BEFORE, _AFTER = 4 << 10, 8 << 10
_TRACEBACK_AFTER = 64 << 10
_SIGHTINGS_KEPT = 2
_TRACEBACKS_KEPT = 16
_MOST_BYTES = 6 << 20
_TRACEBACK = "Traceback (most recent call"
_ALSO_WANTED = (
    *("Error: ", "Exception: ", "Killed", "Segmentation fault", "terminate called", "(exitcode:"),
    *("loss nan", "loss: nan", "loss=nan", "loss': nan", "Loss: nan"),
    own_reports.MARK,
)
_NO_BREAK = "\N{NO-BREAK SPACE}".encode()
_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\n]{0,200}\x07|[()][A-Z0-9])")


@dataclass
class _Wanted:
    signature: Signature
    left: int
    after: int = _AFTER

    @property
    def needle(self) -> bytes:
        """The longest part is the rarest, and so the cheapest to look for."""
        return max((self.signature.text, *self.signature.also), key=len).encode()


class _Finder:
    """Stops looking for a text once it has seen enough, so that a log of one error stays fast."""

    def __init__(self, db: Database) -> None:
        signatures = [
            signature for advisory in db.advisories.values() for signature in advisory.signatures
        ]
        signatures += map(Signature, (*db.log_patterns.failures, *_ALSO_WANTED))
        self._wanted = [_Wanted(signature, _SIGHTINGS_KEPT) for signature in signatures]
        self._wanted.append(_Wanted(Signature(_TRACEBACK), _TRACEBACKS_KEPT, _TRACEBACK_AFTER))
        self._compile()

    def _compile(self) -> None:
        self._wanted = [wanted for wanted in self._wanted if wanted.left]
        needles = [wanted.needle for wanted in self._wanted]
        self._automaton = ahocorasick_rs.BytesAhoCorasick(
            needles, implementation=ahocorasick_rs.Implementation.DFA
        )

    def spans(self, data: bytes, seen: int) -> Iterator[tuple[int, int]]:
        """Around each find that ends after the first `seen` bytes."""
        for index, start, end in self._automaton.find_matches_as_indexes(data, overlapping=True):
            wanted = self._wanted[index]
            if wanted.left and end > seen and self._qualifies(wanted.signature, data, start, end):
                wanted.left -= 1
                yield max(0, start - _BEFORE), end + wanted.after
        if not all(wanted.left for wanted in self._wanted):
            self._compile()

    @staticmethod
    def _qualifies(signature: Signature, data: bytes, start: int, end: int) -> bool:
        if not signature.also and not signature.unless:
            return True
        if end + REACH > len(data):
            return True  # the rest of a line that the block cuts off could change the answer
        before = data[max(0, start - REACH) : start].rpartition(b"\n")[2]
        rest = data[start : end + REACH].partition(b"\n")[0]
        return qualifies(signature, (before + rest).decode(errors="replace"))


def excerpts(db: Database, stream: BinaryIO, among: int = 1) -> str:
    """The log's start, its end and what surrounds each find, with GAP between them.

    The logs that it is `among` share the memory.
    """
    blocks = _blocks(stream, max(_SMALLEST_BLOCK, _BLOCK // among))
    previous, block = next(blocks, b""), next(blocks, None)
    if block is None:
        return previous.decode("utf-8-sig", errors="replace")
    finder, kept = _Finder(db), bytearray(previous)
    # Offsets in the log: of `block`, of the end of `kept`, and of the end of the last excerpt.
    position = copied = wanted_until = len(previous)

    def keep(data: bytes, base: int, start: int, end: int) -> None:
        nonlocal copied
        start, end = max(start, copied), min(end, base + len(data))
        if start < end:
            if start > copied:
                kept.extend(GAP.encode())
            kept.extend(data[start - base : end - base])
            copied = end

    while block is not None:
        following = next(blocks, None)
        if following is None:
            base = position - len(previous)
            keep(previous + block, base, base, position + len(block))
            break
        data = previous[-_OVERLAP:] + block
        base = position + len(block) - len(data)
        keep(data, base, base, wanted_until)
        if len(kept) < _MOST_BYTES // among:
            for start, end in sorted(finder.spans(data, seen=len(data) - len(block))):
                wanted_until = max(wanted_until, base + end)
                keep(data, base, base + start, base + end)
        position += len(block)
        previous, block = block, following
    return kept.decode("utf-8-sig", errors="replace")


def _blocks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Without colour codes, a web page's no-break spaces, or NULs.

    NFS leaves NULs in a log that has two writers.
    """
    while block := stream.read(size):
        if b"\x1b" in block[-16:] or block.endswith(_NO_BREAK[:1]):
            block += stream.read(16)
        # Looking for one byte is much faster than a replacement that finds nothing.
        if b"\0" in block:
            block = block.replace(b"\0", b"")
        if _NO_BREAK[:1] in block:
            block = block.replace(_NO_BREAK, b" ")
        if b"\x1b" in block:
            block = _ESCAPES.sub(b"", block)
        yield block
