"""Python imports this as it starts. It waits for torch, and steps aside for the user's own.

A job may start any Python, so this file keeps to syntax that all of them accept.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


class _TorchTrigger(object):
    """A finder that finds nothing. Only a real import of torch looks for its submodules."""

    def __init__(self):
        # type: () -> None
        import _thread
        import atexit

        self.has_fired = False
        self.threads = dict(vars(_thread))  # before gevent patches them
        self.main_thread = _thread.get_ident()
        # The first to be registered runs last, so a job that hangs in its own is still seen.
        self.witness = None
        atexit.register(lambda: self.witness and self.witness.stop())

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> None
        if self.has_fired or not name.startswith("torch."):
            return
        self.has_fired = True
        try:
            # As a package, so that its modules need no place on sys.path.
            import importlib.util

            start = os.path.join(_FOLDER, "__init__.py")
            spec = importlib.util.spec_from_file_location("_envfix_hook", start)
            if spec:
                sys.modules[spec.name] = importlib.util.module_from_spec(spec)
                witness = importlib.import_module("_envfix_hook.witness")
                self.witness = witness.Witness(_FOLDER, self.threads, self.main_thread)
        except Exception:
            pass  # the job goes on unwatched, and envfix says so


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
    sys.meta_path.insert(0, _TorchTrigger())
_run_the_next_sitecustomize()
