"""Lines that pip would refuse or fail on, and that are found in requirements files all the same.

Each says plainly which package was in its author's environment.
"""

import os
import re
from urllib.parse import unquote

from envfix.base.errors import BadInput
from envfix.project import requirement
from envfix.project.model import Pin, Project

# `pip freeze` gives the folder in which conda's package was built. Any other missing folder may
# hold a private package, and a stranger's of that name must not take its place.
_BUILT_BY_CONDA = re.compile(
    r"(?P<name>\w[\w.-]*) *@ *file://(?P<path>\S*("
    r"/croot/|/feedstock_root/|/conda-bld/|/tmp/build/|/bld/|/ci(_[0-9]+)?/|/b/abs_|/miniforge3/"
    r"|_[0-9]{13}/work|/tmp/tmp\w+/src/)\S*)"
)
_EXPORTED = re.compile(r"(?P<name>\w[\w.-]*)=(?P<version>[0-9][\w.+!]*)=(?P<build>[\w.+]+)")
# A row of `conda list`, or with only two columns of `pip list`.
_ROW = re.compile(
    r"(?P<name>\w[\w.-]*)\s+(?P<version>[0-9][\w.+!]*)(\s+(?P<build>[\w.+]+|<pip>)(\s+\S+)?)?"
)
_LONGEST = 500  # characters; these patterns are slow on much longer lines
_CONDA_SPEC = re.compile(r"\w[\w.:-]* *([=<>!~][\w=<>!~.*,| ]*)?")
_READ_AS_CONDAS = "the lines of `conda list` are read as conda packages"
_HEADING = re.compile(r"Package\s+Version|-{3,}(\s+-{3,})+")
_PYTHON = re.compile(r"python\s*([=<>~!][=<>~!0-9.*, ]+)?", re.IGNORECASE)


def is_condas_list(text: str) -> bool:
    """Whether `conda list --export` wrote the file, which may have been edited since.

    Its heading alone proves nothing: people keep it above lines that they rewrite for pip.
    """
    has_heading = "conda create --name" in text
    return has_heading and re.search(r"^[\w.-]+=[0-9]", text, re.MULTILINE) is not None


def take(line: str, where: str, project: Project, *, is_condas: bool) -> bool:
    """Adds what the line means, if it is one of these."""
    if len(line) > _LONGEST:
        return False
    if line == "@EXPLICIT":
        raise BadInput(f"{where}: this is a lock of conda's", hint="give it to `envfix install`")
    if (built := _BUILT_BY_CONDA.fullmatch(line)) and not os.path.exists(unquote(built["path"])):
        project.pypi.append(Pin(str(requirement.pep508(built["name"], where)), where))
        _note("packages that `pip freeze` gave a folder of conda's are taken by name", project)
    elif listed := _EXPORTED.fullmatch(line) or _ROW.fullmatch(line):
        _add_listed(listed, where, project)
    elif is_condas and _CONDA_SPEC.fullmatch(line):
        project.conda.append(Pin(line, where))
        _note(_READ_AS_CONDAS, project)
    elif python := _PYTHON.fullmatch(line):
        versions = re.sub(r"^==? *([0-9]+\.[0-9]+)$", r"\1.*", python[1] or "*")
        project.conda.append(requirement.python_pin(versions, where))
    elif re.fullmatch(r"pkg[-_]resources==0\.0\.0", line):
        _note("pkg-resources==0.0.0 is left out: only Debian's `pip freeze` knows it", project)
    else:
        return bool(_HEADING.fullmatch(line))
    return True


def _add_listed(listed: re.Match[str], where: str, project: Project) -> None:
    name, version, build = listed["name"], listed["version"], listed["build"]
    if name.lower() == "python" and not build:
        project.conda.append(Pin(f"python={version}", where))
    elif build in (None, "pypi_0", "<pip>"):
        project.pypi.append(Pin(str(requirement.pep508(f"{name}=={version}", where)), where))
    elif build in ("dev_0", "develop"):
        project.notices.append(f"{where}: {name} is left out: it was installed from a folder")
    else:
        project.conda.append(Pin(f"{name}={version}={build}", where))
        _note(_READ_AS_CONDAS, project)


def _note(notice: str, project: Project) -> None:
    if notice not in project.notices:
        project.notices.append(notice)
