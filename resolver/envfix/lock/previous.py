"""An earlier lock, whose packages a new one keeps wherever they still fit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.packages.names import PYPI_MARK, TORCH_NAMES, plain_name
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import major_minor


@dataclass(frozen=True)
class PreviousLock:
    lock: Lock
    moving: frozenset[str] = frozenset()  # the names that `envfix update NAME` asks to move
    installed: tuple[Package, ...] = ()  # of an environment, which has no lock to name their files
    # It is another target's, so a version counts for more than its source.
    across_sources: bool = False

    @cached_property
    def stack(self) -> Stack:
        return Stack((*self.lock.stack.packages, *self.installed))

    def moves(self, name: str) -> bool:
        """Whether this package is to go to its newest version."""
        return plain_name(name) in self._moving

    @cached_property
    def _moving(self) -> frozenset[str]:
        return frozenset(map(plain_name, self.moving))

    @cached_property
    def staying(self) -> tuple[Package, ...]:
        return tuple(package for package in self.stack.packages if not self.moves(package.name))

    @cached_property
    def torch(self) -> Package | None:
        return next(iter(self.stack.named(*TORCH_NAMES)), None)

    @cached_property
    def as_of(self) -> date | None:
        try:
            return date.fromisoformat(self.lock.meta.as_of or "")
        except ValueError:
            return None

    @cached_property
    def python_minor(self) -> int | None:
        """Of the Python 3 series that is to stay."""
        pythons = Stack(self.staying).named("python")
        return major_minor(pythons[0].version)[1] if pythons else None

    def is_as_of(self, day: str | None) -> bool:
        """Whether its versions answer this --as-of. Another day asks for other versions."""
        return day is None or day == (self.lock.meta.as_of or self._asked("as_of"))

    def _asked(self, part: str) -> object:
        try:
            return json.loads(self.lock.meta.request or "").get(part)
        except (ValueError, AttributeError, RecursionError):
            return None

    def is_relaxed(self, request: Request) -> bool:
        """Whether it was made with --relax from the same pins, so that its moves still hold."""
        return self.lock.meta.relax and self.had_pins(request)

    def had_pins(self, request: Request) -> bool:
        """Whether it was made from the same files, for the same Python and torch."""
        new = json.loads(request.as_text())
        return all(self._asked(part) == new.get(part) for part in ("project", "python", "torch"))

    def had_spec(self, text: str) -> bool:
        specs = self._asked("specs")
        return isinstance(specs, list) and (text in specs or PYPI_MARK + text in specs)

    def moved_in(self, stack: Stack) -> list[Package]:
        """Those that were to stay, and of which `stack` has another version, build or source."""
        names = {plain_name(package.name) for package in stack.packages}
        present = set(map(_identity, stack.packages))
        return [
            package
            for package in self.staying
            if plain_name(package.name) in names and _identity(package) not in present
        ]

    def carried_into(self, new: Lock) -> Lock:
        """`new`, with what the old header says that is still true and that no solve can tell."""
        old, meta = self.lock.meta, new.meta
        has_same_files = new.digest == self.lock.digest
        if has_same_files and (old.request, old.target) == (meta.request, meta.target):
            # It is the same lock, so its header stays, but for what can change without a solve.
            meta = replace(
                old,
                project_files=meta.project_files,
                project_extras=meta.project_extras,
                relax=meta.relax,
                repairs=meta.repairs if self.moving else meta.repairs or old.repairs,
                profiles=meta.profiles,
                made_for=meta.made_for,
                named=meta.named,
                git_sources=meta.git_sources,
                pypi_download_bytes=meta.pypi_download_bytes or old.pypi_download_bytes,
                failed_burn_in=meta.failed_burn_in or old.failed_burn_in,
            )
        elif has_same_files or not (self.moving or self.moved_in(new.stack)):
            meta = replace(
                meta,
                advisories_avoided=_union(old.advisories_avoided, meta.advisories_avoided),
                failed_burn_in=meta.failed_burn_in or old.failed_burn_in,
            )
        if not has_same_files:
            return replace(new, header=meta.to_header())
        if not meta.catalog:
            meta = replace(meta, catalog=old.catalog, verified=old.verified)
        # The catalog and the solver may list the same packages in different orders.
        places = {locked.digest: place for place, locked in enumerate(self.lock.packages)}
        packages = sorted(new.packages, key=lambda locked: places.get(locked.digest, 0))
        return replace(new, header=meta.to_header(), packages=tuple(packages))


def _identity(package: Package) -> tuple[str, str, str | None, bool]:
    """Without the channel's name, which differs from mirror to mirror."""
    return package.name, package.version, package.build, package.origin == PYPI


def _union(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({*first, *second}))
