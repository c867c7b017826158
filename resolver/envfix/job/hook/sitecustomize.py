"""Python imports this as it starts. It waits for torch, and steps aside for the user's own.

A job may start any Python, so this file keeps to syntax that all of them accept.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_RUN = """
def run(name, variables):
    with open(folder + "/" + name + ".py", "rb") as file:
        source = file.read()
    exec(compile(source, "<envfix hook>", "exec"), variables)
"""


def _wait_for_torch():
    # type: () -> None
    """All that runs later has no file's name: coverage would ask for the file when it has gone."""
    variables = {"folder": _FOLDER, "__name__": "_envfix_trigger"}  # type: dict  # type: ignore[type-arg]
    exec(compile(_RUN, "<envfix hook>", "exec"), variables)
    variables["run"]("trigger", variables)
    sys.meta_path.insert(0, variables["TorchTrigger"](_FOLDER, variables["run"]))


def _run_the_next_sitecustomize():
    # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)  # the import under way looks it up


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
if sys.version_info >= (3, 6):
    _wait_for_torch()
_run_the_next_sitecustomize()
