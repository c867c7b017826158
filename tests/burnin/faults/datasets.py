"""Users' datasets, healthy and not. Runs in the target environment."""

import os
import subprocess
import threading
import time

import torch

LOCK = threading.Lock()
KEPT = []


class Healthy:
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return {"image": torch.full((3, 8, 8), float("nan")), "label": index, "name": str(index)}


class Caching(Healthy):
    def __init__(self):
        self.cache = {}

    def __getitem__(self, index):
        return self.cache.setdefault(index, torch.ones(100000))[:8].clone()


class Leaking(Healthy):
    def __getitem__(self, index):
        KEPT.append(torch.ones(10000))
        return torch.ones(4)


class Raising(Healthy):
    def __getitem__(self, index):
        raise KeyError("clip %d is not in the index" % index)


class ManyTensors(Healthy):
    def __getitem__(self, index):
        return [torch.ones(2) for _ in range(600)]


class HoldsLock(Healthy):
    def __init__(self):
        threading.Thread(
            target=LOCK.acquire
        ).start()  # as a logging or decoding thread would, at the wrong moment

    def __getitem__(self, index):
        with LOCK:
            return torch.ones(4)


class Unpicklable(Healthy):
    def __init__(self):
        self.transform = lambda image: image


class StartsServer(Healthy):
    def __init__(self):
        subprocess.Popen(["sleep", "600"], start_new_session=True)


class Announcing(Healthy):
    """Until the file `struck` exists, reads slowly and tells the test who is reading."""

    def __getitem__(self, index):
        if not os.path.exists("struck"):
            with open(
                "reader-%s-%d" % (os.environ["RANK"], torch.utils.data.get_worker_info().id), "w"
            ) as file:
                file.write("%d %d\n" % (os.getppid(), os.getpid()))
            time.sleep(0.2)
        return torch.ones(4)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield torch.ones(4)


def ragged():
    return torch.utils.data.DataLoader([torch.ones(size) for size in range(50)], collate_fn=list)
