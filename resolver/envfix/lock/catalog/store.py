"""Finds the entries: those of lockfiles/, and a site's own."""

from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import added_folders, read_input
from envfix.lock.catalog.entry import Entry, parse

BUNDLED = Path(__file__).parents[2] / "lockfiles"


def current() -> list[Entry]:
    """A site's entry replaces an earlier one of the same name."""
    folders = [BUNDLED, *added_folders("ENVFIX_CATALOG", "catalog")]
    paths = {path.stem: path for folder in folders for path in paths_in(folder)}
    return [read(path) for path in paths.values()]


def paths_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("*.[jJ][sS][oO][nN]") if not path.name.startswith(".")
    )


def read(path: Path) -> Entry:
    try:
        return parse(
            read_input(path, "catalog entry"), path.stem, is_bundled=path.parent == BUNDLED
        )
    except (ValueError, RecursionError) as error:
        hint = (
            "remove it, and make it again with `envfix catalog build --add`;"
            " --latest does without the catalog"
        )
        raise BadInput(f"cannot use the catalog entry {path}: {error}", hint=hint) from None
