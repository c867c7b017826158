"""Builds an extension in the activated environment, for the target's GPUs, and caches the wheel."""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from envfix.base import cache_folders
from envfix.base.progress import Progress
from envfix.check.fit import build_in
from envfix.environment.activation import activated
from envfix.host.model import Host
from envfix.install import pypi
from envfix.install.compiling.running import failure_of, run_build
from envfix.install.compiling.sources import SourcePackage
from envfix.knowledge.database import Database
from envfix.knowledge.extensions import Extension
from envfix.lock.model import Lock
from envfix.packages.versions import major_minor

BUILDS = "builds"  # in the user's own part of the cache, since nothing can check what is there

_UNKNOWN = Extension(name="", compiles="on-installing", sources=())
_NVCC_FILTER = Path(__file__).with_name("nvcc_filter.py")
_SPARED = 1 << 30  # of the memory, for envfix and the build's own Python
# What would make a build use another environment, or the GPUs of this machine.
_NOT_INHERITED = ("CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME", "TORCH_CUDA_ARCH_LIST")
_TELLS_BUILDS_APART = ("CFLAGS", "CXXFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")


class ExtensionBuilder:
    def __init__(
        self,
        db: Database,
        host: Host,
        lock: Lock,
        prefix: Path,
        progress: Progress,
        *,
        offline: bool,
    ) -> None:
        self._db, self._host, self._lock, self._prefix = db, host, lock, prefix
        self._progress, self._offline = progress, offline

    def stage(self, source: SourcePackage, staging: Path) -> None:
        extension = self._db.extensions.named(source.name) or _UNKNOWN
        python = self._prefix / "bin/python"
        with _work_folder(self._key(source, extension)) as work:
            if source.is_editable:  # it is built into its own folder, so there is no wheel to keep
                self._build(
                    source, extension, work, pypi.editable_command(source.address, staging, python)
                )
                (staging / ".lock").unlink(missing_ok=True)  # uv's own
                return
            wheel = next(work.glob("wheel/*.whl"), None)
            if wheel:
                self._progress.notice(f"{source.name} was built before, and comes from the cache.")
            else:
                wheel = self._build_wheel(source, extension, work, python)
            pypi.stage_built(wheel, source.origin, staging, python)

    def _build_wheel(
        self, source: SourcePackage, extension: Extension, work: Path, python: Path
    ) -> Path:
        shutil.rmtree(work / "out", ignore_errors=True)
        folder = source.folder(work, offline=self._offline)
        self._build(source, extension, work, pypi.wheel_command(folder, work / "out", python))
        (work / "out").rename(work / "wheel")
        for leftover in ("source", "build"):
            shutil.rmtree(work / leftover, ignore_errors=True)
        return next(work.glob("wheel/*.whl"))

    def _build(
        self, source: SourcePackage, extension: Extension, work: Path, command: list[str]
    ) -> None:
        variables = self._variables(extension)
        if source.locked is None and not source.is_editable:
            # The user's folder stays clean, and no object file in it is for another torch.
            settings = f"[build]\nbuild_base = {work}/build\n[egg_info]\negg_base = {work}\n"
            (work / "setup.cfg").write_text(settings.replace("%", "%%"))
            variables["DIST_EXTRA_CONFIG"] = str(work / "setup.cfg")
        gpus = " ".join(self._lock.meta.compiled_for)
        jobs = variables["MAX_JOBS"]
        title = f"Compiling {source.name} for {gpus or 'the CPU'}, up to {jobs} at a time"
        with self._progress.step(title):
            if not run_build(source.name, command, variables, work / "build.log", self._progress):
                raise failure_of(self._db, source.name, work / "build.log")

    def _variables(self, extension: Extension) -> dict[str, str]:
        inherited = {
            name: value for name, value in os.environ.items() if name not in _NOT_INHERITED
        }
        variables = activated(self._prefix, inherited) | self._settings(extension)
        limits = self._host.limits
        jobs = int(limits.cpus or 1)
        if limits.memory_bytes:
            jobs = min(jobs, int((limits.memory_bytes - _SPARED) / (extension.gib_per_job * 2**30)))
        variables.setdefault("MAX_JOBS", str(max(1, jobs)))
        variables.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", variables["MAX_JOBS"])
        if architectures := " ".join(self._lock.meta.compiled_for):
            nvcc = f"{variables['CUDA_HOME']}/bin/nvcc" if variables.get("CUDA_HOME") else "nvcc"
            command = [sys.executable, "-I", str(_NVCC_FILTER), architectures, nvcc]
            variables.setdefault("PYTORCH_NVCC", shlex.join(command))
            variables["PYTHONPATH"] = str(Path(__file__).with_name("in_the_build"))
            variables["ENVFIX_BUILD_FOR"] = self._lock.meta.compiled_for[0]
        return variables | {"PYTHONUNBUFFERED": "1", "PYTHONNOUSERSITE": "1"}

    def _settings(self, extension: Extension) -> dict[str, str]:
        """Those that decide what comes out. The user's own values hold."""
        architectures = self._lock.meta.compiled_for
        if not architectures:
            return {}
        compact = ";".join(dict.fromkeys(f"{major_minor(each)[0]}0" for each in architectures))
        # Many scripts would otherwise leave CUDA out where they see no GPU.
        ours = {"FORCE_CUDA": "1", **extension.variables}
        settings = {
            name: os.environ.get(name, value.replace("{archs}", compact))
            for name, value in ours.items()
        }
        return settings | {"TORCH_CUDA_ARCH_LIST": ";".join(architectures)}

    def _key(self, source: SourcePackage, extension: Extension) -> str:
        stack = self._lock.stack
        torch = self._db.packages_of(stack, "torch")[:1]
        inputs = [
            source.address if source.is_editable else source.digest,
            [[each.version, each.build, each.origin] for each in torch],
            str(build_in(self._db, stack, self._lock.platform)),
            [major_minor(each.version) for each in stack.named("python", "numpy")],
            [
                each.version
                for each in stack.named("cuda-nvcc", "gxx", f"sysroot_{self._lock.platform}")
            ],
            self._lock.platform,
            self._settings(extension),
            [os.environ.get(name) for name in _TELLS_BUILDS_APART],
        ]
        return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


@contextlib.contextmanager
def _work_folder(key: str) -> Iterator[Path]:
    """Of two installs that need the same build, the second waits and then finds it done."""
    folder = cache_folders.private(BUILDS) / key
    folder.mkdir(exist_ok=True)
    with (folder / "busy").open("w") as busy:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(busy, fcntl.LOCK_EX)
        yield folder
