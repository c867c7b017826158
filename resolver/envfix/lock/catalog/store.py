"""Finds the entries: those of lockfiles/, and a site's own."""

from collections.abc import Mapping
from pathlib import Path

from envfix.errors import BadInput
from envfix.files import added_folders, read_input
from envfix.lock.catalog.entry import Entry, parse
from envfix.parse_cache import cached

BUNDLED = Path(__file__).parents[2] / "lockfiles"


def current() -> list[Entry]:
    """A site's entry replaces an earlier one of the same name."""
    folders = [BUNDLED, *added_folders("ENVFIX_CATALOG", "catalog")]
    texts = {str(path): read_input(path, "catalog entry") for folder in folders for path in paths_in(folder)}
    return cached("catalog", texts, lambda: _entries(texts))


def paths_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.[jJ][sS][oO][nN]") if not path.name.startswith("."))


def read(path: Path) -> Entry:
    return _entries({str(path): read_input(path, "catalog entry")})[0]


def _entries(texts: Mapping[str, str]) -> list[Entry]:
    entries = {}
    for path, text in texts.items():
        try:
            entries[Path(path).stem] = parse(text, Path(path).stem)
        except (ValueError, RecursionError) as error:
            hint = "remove it, and make it again with `envfix catalog build --add`; --latest does without the catalog"
            raise BadInput(f"cannot use the catalog entry {path}: {error}", hint=hint) from None
    return list(entries.values())
