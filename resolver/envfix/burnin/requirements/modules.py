"""Which of a package's modules stand for it."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from envfix.knowledge.imports import known

_DECORATION = re.compile(r"^(python|py)|(python|py|base|cpu|gpu|headless|binary)$")
_MOST = 8


def main_modules(modules: Mapping[str, bool], names: Iterable[str]) -> list[str]:
    """Those that a user of the package imports. `names` are the package's own.

    The module that is named after the package is enough. Otherwise all the outermost count, apart
    from what wheels carry by mistake. A folder without __init__.py proves nothing by being
    imported, so what is inside takes its place.
    """
    spellings = {_squashed(name) for name in names}
    outermost = sorted(name for name in modules if _is_outermost(name, modules))
    # Some namespaces, such as `backports`, have an __init__.py all the same.
    nested = [name for name, is_package in modules.items() if is_package and name.count(".") == 1]
    public = [name for name in outermost if not _is_junk(name)]
    if exact := [name for name in (*outermost, *nested) if _squashed(name) in spellings]:
        return [min(exact, key=lambda name: (name.startswith("_"), name.count(".")))]
    plain = {_DECORATION.sub("", name) for name in spellings}
    if close := [name for name in public if _squashed(name) in plain]:
        return close[:1]
    packages = [name for name in public if modules[name]]
    return (packages or public)[:_MOST]


def _is_outermost(name: str, modules: Mapping[str, bool]) -> bool:
    parts = name.split(".")
    return not any(".".join(parts[:count]) in modules for count in range(1, len(parts)))


def _is_junk(name: str) -> bool:
    patterns = known().not_modules
    return any(fnmatchcase(part.lower(), each) for part in name.split(".") for each in patterns)


def _squashed(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
