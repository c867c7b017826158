"""What --extra chooses: extras, dependency groups and pixi's features, of any of the files."""

from collections.abc import Iterable

from envfix.packages.stack import normalised


class Extras:
    """The names that were asked for, and those that the files read so far offer."""

    def __init__(self, asked: Iterable[str]) -> None:
        names = (name.strip() for text in asked for name in text.split(","))
        self.asked = list(dict.fromkeys(normalised(name) for name in names if name))
        self.offered: set[str] = set()

    def among(self, names: Iterable[str]) -> list[str]:
        """Those of a file's names that were asked for, normalised."""
        offered = set(map(normalised, names))
        self.offered |= offered
        return [name for name in self.asked if name in offered]

    @property
    def unknown(self) -> list[str]:
        return [name for name in self.asked if name not in self.offered]
