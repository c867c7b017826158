"""Meets the demands that concern pip's packages, and moves as few others as it can.

uv is not asked about the whole environment, which may hold private packages and old conflicts. It
gets the packages that move, and empty stand-ins for those that stay.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from envfix.base.errors import Unavailable
from envfix.check.candidates import Candidate
from envfix.check.conflicts import meets
from envfix.environment.distributions import Distribution
from envfix.environment.search_path import PathOrigin
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.makers_wheels import WheelQuery
from envfix.lock.backends.torch_index import INDEX_UNREACHABLE
from envfix.lock.backends.uv_request import NeedsTorch, Resolution, UvRequest
from envfix.lock.model import PypiPackage
from envfix.packages.accelerator import Cpu, Cuda, wheel_tag
from envfix.packages.demand import Demand
from envfix.packages.stack import PYPI, Package, normalised
from envfix.packages.versions import pep440, series_of
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.prefix_planner.conda_side import CondaChange

_MOST_ROUNDS = 10


@dataclass(frozen=True)
class PipChange:
    incoming: tuple[PypiPackage, ...] = ()
    gone: frozenset[str] = frozenset()  # the names of pip's packages that go or are replaced


class PipSide:
    def __init__(
        self,
        examined: ExaminedPrefix,
        demands: Sequence[Demand],
        torch: Candidate | None,
        conda: CondaChange,
    ) -> None:
        self._examined = examined
        self._build: TorchBuild | None = torch.build if torch else examined.examination.build
        self._present = {
            name: each for name, each in examined.survey.in_effect.items() if not each.is_conda
        }
        arriving = {
            examined.pypi_name(each.package): each.package.version for each in conda.incoming
        }
        self._removed = {demand.name for demand in demands if demand.action == "remove"}
        self._removed |= arriving.keys() & self._present.keys()
        self._gone_from_conda = set(map(examined.pypi_name, conda.outgoing))
        self._before = {
            name: examined.dependencies.versions(name)[0]
            for name in (*examined.survey.in_effect, *examined.dependencies.of_conda)
        }
        self._versions = self._after_conda(arriving)  # of all that is there before pip's changes
        self._moving: dict[str, list[str]] = {}  # with the ranges that each must be in
        self._again: set[str] = set()
        for demand in demands:
            if demand.action != "remove":
                self._move(demand.name, demand.versions, again=demand.action == "reinstall")
        if torch:
            self._follow(torch)
        torch_goes = "torch" in self._removed or (torch is not None and torch.is_wheel)
        below = examined.dependencies.below("torch") if torch_goes else set()
        self._loose = {name for name in below if among(name, examined.db.imports.left_to_torch)}

    def _after_conda(self, arriving: Mapping[str, str]) -> dict[str, str]:
        found = {name: each.version for name, each in self._examined.dependencies.of_conda.items()}
        for name, number in self._before.items():
            if name not in self._present:
                found[name] = number
        found = {
            name: number for name, number in found.items() if name not in self._gone_from_conda
        }
        found |= {name: self._before[name] for name in self._present.keys() - self._removed}
        # conda has names such as _libgcc_mutex, which uv cannot read.
        return {name: number for name, number in (found | dict(arriving)).items() if name[0] != "-"}

    def _move(self, name: str, versions: str, *, again: bool = False) -> None:
        present = self._present.get(name)
        if present and not self._is_movable(present) and not (again and self._is_ours(present)):
            raise Unsolvable(f"{present} would have to change, and is not from an index")
        self._moving.setdefault(name, []).extend(filter(None, [versions]))
        if again:
            self._again.add(name)

    def _follow(self, torch: Candidate) -> None:
        """What was compiled against the old torch has to come again for the new one."""
        db = self._examined.db
        release = db.releases.of(torch.build.version)
        if release and torch.is_wheel:
            own = self._before.get("torch", "").partition("+")[0]
            is_same = own in release.torch and self._examined.examination.build != torch.build
            self._move("torch", f"=={own}" if is_same else str(release.torch), again=True)
        for name in self._present.keys() - self._removed:
            if release and name in release.companions:
                self._move(name, str(release.companions[name]), again=True)
            elif db.extensions.named(name) and _has_libraries(self._present[name]):
                self._move(name, "", again=True)

    def change(self) -> PipChange:
        for _ in range(_MOST_ROUNDS):
            made = self._makers_wheels()
            resolution = self._resolve(made)
            picks = {name: file.version for name, file in made.items()}
            picks |= resolution.versions if resolution else {}
            broken = sorted(set(self._broken_by(self._versions | picks, picks)))
            if not broken:
                return self._files(resolution, made)
            for name in broken:
                if name not in self._present:
                    raise Unsolvable(f"conda's {name} does not allow it")
                self._move(name, "")
        raise Unsolvable("ever more of pip's packages would have to move")

    def _asked(self) -> Iterator[tuple[str, Requirement]]:
        """The requirements that hold today, of the packages that are to stay as they are."""
        leaving = {*self._moving, *self._removed, *self._loose}
        leaving |= self._gone_from_conda - self._present.keys()
        for asker in self._examined.survey.in_effect.keys() - leaving:
            for requirement in self._examined.dependencies.of(asker):
                name = normalised(requirement.name)
                is_among_conda = asker not in self._present and name not in self._present
                holds = name in self._before and meets(self._before[name], requirement)
                if holds and (not is_among_conda or name in self._moving):
                    yield asker, requirement

    def _broken_by(self, after: Mapping[str, str], picks: Mapping[str, str]) -> Iterator[str]:
        for asker, requirement in self._asked():
            number = after.get(normalised(requirement.name))
            has_moved_too = picks.get(asker, self._before[asker]) != self._before[asker]
            if number and not meets(number, requirement) and not has_moved_too:
                yield asker

    def _resolve(self, made: Mapping[str, PypiPackage]) -> Resolution | None:
        """With all else as it is, or with whatever that needs, or at last against others."""
        moving = [name for name in self._moving if name not in made]
        if not moving:
            return None
        staying = {
            name: number
            for name, number in self._versions.items()
            if name not in moving and name not in self._loose and pep440(number)
        }
        fixed = {name: number for name, number in staying.items() if not self._may_follow(name)}
        asked = list(self._asked())
        firm = [each for each in asked if not self._may_follow(each[0])]
        sparing = None
        with contextlib.suppress(Unsolvable):
            sparing = self._ask_uv(self._request(moving, staying, asked))
        try:
            nearest = self._ask_uv(self._request(moving, fixed, asked))
        except Unsolvable:
            return sparing or self._ask_uv(self._request(moving, fixed, firm))
        # To spare another package, uv would take one back by years.
        if sparing and _series(sparing, moving) == _series(nearest, moving):
            return sparing
        # An index may have dropped the installed version of one that need not move.
        for name in sorted(nearest.versions.keys() & (staying.keys() - fixed.keys())):
            if _are_equal(nearest.versions.get(name, "0"), staying[name]):
                continue
            with contextlib.suppress(Unsolvable):
                held = self._ask_uv(self._request(moving, fixed | {name: staying[name]}, asked))
                if _series(held, moving) == _series(nearest, moving):
                    nearest, fixed = held, fixed | {name: staying[name]}
        return nearest

    def _request(
        self,
        moving: Sequence[str],
        provided: dict[str, str],
        limits: Sequence[tuple[str, Requirement]],
    ) -> UvRequest:
        return UvRequest(
            python=self._examined.survey.python or "3",
            requirements=tuple(map(self._line, moving)),
            constraints=tuple(
                f"{each.name}{each.specifier}"
                for _, each in limits
                if normalised(each.name) not in provided
            ),
            provided=provided,
            preferred={
                name: Version(number).public
                for name, number in self._versions.items()
                if name not in provided and pep440(number) and name not in self._for_torch
            },
            wheels_only=frozenset(filter(self._is_built_on_torch, moving)),
            wheels_preferred=frozenset(moving),
            torch_backend=self._backend(),
        )

    def _ask_uv(self, request: UvRequest) -> Resolution:
        try:
            return self._examined.pypi.resolve(request)
        except NeedsTorch as needy:
            raise Unsolvable(f"{needy.name} would have to be compiled") from None
        except Unavailable:
            if not request.torch_backend:
                raise
            raise Unsolvable(INDEX_UNREACHABLE) from None

    def _line(self, name: str) -> str:
        present = self._present.get(name)
        if present and "archive_info" in present.direct_url and name not in self._for_torch:
            return f"{name} @ {present.direct_url['url']}"
        if present and present.direct_url and name not in self._for_torch:
            raise Unsolvable(f"{present} would have to be built again from its source")
        return name + ",".join(self._moving[name])

    @property
    def _for_torch(self) -> set[str]:
        return self._moving.keys() & self._examined.db.torch_family

    def _backend(self) -> str | None:
        """The part of PyTorch's index with the variant of this torch, unless PyPI has that."""
        build = self._build
        if not self._for_torch or build is None or not isinstance(build.accelerator, Cpu | Cuda):
            return None
        release = self._examined.db.releases.of(build.version)
        cuda = release.cuda_on_pypi(self._examined.target.platform) if release else None
        if (cuda and build.toolkit == cuda) or (release and not cuda and not build.toolkit):
            return None
        return wheel_tag(build.accelerator)

    def _makers_wheels(self) -> dict[str, PypiPackage]:
        """They are for PyTorch's own wheels. An index has only the source of such an extension."""
        examined, found = self._examined, {}
        if self._build is None or "torch" not in self._present.keys() - self._removed:
            return {}
        series = series_of(examined.survey.python or "3")
        for name in self._again & self._present.keys():
            extension, number = (
                examined.db.extensions.named(name),
                self._before[name].partition("+")[0],
            )
            if extension and extension.wheels:
                address = examined.pypi.makers.address(
                    extension, WheelQuery(number, self._build, series)
                )
                if address and (file := examined.pypi.makers.locked(extension, address)):
                    found[name] = file
        return found

    def _files(self, resolution: Resolution | None, made: Mapping[str, PypiPackage]) -> PipChange:
        files, needed = list(made.values()), set()
        if resolution:
            needed = set(resolution.lines)
            same = {
                name
                for name, number in resolution.versions.items()
                if name not in self._again and _are_equal(number, self._versions.get(name))
            }
            files += self._examined.pypi.files(resolution, {*same, *resolution.request.provided})
        asked = (normalised(requirement.name) for _, requirement in self._asked())
        needed |= self._examined.dependencies.below(
            *(name for name in asked if name in self._loose)
        )
        orphans = (self._loose - needed) & self._present.keys()
        gone = {*self._removed, *orphans, *(file.package.name for file in files)}
        return PipChange(tuple(files), frozenset(gone & self._present.keys()))

    def _may_follow(self, name: str) -> bool:
        """Whether it may move for the sake of another. torch moves only by a way of its own."""
        present = self._present.get(name)
        is_free = present is not None and name not in self._removed and self._is_movable(present)
        return is_free and name != "torch" and "+" not in self._before[name]

    def _is_movable(self, package: Distribution) -> bool:
        is_foreign = package.name in self._examined.db.translations.not_on_pypi
        is_from_an_index = not package.direct_url and not package.is_editable and not is_foreign
        if package.place.source is PathOrigin.OWN:
            return is_from_an_index and self._is_ours(package)
        # One from outside stays where it is, and the new one comes in front of it.
        places = [place.source for place in self._examined.survey.places]
        return PathOrigin.OWN in places[: self._examined.survey.places.index(package.place)]

    def _is_ours(self, package: Distribution) -> bool:
        """Whether its files can be taken away."""
        return package.place.source is PathOrigin.OWN and package.metadata.suffix == ".dist-info"

    def _is_built_on_torch(self, name: str) -> bool:
        return name in self._examined.db.torch_family or bool(
            self._examined.db.extensions.named(name)
        )


def outgoing_packages(examined: ExaminedPrefix, change: PipChange) -> list[Package]:
    stack = examined.survey.stack
    return [each for each in stack.packages if each.origin == PYPI and each.name in change.gone]


def _series(resolution: Resolution, names: Sequence[str]) -> list[tuple[int, ...]]:
    return [Version(resolution.versions.get(name, "0")).release[:2] for name in names]


def _has_libraries(package: Distribution) -> bool:
    return any(name.endswith(".so") for name in package.files)


def _are_equal(number: str, other: str | None) -> bool:
    return other is not None and Version(number) == pep440(other)
