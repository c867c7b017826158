"""The folders that an environment's Python imports from, in its order, found without running it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

# `fix` writes this file into site-packages. Python runs its line at every start.
USER_SITE_LAST = "zz-envfix-user-site-last.pth"
USER_SITE_LAST_TEXT = (
    "# Written by `envfix fix`: this environment's packages go before those of the user site.\n"
    "import site, sys; sys.path.sort(key=str(site.USER_SITE).__eq__)\n"
)

_PUT_FIRST = re.compile(r"""sys\.path\.insert\( *0 *, *["'](/[^"']+)["']""")


class PathOrigin(Enum):
    OWN = "the environment"
    PYTHONPATH = "PYTHONPATH"
    USER_SITE = "the user site"
    PTH_FILE = "a .pth file"
    BASE = "the Python that the venv was made from"


@dataclass(frozen=True)
class Place:
    folder: Path
    source: PathOrigin
    named_in: Path | None = None  # the .pth file

    def __str__(self) -> str:
        return f"{self.folder} ({self.named_in or self.source.value})"


def venv_settings(prefix: Path) -> dict[str, str]:
    """Empty for an environment that is no venv."""
    entries = (line.partition("=") for line in text_of(prefix / "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in entries}


def own_sites(prefix: Path, series: str) -> dict[Path, str]:
    """The real path of each site-packages, with its path from the prefix."""
    # The first is where pip installs for Debian's own Python, as in NVIDIA's images.
    patterns = (f"local/lib/python{series}*/dist-packages", f"lib/python{series}*/site-packages")
    found: dict[Path, str] = {}
    for pattern in patterns:
        # conda links lib/python3.1 to lib/python3.10 and later ones.
        for folder in sorted(prefix.glob(pattern), key=lambda at: (at.parent.is_symlink(), at)):
            found.setdefault(folder.resolve(), str(folder.relative_to(prefix)))
    return found


def search_path(
    prefix: Path, series: str, environ: Mapping[str, str], *, user_site_last: bool = False
) -> list[Place]:
    """`series` is Python's, such as 3.11. With `user_site_last`, as if `fix` had seen to that."""
    own = [Place(folder, PathOrigin.OWN) for folder in own_sites(prefix, series)]
    user = [Place(folder, PathOrigin.USER_SITE) for folder in _user_site(series, environ)]
    settings = venv_settings(prefix)
    if not settings:
        sites = [*user, *own]
    elif settings.get("include-system-site-packages", "").lower() == "true":
        sites = [*own, *user, *_base_sites(Path(settings.get("home", "")).parent, series)]
    else:
        sites = own

    entries = environ.get("PYTHONPATH", "").split(":")
    places = [Place(Path(entry).resolve(), PathOrigin.PYTHONPATH) for entry in entries if entry]
    for site in sites:
        places.append(site)
        for place, goes_first in _named_in_pth_files(site.folder):
            places.insert(0 if goes_first else len(places), place)
    if user_site_last or any((site.folder / USER_SITE_LAST).exists() for site in own):
        places.sort(key=lambda place: place.source is PathOrigin.USER_SITE)

    # A variable may well name the environment's own folder.
    by_folder = {site.folder: site for site in own}
    found: dict[Path, Place] = {}
    for place in places:
        found.setdefault(place.folder, by_folder.get(place.folder, place))
    return list(found.values())


def _user_site(series: str, environ: Mapping[str, str]) -> Iterator[Path]:
    if environ.get("PYTHONNOUSERSITE", "") not in ("", "0"):
        return
    if environ.get("PYTHONUSERBASE") or environ.get("HOME"):
        base = Path(environ.get("PYTHONUSERBASE") or f"{environ['HOME']}/.local")
        yield (base / f"lib/python{series}/site-packages").resolve()


def _base_sites(base: Path, series: str) -> list[Place]:
    """The first two are Debian's, and the third is Red Hat's."""
    names = [
        f"local/lib/python{series}/dist-packages",
        "lib/python3/dist-packages",
        f"lib64/python{series}/site-packages",
        f"lib/python{series}/site-packages",
    ]
    return [Place((base / name).resolve(), PathOrigin.BASE) for name in names]


def _named_in_pth_files(site: Path) -> Iterator[tuple[Place, bool]]:
    """Each folder, and whether it is put before all others."""
    for name in sorted(name for name in names_in(site) if name.endswith(".pth")):
        lines = text_of(site / name).splitlines()
        is_old_easy_install = any("sys.__plen" in line for line in lines)
        for line in lines:
            if line.startswith(("import ", "import\t")):
                for folder in _PUT_FIRST.findall(line):
                    yield Place(Path(folder).resolve(), PathOrigin.PTH_FILE, site / name), True
            elif line.strip() and not line.startswith("#") and os.path.isdir(site / line.rstrip()):
                place = Place((site / line.rstrip()).resolve(), PathOrigin.PTH_FILE, site / name)
                yield place, is_old_easy_install


def names_in(folder: Path | str) -> list[str]:
    """Empty for a folder that is not there or cannot be read, as it is to Python."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def text_of(path: Path) -> str:
    """Empty for a file that is not there or cannot be read."""
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""
