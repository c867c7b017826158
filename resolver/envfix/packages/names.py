"""The names of packages, on PyPI and on conda's channels."""

import re
from collections.abc import Mapping

from envfix.packages.stack import normalised

TORCH = "torch"
CONDA_TORCH = "pytorch"
TORCH_NAMES = (TORCH, CONDA_TORCH)

# Written before a spec, these say where the package is to come from.
PYPI_MARK = "pypi:"
CONDA_MARK = "conda:"


def plain_name(name: str) -> str:
    """One spelling for a package, whether conda or PyPI has it."""
    name = normalised(name)
    return TORCH if name == CONDA_TORCH else name


def pypi_name(conda_name: str, renamed: Mapping[str, str]) -> str:
    """What PyPI calls a conda package. `renamed` is the database's `names.pypi_names`."""
    return renamed.get(conda_name) or plain_name(conda_name)


def without_conda_mark(spec: str) -> str:
    return re.sub(f"^{CONDA_MARK}(?!:)", "", spec)  # conda::NAME would name a channel


def name_in(spec: str) -> str:
    """The package that a conda spec or a PyPI requirement is about; empty for a bare address.

    It is in lower case but not normalised: to conda, a-b and a_b are two packages.
    """
    text = without_conda_mark(spec).strip().removeprefix(PYPI_MARK)
    if not spec.strip().startswith(PYPI_MARK):
        text = text.rpartition("::")[2]  # after any channel
    found = re.match(r"\s*([\w.-]+)(?![\w.+:/-])", text)
    return found[1].lower() if found else ""
