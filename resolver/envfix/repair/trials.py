"""Tries another release of a package without changing the environment.

It is unpacked into a temporary folder, which goes first on PYTHONPATH.
"""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from envfix.base.errors import Unavailable
from envfix.burnin.commands import guarded_folder
from envfix.burnin.requirements import exercises
from envfix.burnin.requirements.blame import involved
from envfix.burnin.requirements.importing import OWN_COMMAND, ImportFailure, import_all
from envfix.burnin.smoke import run_smoke
from envfix.check.conflicts import meets
from envfix.environment import activation
from envfix.environment.distributions import distributions_at
from envfix.environment.prefix import python_of
from envfix.environment.reader import Environment
from envfix.environment.search_path import PathOrigin, Place
from envfix.knowledge.translations import among
from envfix.lock.backends.releases import PypiReleases
from envfix.network import uv
from envfix.packages.stack import normalised
from envfix.repair.model import MOST_TRIALS
from envfix.repair.proof import Prover

_DEEPEST = 4  # dependencies of dependencies
_LAUNCHERS = ("python*", "torchrun", "accelerate", "deepspeed")
_NOT_TRIED = "it was not tried"


@dataclass
class Trials:
    prover: Prover
    offline: bool
    left: int = MOST_TRIALS

    def of(
        self, failure: ImportFailure, environment: Environment, releases: PypiReleases
    ) -> Callable[[str, Version], str | None]:
        """A `Trial` for this failure, which remembers its answers."""
        answers: dict[tuple[str, Version], str | None] = {}

        def trial(name: str, version: Version) -> str | None:
            if (name, version) not in answers and self.left:
                self.left -= 1
                with (
                    self.prover.progress.step(f"Trying {name} {version} beside the environment"),
                    tempfile.TemporaryDirectory(prefix="envfix-trial-") as folder,
                ):
                    is_there = self._unpack(name, version, Path(folder), environment, releases)
                    answers[name, version] = (
                        self._run(failure, folder, environment) if is_there else _NOT_TRIED
                    )
            return answers.get((name, version), _NOT_TRIED)

        return trial

    def _unpack(
        self,
        name: str,
        version: Version,
        folder: Path,
        environment: Environment,
        releases: PypiReleases,
    ) -> bool:
        """With the dependencies that it lacks. False if it is not to be had for this torch."""
        db, python = self.prover.db, environment.python or "3"
        arguments = ["install", "--python", str(python_of(self.prover.prefix)), "--no-deps"]
        arguments += ["--target", str(folder), "-r", "-"]
        wanted = {name: version}
        for _ in range(_DEEPEST):
            if not all(map(releases.may_come_from_any_index, wanted)):
                return False
            lines = "\n".join(f"{each}=={number}" for each, number in wanted.items())
            try:
                uv.run(arguments, releases.places, offline=self.offline, stdin=lines)
            except (uv.UvError, Unavailable):
                return False
            wanted = {}
            for need in _unmet(folder, environment):
                needed = normalised(need.name)
                if among(needed, db.imports.left_to_torch):
                    continue
                fitting = [
                    each.version
                    for each in releases.matching(needed, need.specifier)
                    if each.is_regular and releases.ready_files(needed, each, python)
                ]
                if needed in db.torch_family or not fitting:
                    return False
                wanted[needed] = fitting[-1]
            if not wanted:
                return True
        return False

    def _run(self, failure: ImportFailure, folder: str, environment: Environment) -> str | None:
        prover = self.prover
        environ = activation.activated(prover.prefix, prover.environ)
        search_path = filter(None, (folder, environ.get("PYTHONPATH")))
        environ = {**environ, "PYTHONPATH": os.pathsep.join(search_path)}
        if failure.target == OWN_COMMAND and prover.smoke:
            programs = _programs_that_insist(prover.prefix, Path(folder))
            environ["PATH"] = os.pathsep.join([str(programs), environ["PATH"]])
            run = run_smoke(prover.db, prover.smoke, prover.options, environ)
            run.discard_logs()
            if run.failure is None:
                return None
            # A failure among other packages is the next fault, which the next round mends.
            old, new = (set(involved(prover.db, environment, x)) for x in (failure, run.failure))
            return None if new and new.isdisjoint(old) else run.failure.complaint
        return self._import(failure, environ)

    def _import(self, failure: ImportFailure, environ: Mapping[str, str]) -> str | None:
        prover, targets = self.prover, [failure.target]
        if step := exercises.step_of(failure.target):
            targets = [step.module, *(each.target for each in exercises.steps_up_to(step))]
        elif failure.is_function:
            targets.insert(0, failure.target.split(":")[1].partition(".")[0])
        elif prover.db.extensions.named(failure.target):  # which cannot load before torch
            targets.insert(0, "torch")
        options = replace(prover.options, gpus=0) if prover.not_on_gpus else prover.options
        with guarded_folder(None) as logs:
            python = python_of(prover.prefix)
            result = import_all({"trial": targets}, python, logs, environ, options)["trial"]
        shutil.rmtree(logs, ignore_errors=True)
        if failure.target in result.used or not (step or result.failures or result.deeper):
            return None
        return (*result.deeper, *result.failures)[-1].complaint


def _programs_that_insist(prefix: Path, folder: Path) -> Path:
    """Stand-ins that put `folder` first again, since a line may start with `PYTHONPATH=.`"""
    programs = folder / ".programs"
    programs.mkdir()
    for real in (path for name in _LAUNCHERS for path in prefix.glob(f"bin/{name}")):
        search_path = shlex.quote(str(folder)) + '"${PYTHONPATH:+:$PYTHONPATH}"'
        script = f'#!/bin/sh\nexport PYTHONPATH={search_path}\nexec {shlex.quote(str(real))} "$@"\n'
        (programs / real.name).write_text(script)
        (programs / real.name).chmod(0o700)
    return programs


def _unmet(folder: Path, environment: Environment) -> Iterator[Requirement]:
    unpacked = {each.name: each for each in distributions_at(Place(folder, PathOrigin.PYTHONPATH))}
    for distribution in unpacked.values():
        for need in distribution.requirements(environment.python):
            name = normalised(need.name)
            present = unpacked.get(name) or environment.providing(name)
            if present is None or not meets(present.version, need):
                yield need
