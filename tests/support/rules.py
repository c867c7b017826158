"""Which stacks run on which GPUs. Written out here, so that the database is not its own judge."""

import re
from dataclasses import dataclass

# For each toolkit: the oldest and the newest GPU for which conda-forge's torch has kernels, the
# driver that runs those kernels, and the driver that compiles its PTX for a newer GPU.
TOOLKITS = {
    "10.1": ("3.5", "7.5", "418.39", "418.39"),
    "11.2": ("3.5", "8.9", "450.80.02", "460.27.03"),
    "11.8": ("3.5", "8.9", "450.80.02", "520.61.05"),
    "12.0": ("5.0", "9.0", "525.60.13", "525.60.13"),
    "12.6": ("5.0", "9.0", "525.60.13", "560.28.03"),
    "12.9": ("5.0", "12.0", "525.60.13", "575.51.03"),
    "13.0": ("7.5", "12.0", "580.65.06", "580.65.06"),
}
# The first and the last branch of the driver that knows each GPU.
BRANCHES = {
    "3.7": (0, 470),
    "5.2": (0, 580),
    "6.1": (0, 580),
    "7.0": (384, 580),
    "7.5": (410, 999),
    "8.0": (450, 999),
    "8.9": (520, 999),
    "9.0": (520, 999),
    "10.0": (570, 999),
    "12.0": (570, 999),
    "13.0": (0, 999),  # not yet made
}


def numbers(text):
    return tuple(map(int, text.split(".")))


@dataclass(frozen=True)
class Offer:
    cuda: str
    cudnn: str
    nccl: str
    glibc: str = "2.17"

    @classmethod
    def of(cls, stack, glibc="2.17"):
        build = re.match("cuda([0-9]+)([0-9])", stack.named("pytorch")[0].build)
        assert build, "a CPU build"
        cudnn, nccl = stack.named("libcudnn", "cudnn")[0], stack.named("nccl")[0]
        return cls(".".join(build.groups()), cudnn.version, nccl.version, glibc)

    def faults(self, capabilities, driver, glibc, gpus, *, ptx=False):
        """With `ptx`, the driver may compile for a GPU that is newer than the build."""
        oldest, newest, runs, compiles = map(numbers, TOOLKITS[self.cuda])
        driver, faults = numbers(driver), []
        if driver < runs or numbers(glibc) < numbers(self.glibc):
            faults.append("the driver or glibc is too old")
        parts = {"torch": (oldest, newest), "cuDNN": self._cudnn_range()}
        if gpus > 1:
            parts["NCCL"] = self._nccl_range()
        for name in capabilities:
            first, last = BRANCHES[name]
            if not first <= driver[0] <= last:
                faults.append(f"the driver does not know {name}")
            if ptx and numbers(name) > newest and driver >= compiles:
                continue
            faults += [
                f"{part} lacks {name}"
                for part, (low, high) in parts.items()
                if not low <= numbers(name) <= high
            ]
        return faults

    def _cudnn_range(self):
        cudnn = numbers(self.cudnn)
        if cudnn >= (9, 11):
            return (7, 5), (12, 0)
        if cudnn >= (9, 7) and numbers(self.cuda) >= (12,):
            return (5, 0), (12, 0)
        if cudnn >= (8, 6):
            return (5, 0), (9, 0)
        return (3, 5), (8, 9) if cudnn >= (8,) else (7, 5)

    def _nccl_range(self):
        cuda, nccl = numbers(self.cuda), numbers(self.nccl)
        if cuda < (12,):
            return (3, 5), (9, 0) if cuda == (11, 8) and nccl >= (2, 15) else (8, 9)
        if cuda >= (13,):
            return (7, 5), (12, 0)
        if nccl < (2, 25, 1):
            return (5, 0), (9, 0)
        return (6, 0) if (2, 28) <= nccl < (2, 29, 3) else (5, 0), (12, 0)
