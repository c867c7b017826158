"""Reads an installed environment from its metadata, without running any of it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.environment.distributions import distributions_at, text_of
from envfix.environment.search_path import PathOrigin, Place, own_sites, venv_settings
from envfix.packages.accelerator import CPU, ROCM, XPU, as_text
from envfix.packages.stack import PYPI, Package, Stack, channel_name

UNFINISHED = Path("conda-meta/envfix-unfinished")
_UNFINISHED_VENV = Path(".envfix/unfinished")
INCOMPLETE = Path("conda-meta/envfix-incomplete")  # lists the packages whose build failed


def active_prefix(environ: Mapping[str, str]) -> Path:
    """Where both a venv and a conda environment are active, PATH says which one `python` is."""
    active = [Path(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    if not active:
        raise BadInput(
            "no environment is active", hint="name one with -p PREFIX, or make one with: envfix up"
        )
    path = [Path(folder) for folder in environ.get("PATH", "").split(":")]
    return min(
        active,
        key=lambda prefix: path.index(prefix / "bin") if prefix / "bin" in path else len(path),
    )


def _check_finished(prefix: Path) -> None:
    if (prefix / UNFINISHED).exists() or (prefix / _UNFINISHED_VENV).exists():
        raise BadInput(
            f"the installation of {prefix} is under way, or was interrupted",
            hint="run the same envfix command again",
        )


def unbuilt_in(prefix: Path) -> tuple[str, ...]:
    try:
        return tuple((prefix / INCOMPLETE).read_text(errors="replace").splitlines())
    except OSError:
        return ()


def python_of(prefix: Path) -> Path:
    _check_finished(prefix)
    for name in ("python", "python3"):
        if (prefix / "bin" / name).is_file():
            return prefix / "bin" / name
    if (prefix / "pyvenv.cfg").is_file():
        hint = (
            f"{shlex.join(['envfix', 'fix', '-p', str(prefix)])} makes a new one from its packages"
        )
        raise BadInput(f"the Python that the venv {prefix} was made from is gone", hint=hint)
    problem = "has no bin/python" if prefix.is_dir() else "does not exist"
    raise BadInput(f"the environment {prefix} {problem}", hint="-p takes a conda prefix or a venv")


def read_prefix(prefix: Path) -> Stack:
    python_of(prefix)
    return read_packages(prefix)


def read_packages(prefix: Path) -> Stack:
    """Also of an environment without Python."""
    _check_finished(prefix)
    packages = [*_conda_packages(prefix), *_other_python(prefix)]
    python = next((package.version for package in packages if package.name == "python"), None)
    series = ".".join(python.split(".")[:2]) if python else "3"
    for site in own_sites(prefix, series):
        packages += _pip_packages(site, beside_conda=(prefix / "conda-meta").is_dir())
    return Stack(tuple(packages))


def _conda_packages(prefix: Path) -> Iterator[Package]:
    for path in sorted((prefix / "conda-meta").glob("*-*-*.json")):
        name, version, build = path.stem.rsplit("-", 2)
        # These files list every installed path and run to megabytes; only the address is wanted.
        address = re.search(rb'"url": *("[^"]*")', path.read_bytes())
        yield Package(
            name, version, build, channel_name(json.loads(address[1])) if address else None
        )


def _other_python(prefix: Path) -> Iterator[Package]:
    """A venv's or the system's. Its headers give the patch release where nothing else does."""
    settings = venv_settings(prefix)
    stated = settings.get("version") or settings.get("version_info") or ""
    if stated.count(".") < 2 and not (prefix / "conda-meta").is_dir():
        program = (prefix / "bin/python3").resolve()
        header = text_of(program.parents[1] / "include" / program.name / "patchlevel.h")
        stated = header.partition("#define PY_VERSION ")[2].strip().lstrip('"')
    if found := re.match(r"[0-9]+\.[0-9]+\.[0-9]+", stated):
        yield Package("python", found[0])


def _pip_packages(site: Path, *, beside_conda: bool) -> Iterator[Package]:
    for each in distributions_at(Place(site, PathOrigin.OWN), beside_conda=beside_conda):
        package = Package(each.name, each.version, origin=PYPI)
        if package.name == "torch":
            package = with_build_facts(package, site / "torch")
        if not each.is_conda:
            yield package


def stated_version(folder: Path) -> str | None:
    """Of a package whose build writes a version.py, as torch's and NumPy's do."""
    text = text_of(folder / "version.py")
    found = re.search(r"""^(?:__version__|version)\b.*= *["']([0-9][\w.+]*)""", text, re.MULTILINE)
    return found[1] if found else None


def with_build_facts(torch: Package, folder: Path) -> Package:
    """A wheel's version need not name its accelerator. The module that its build wrote does."""
    version_module = text_of(folder / "version.py")
    stated = dict(re.findall(r"^(cuda|hip|xpu)\b.*= *(.+)", version_module, re.MULTILINE))
    for name, accelerator in (("hip", ROCM), ("xpu", XPU)):
        if re.search("[0-9]", stated.get(name, "")):
            return replace(torch, other_gpus=accelerator.name)
    if "cuda" not in stated:
        return torch
    number = re.search(r"[0-9]+\.[0-9]+", stated["cuda"])
    return replace(torch, cuda=number[0] if number else as_text(CPU))
