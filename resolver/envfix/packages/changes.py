"""How two stacks differ."""

from dataclasses import dataclass

from envfix.packages.names import CONDA_TORCH, plain_name
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import is_version, pep440, version


@dataclass(frozen=True)
class Move:
    old: Package
    new: Package

    @property
    def is_downgrade(self) -> bool:
        old, new = (each.version.partition("+")[0] for each in (self.old, self.new))
        if (before := pep440(old)) and (after := pep440(new)):
            return after < before
        return is_version(old) and is_version(new) and version(new) < version(old)


@dataclass(frozen=True)
class Changes:
    """The packages that come, go, or change in version or build. It is false if there are none."""

    added: tuple[Package, ...] = ()
    removed: tuple[Package, ...] = ()
    moved: tuple[Move, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.moved)

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "moved": self.moved}
        parts = [f"{len(packages)} {word}" for word, packages in counts.items() if packages]
        return ", ".join(parts) or "no package changes"

    def lines(self) -> list[str]:
        return [
            *(f"+ {package.name} {_version(package)}" for package in self.added),
            *(f"- {package.name} {_version(package)}" for package in self.removed),
            *map(_move_line, self.moved),
        ]


def changes(old: Stack, new: Stack) -> Changes:
    before, after = _by_identity(old), _by_identity(new)
    gone = [before[key] for key in sorted(before.keys() - after.keys())]
    added, moved = [], []
    for package in (after[key] for key in sorted(after.keys() - before.keys())):
        name = plain_name(package.name)
        earlier = next((each for each in gone if plain_name(each.name) == name), None)
        if earlier:
            gone.remove(earlier)
            moved.append(Move(earlier, package))
        else:
            added.append(package)
    return Changes(tuple(added), tuple(gone), tuple(moved))


def _by_identity(stack: Stack) -> dict[tuple[str, str, str], Package]:
    return {(each.name, each.version, each.build or ""): each for each in stack.packages}


def _version(package: Package) -> str:
    return f"{package.version} (PyPI)" if package.origin == PYPI else package.version


def _move_line(move: Move) -> str:
    old, new = _version(move.old), _version(move.new)
    if old == new or move.new.name == CONDA_TORCH:
        old, new = (
            f"{old} {move.old.build or ''}".strip(),
            f"{new} {move.new.build or ''}".strip(),
        )
    return f"~ {move.new.name} {old} -> {new}"
