"""The DataLoader stage, for one start method."""

import gc
import itertools
import multiprocessing
import os
import random
import statistics
import time
from typing import Any, Dict, Iterator, List, Optional, Set

import torch
from torch.utils.data import DataLoader, IterableDataset

from . import beacon, device, memory, rank, samples

# The parent's, because an OpenMP runtime may have narrowed our own by now.
_CPUS_AT_START = len(os.sched_getaffinity(os.getppid()))
# 1.7 has the option, but crashes with it when memory is pinned.
_HAS_PERSISTENT_WORKERS = device.TORCH >= (1, 8)
_GROWTH = 256 << 10  # bytes per epoch below which memory counts as steady
_EPOCHS_TO_SUSPECT = 4
_EPOCHS_TO_CONFIRM = 12

_datasets: Dict[Optional[str], Any] = {}


def make_loader(
    step: Dict[str, Any], dataset: Any, indices: Any, batch_size: int, persistent: bool = True
) -> Any:
    """A DataLoader over a `samples.Watched` dataset, with the step's workers and start method."""
    options: Dict[str, Any] = {
        "num_workers": step["workers"],
        "pin_memory": device.of(step).pins_memory,
    }
    if step["sharing_strategy"]:
        torch.multiprocessing.set_sharing_strategy(step["sharing_strategy"])
    if step["workers"]:
        gc.collect()  # a forked worker that collects a CUDA tensor of ours would abort
        options.update(
            multiprocessing_context=step["start_method"], worker_init_fn=_WorkerStart(step)
        )
        if persistent and _HAS_PERSISTENT_WORKERS:
            options["persistent_workers"] = True
    return DataLoader(dataset, batch_size, sampler=indices, collate_fn=dataset.collate, **options)


class _WorkerStart:
    def __init__(self, step: Dict[str, Any]) -> None:
        self._strategy = step["sharing_strategy"]

    def __call__(self, number: int) -> None:
        if self._strategy:  # only fork passes it on by itself
            torch.multiprocessing.set_sharing_strategy(self._strategy)
        samples.start_worker(number)


def batches(loader: Any) -> Iterator[Dict[str, Any]]:
    """One epoch, each batch checked against the checksum that its worker took."""
    beacon.at("starting workers", waits_for="workers")
    iterator = iter(loader)
    rank.workers[:] = multiprocessing.active_children()
    for batch in iterator:
        beacon.at("checking a batch")
        if samples.checksum(batch["data"]) != batch["checksum"]:
            raise beacon.WrongResult(
                "a batch changed on its way from a DataLoader worker: its checksum differs"
            )
        yield batch
        beacon.at("waiting for a batch", waits_for="workers")
    rank.workers[:] = []


def run(step: Dict[str, Any]) -> Dict[str, Any]:
    # Enough to fill every worker's queue, and a multiple of the workers, so that each gets the
    # same batches every time.
    count = max(4, 3 * step["workers"]) * step["batch_size"]
    if step["dataset"] not in _datasets:
        _datasets[step["dataset"]] = samples.load(step["dataset"], step["sample_shape"])
    source, collate = _datasets[step["dataset"]]
    dataset: samples.Watched
    if isinstance(source, IterableDataset):
        indices = None
        dataset = samples.WatchedStream(source, collate, limit=count // max(1, step["workers"]))
    else:
        # The same samples in every epoch: a cache then stops growing after the first, and a leak
        # does not.
        generator = random.Random(os.environ["RANK"])
        chosen = generator.sample(range(len(source)), min(count, len(source)))
        indices = list(itertools.islice(itertools.cycle(chosen), count))
        dataset = samples.Watched(source, collate, users=bool(step["dataset"]))
    passes = _passes(step, dataset, indices)
    epochs = [_Epoch(next(passes), indices, fill_queues=True), _Epoch(next(passes), indices)]
    while step["thorough"] and _needs_another_epoch(epochs):
        epochs.append(_Epoch(next(passes), indices))
    beacon.at("stopping workers", waits_for="workers")
    rank.workers[:] = []
    del passes
    if step["thorough"] and step["start_method"] == "fork":
        # Forking is cheap enough to try workers that start each epoch too.
        loader = make_loader(step, dataset, indices, step["batch_size"], persistent=False)
        _Epoch(batches(loader), indices)
    return _figures(step, epochs)


def _needs_another_epoch(epochs: List["_Epoch"]) -> bool:
    """A few epochs show whether memory grows; only then are more needed to be sure."""
    if len(epochs) < _EPOCHS_TO_SUSPECT:
        return True
    return len(epochs) < _EPOCHS_TO_CONFIRM and _growth(epochs) > 0


def _figures(step: Dict[str, Any], epochs: List["_Epoch"]) -> Dict[str, Any]:
    warm = epochs[1:]
    seconds = sum(epoch.seconds for epoch in warm) / len(warm)
    growth_per_sample: float = 0
    if len(epochs) == _EPOCHS_TO_CONFIRM:
        growth_per_sample = _growth(epochs) / warm[0].samples
    cpus = {cpu for epoch in epochs for cpu in epoch.cpus}
    confined_to = None
    if step["workers"] and len(cpus) == 1 and _CPUS_AT_START > 1:
        confined_to = cpus.pop()
    return {
        "epochs": len(epochs),
        "samples_per_second": warm[0].samples / seconds,
        "growth_per_sample": growth_per_sample,
        "confined_to": confined_to,
    }


def _passes(
    step: Dict[str, Any], dataset: Any, indices: Optional[List[int]]
) -> Iterator[Iterator[Dict[str, Any]]]:
    """Epochs that share their workers.

    Where torch cannot keep workers, they are the parts of one long epoch.
    """
    size = step["batch_size"]
    if indices is None or _HAS_PERSISTENT_WORKERS:
        loader = make_loader(step, dataset, indices, size)
        while True:
            yield batches(loader)
    stream = batches(make_loader(step, dataset, indices * _EPOCHS_TO_CONFIRM, size))
    while True:
        yield itertools.islice(stream, len(indices) // size)


class _Epoch:
    """Runs through one epoch, checks that each sample arrives once, and keeps the measurements."""

    def __init__(
        self,
        loaded: Iterator[Dict[str, Any]],
        expected: Optional[List[int]],
        fill_queues: bool = False,
    ) -> None:
        start = time.perf_counter()
        seen: List[int] = []
        self.memory = 0
        self.cpus: Set[int] = set()
        for batch in loaded:
            if fill_queues and not seen:
                time.sleep(0.3)  # as a training step would, while the workers run ahead
            seen += batch["indices"]
            self.memory += batch["memory"]
            self.cpus.update(batch["cpus"])
        self.seconds = time.perf_counter() - start
        self.samples = len(seen)
        self.memory += memory.held()
        if expected is not None and sorted(seen) != sorted(expected):
            lost = len(set(expected) - set(seen))
            extra = len(seen) - len(set(seen))
            raise beacon.WrongResult(
                f"of {len(expected)} samples, {lost} never arrived and {extra} arrived again"
            )
        with samples.users_code():
            if not seen:
                raise ValueError("the dataset yielded no sample")


def _growth(epochs: List[_Epoch]) -> float:
    """Bytes gained per epoch, if nearly every epoch gained.

    An allocator's ups and downs do not add up to this.
    """
    gains = [after.memory - before.memory for before, after in zip(epochs, epochs[1:])]
    large_gains = [gain for gain in gains if gain > _GROWTH]
    if len(large_gains) < 0.65 * len(gains):
        return 0.0
    return max(0.0, min(statistics.median(gains), statistics.mean(gains)))
