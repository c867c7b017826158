"""What a translation has changed so far, and the accelerator that the project was written for."""

from envfix.base.text import join_names
from envfix.packages.accelerator import UNKNOWN, Accelerator, Unsupported

# How wheels and PyTorch's index name an accelerator.
VARIANT = r"cu[0-9]+|cpu|rocm[0-9.]+|xpu"

COME_WITH_TORCH = "these come with the build of torch, and are left to it"


class TranslationNotes:
    def __init__(self) -> None:
        self.accelerator: Accelerator = UNKNOWN
        self.notices: list[str] = []
        self.left_out: dict[str, str] = {}  # why, under the name
        self._groups: dict[str, list[str]] = {}  # names, under the reason

    def tell(self, notice: str) -> None:
        self.notices.append(notice)

    def tell_among(self, name: str, reason: str) -> None:
        """An export has dozens of packages with one reason, and they get one notice."""
        self._groups.setdefault(reason, []).append(name)

    def tell_groups(self) -> None:
        for reason, names in self._groups.items():
            self.tell(f"{reason}: {join_names(names, 8)}")
        self._groups.clear()

    def leave_out(self, name: str, why: str) -> None:
        """For what the project may import, so that no proof of the environment is complete."""
        self.left_out[name] = why
        self.tell(f"{name} is left out: {why}")

    def choose(self, accelerator: Accelerator, source: str) -> None:
        if accelerator == UNKNOWN:
            self.tell(f"{source} is left out: envfix chooses the build of torch")
        elif isinstance(accelerator, Unsupported):
            self.accelerator = accelerator
            self.tell(f"{source} is left out: envfix locks no {accelerator} build")
        else:
            self.accelerator = accelerator
            self.tell(f"{source} becomes a preference for a {accelerator} build of torch")
