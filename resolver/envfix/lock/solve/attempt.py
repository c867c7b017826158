"""Checks a request against the database and the index, then searches for its stack."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from envfix.advice.builds import CPU
from envfix.advice.database import Database
from envfix.advice.fit import driver_findings
from envfix.errors import Unavailable, Unfit
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import allows
from envfix.lock.backends.uv import NeedsTorch, Pypi
from envfix.lock.candidates import candidates
from envfix.lock.model import AvailableBuild
from envfix.lock.request import Request
from envfix.lock.solve.constraints import limited_to
from envfix.lock.solve.reconcile import Halves
from envfix.lock.solve.relax import nearby_releases, relax
from envfix.lock.solve.requirements import TORCH, Wish, Wishes
from envfix.lock.solve.search import Choice, NoBuild, Search
from envfix.lock.target import Target
from envfix.stack.model import PYPI, Package, Stack
from envfix.text import join_names
from envfix.versions import is_version, version

_PATCHES = 4


@dataclass
class Chooser:
    db: Database
    index: Index
    request: Request
    wishes: Wishes
    target: Target
    failed: Sequence[Package] = ()  # blamed by a burn-in, and to be left out
    near: Stack | None = None  # a verified stack to stay close to
    notices: list[str] = field(default_factory=list)
    _lacking: dict[object, int] = field(default_factory=dict)
    _unreachable: list[Unavailable] = field(default_factory=list)
    _left_out: set[str] = field(default_factory=set)

    def choose(self) -> Choice:
        for name in self.request.allow:
            self.db.advisory(name)
        for part in self.target.parts():
            for finding in driver_findings(self.db, part.hosts[0]):
                hint = "ask for another driver, or lock for other nodes with --host"
                raise NoBuild(f"no PyTorch build runs on {part.name}", finding.evidence, hint)
        try:
            choice = self._attempt(self.wishes.wishes)
        except NoBuild as failure:
            if failure.untried and self._unreachable:
                raise self._unreachable[0] from None
            return self._relaxed(failure)
        except Unfit as failure:
            return self._relaxed(failure)
        if choice.candidate.needs_ptx and self.request.relax:
            with contextlib.suppress(Unfit):
                return self._relaxed(Unfit("only PTX serves"))
        elif choice.candidate.needs_ptx and any(wish.is_pinned for wish in self.wishes.wishes):
            self.notices.append("If a pin is what forces PTX, --relax moves it to a build with kernels for the GPU.")
        return choice

    def _relaxed(self, failure: Unfit) -> Choice:
        failure.details = tuple(map(str, failure.details))
        wishes = self.wishes.wishes
        pins = [wish.versions for wish in wishes if wish.conda_name == TORCH and wish.versions]
        found = relax(
            self.db,
            wishes,
            partial(self._attempt, ptx=False),
            nearby_releases(self.db, lambda series: _meets(series, pins)),
        )
        if found is None or not found.changes:
            raise failure
        if not self.request.relax:
            failure.details += ("This change solves, and --relax applies it:", *(f"  {one}" for one in found.changes))
            raise failure
        self.notices += [f"Relaxed: {change.wish.text} becomes {change.new}" for change in found.changes]
        return found.choice

    def _attempt(self, wishes: Sequence[Wish], *, ptx: bool = True) -> Choice:
        try:
            search = self._search([wish for wish in wishes if wish.name not in self._left_out])
            return replace(search, accepts_ptx=ptx).choose(self.target)
        except NeedsTorch as needy:
            wish = next((wish for wish in wishes if wish.name == needy.name and not wish.conda), None)
            if wish is None or needy.name in self._left_out:
                message = f"{needy.name} imports torch to build, so it cannot be locked"
                raise Unfit(message, hint="leave out what needs it, and pip install that afterwards") from None
            self._left_out.add(needy.name)
            self.notices.append(
                f"{needy.name} is not in the lock: it imports torch to build. Once the environment is active, build it"
                f" against the locked torch with: pip install --no-build-isolation {shlex.quote(wish.text)}"
            )
            return self._attempt(wishes, ptx=ptx)

    def _search(self, wishes: Sequence[Wish]) -> Search:
        db, index, target = self.db, self.index, self.target
        pypi = Pypi(target.platform, target.oldest("glibc") or "2.17", self.wishes.indexes, index.offline)
        halves = Halves(db, index, pypi, replace(self.wishes, wishes=list(wishes)), self._lacking, self.near)
        for wish in wishes:
            is_companion = wish.name == TORCH or wish.name in db.releases.companions()  # a wheel may serve for these
            if wish.conda and not is_companion and not index.offers(wish.name, [wish.text]):
                raise Unfit(
                    f"nothing in {join_names(index.channels)} matches {wish.text}", hint=_on_offer(index, wish.name)
                )
        constraints = [spec for one in self.failed for spec in limited_to(db, one.name, f"!={one.version}")]
        limits = [f"{one.name}!={one.version}" for one in self.failed if one.origin == PYPI]
        return Search(db, halves, self._offers(wishes), constraints, limits, self.request.allow, self._unreachable)

    def _offers(self, wishes: Sequence[Wish]) -> list[AvailableBuild]:
        pins = [wish for wish in wishes if wish.conda_name == TORCH]
        source, index = self.request.torch_from, self.index
        offers = []
        if source != "wheels":
            blamed = {package.version for package in self.failed if package.name == TORCH}
            found = index.offers(TORCH, [pin.text if pin.conda else f"{TORCH} {pin.versions}" for pin in pins])
            offers += [offer for offer in found if offer.package.version not in blamed]
        if source != "conda-forge":
            offers += [
                AvailableBuild(Package("torch", release.series, origin=PYPI, cuda=cuda))
                for release in self.db.releases.releases
                if _meets(release.series, [pin.versions for pin in pins if pin.versions])
                for cuda in (*release.wheel_cudas, CPU)
            ]
        if not candidates(self.db, offers, self.target):
            kind = "CUDA" if self.target.gpus else "CPU"
            versions = [one.build.version for one in candidates(self.db, index.offers(TORCH), self.target)]
            hint = f"{join_names(index.channels)} has {kind} builds of {join_names(versions, 12)}" if versions else None
            wanted = " and ".join(pin.text for pin in pins) or TORCH
            raise Unfit(f"there is no {kind} build of {wanted} for {self.target.platform}", hint=hint)
        return offers


def _meets(series: str, pins: Sequence[str]) -> bool:
    return any(all(allows(pin, f"{series}.{patch}") for pin in pins) for patch in range(_PATCHES))


def _on_offer(index: Index, name: str) -> str:
    numbered = {offer.package.version for offer in index.offers(name) if is_version(offer.package.version)}
    versions = sorted(numbered, key=version, reverse=True)
    return (
        f"its newest versions are {join_names(versions)}"
        if versions
        else "check the name: conda's can differ from PyPI's"
    )
