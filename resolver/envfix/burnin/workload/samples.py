"""The datasets of the burn-in, and the wrapper that makes any dataset report to the watchdog."""

import contextlib
import ctypes
import importlib
import itertools
import os
import sys
import zlib
from collections.abc import Mapping
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data.dataloader import default_collate

from . import beacon, memory


class Images:
    """Cheap to make, and different in every element from their neighbours."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> Any:
        count = torch.Size(self.shape).numel()
        return torch.arange(index, index + count, dtype=torch.float32).reshape(self.shape)


class Classes:
    """Noisy copies of a few patterns, which a small model learns within a few steps."""

    COUNT = 4
    SHAPE = (3, 16, 16)

    def __getitem__(self, index: int) -> Tuple[Any, int]:
        label = index % self.COUNT
        pattern = torch.randn(self.SHAPE, generator=_seeded(label))
        noise = torch.randn(self.SHAPE, generator=_seeded(self.COUNT + index))
        return pattern + noise, label


def _seeded(seed: int) -> Any:
    generator = torch.Generator()
    generator.manual_seed(seed)
    return generator


@contextlib.contextmanager
def users_code(active: bool = True) -> Iterator[None]:
    """Marks an exception as the user's before torch turns it into text."""
    try:
        yield
    except (Exception, SystemExit):
        if active:
            beacon.report("user-code")
        raise


def load(name: Optional[str], shape: Sequence[int]) -> Tuple[Any, Callable[..., Any]]:
    """The dataset and collate function of `module:callable`, or ours if there is no name.

    The callable returns a dataset or a DataLoader.
    """
    if name is None:
        return Images(shape), default_collate
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.insert(1, os.getcwd())
    beacon.at(f"building {name}", loading=True)
    with users_code():
        made: Any = importlib.import_module(module)
        for part in attribute.split("."):
            made = getattr(made, part)
        made = made()
        if isinstance(made, DataLoader):
            dataset, collate = made.dataset, made.collate_fn
        else:
            dataset, collate = made, default_collate
        if not isinstance(dataset, IterableDataset) and not len(dataset):
            raise ValueError(f"{name} returned an empty dataset")
    return dataset, collate


class Watched:
    """Yields `(index, sample)`, and collates these into a batch that carries its own checksum."""

    def __init__(
        self, dataset: Any, collate: Callable[..., Any] = default_collate, users: bool = False
    ) -> None:
        self.dataset = dataset
        self._collate = collate
        self._users = users
        # Under each process, the index that starts its epochs.
        self._first_batch: Dict[int, int] = {}

    def __getitem__(self, index: int) -> Tuple[int, Any]:
        beacon.at(f"reading sample {index}")
        with users_code(self._users):
            return index, self.dataset[index]

    def collate(self, items: List[Tuple[int, Any]]) -> Dict[str, Any]:
        beacon.at("collating a batch")
        samples = [sample for _, sample in items]
        indices = [index for index, _ in items]
        pid = os.getpid()
        if pid not in self._first_batch:
            self._first_batch[pid] = indices[0]
            # Reported before shared memory is touched, which may end this process.
            beacon.report("batch", bytes=sum(_size(tensor) for tensor in tensors(samples)))
        held = 0
        if indices[0] == self._first_batch[pid] and get_worker_info():
            held = memory.held()
        with users_code(self._users):
            data = self._collate(samples)
        batch = {"indices": indices, "data": data, "checksum": checksum(data)}
        beacon.at("idle", waits_for="work")
        return dict(batch, memory=held, cpus=sorted(os.sched_getaffinity(0))[:2])


class WatchedStream(Watched, IterableDataset):  # type: ignore[misc]
    """The same for an iterable dataset, of which each worker reads `limit` samples."""

    def __init__(self, dataset: Any, collate: Callable[..., Any], limit: int) -> None:
        Watched.__init__(self, dataset, collate, users=True)
        self._limit = limit

    def __iter__(self) -> Iterator[Tuple[int, Any]]:
        beacon.at("reading the stream")
        with users_code():
            for item in enumerate(itertools.islice(self.dataset, self._limit)):
                yield item
                beacon.at("reading the stream")
        beacon.at("idle", waits_for="work")


def start_worker(number: int) -> None:
    beacon.start("idle", worker=number)
    beacon.at("idle", waits_for="work")


def tensors(value: Any) -> Iterator[Any]:
    """The dense tensors in a sample or a batch, however deeply nested."""
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided:
            yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from tensors(item)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors(item)


def _size(tensor: Any) -> Any:
    return tensor.numel() * tensor.element_size()


def checksum(value: Any) -> int:
    """A CRC of the bytes of all tensors in `value`."""
    total = 0
    for tensor in tensors(value):
        flat = tensor.detach().cpu().contiguous()
        if flat.numel():
            content = (ctypes.c_char * _size(flat)).from_address(flat.data_ptr())
            total = zlib.crc32(content, total)
    return total
