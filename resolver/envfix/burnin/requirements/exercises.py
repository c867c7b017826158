"""The exercises of workload/exercises/, as envfix sees them without running them."""

import ast
import functools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envfix.packages.versions import Range

PACKAGE = "envfix_exercises"  # their name in the environment's Python
_FOLDER = Path(__file__).parents[1] / "workload/exercises"
_OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE")
_CACHES = (
    *("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "TMPDIR"),
)
# With these, a library would join the user's job, report to their trackers, or use their caches.
_OF_THE_USERS_WORK = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_"),
    *("SLURM_", "OMPI_", "PMI_", "PMIX_", "MV2_", "LSB_", "TORCHELASTIC_", "ACCELERATE_", "FSDP_"),
    *("PL_", "HF_", "HUGGINGFACE_", "TRANSFORMERS_", "PYTORCH_TRANSFORMERS_", "LIBROSA_CACHE"),
)


@dataclass(frozen=True)
class ExerciseStep:
    module: str
    name: str
    api: tuple[str, ...]  # a project that does the same has one of these words in its source
    description: str
    proven: Range

    @property
    def target(self) -> str:
        return f"!use:{self.module}:{self.name}"


def exercised_modules() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.py"))


@functools.cache
def steps_of(module: str) -> tuple[ExerciseStep, ...]:
    """In their order. Empty for a module without an exercise."""
    if module not in exercised_modules():
        return ()
    body = ast.parse((_FOLDER / f"{module}.py").read_bytes()).body
    proven = next(ast.literal_eval(node.value) for node in body if isinstance(node, ast.Assign))
    steps = []
    for node in body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            names, _, action = (ast.get_docstring(node) or "").partition(": ")
            api = tuple(names.split(", "))
            description = action if api == (module,) else f"{api[0]}: {action}"
            steps.append(ExerciseStep(module, node.name, api, description, Range.parse(proven)))
    return tuple(steps)


def step_of(target: str) -> ExerciseStep | None:
    module = target.split(":")[1] if target.startswith("!use:") else ""
    return next((step for step in steps_of(module) if step.target == target), None)


def steps_up_to(step: ExerciseStep) -> tuple[ExerciseStep, ...]:
    """A step may read what those before it have written."""
    steps = steps_of(step.module)
    return steps[: steps.index(step) + 1]


def source_of(module: str) -> str:
    """With that of the files which the exercises share."""
    paths = (_FOLDER / f"{module}.py", *_FOLDER.glob("_*.py"))
    return "".join(path.read_text("utf-8") for path in paths)


def copy_to(folder: Path) -> None:
    (folder / PACKAGE).mkdir(exist_ok=True)
    for path in _FOLDER.glob("*.py"):
        shutil.copyfile(path, folder / PACKAGE / path.name)


def confined(environ: Mapping[str, str], place: Path, *, on_gpu: bool) -> dict[str, str]:
    """The variables with which an exercise runs alone, offline, on one GPU, writing to `place`."""
    (place / "cache").mkdir()
    kept = {name: text for name, text in environ.items() if not name.startswith(_OF_THE_USERS_WORK)}
    first_gpu = environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return {
        **kept,
        **dict.fromkeys(_OFFLINE, "1"),
        **dict.fromkeys(_CACHES, str(place / "cache")),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "CUDA_VISIBLE_DEVICES": first_gpu if on_gpu else "",
    }
