"""Waits for torch to be imported, and then starts the hook. It imports only what is built in."""

import _thread
import atexit
import sys

_PACKAGE = "_envfix_hook"


class TorchTrigger:
    """A finder. Only a real import of torch looks for its submodules.

    It also loads the hook's own modules, with `run`, so that they need no place on sys.path.
    """

    def __init__(self, folder, run):  # type: ignore[no-untyped-def]  # typing is not built in
        self._folder, self._run = folder, run
        self._has_fired = False
        self._threads = dict(vars(_thread))  # before gevent patches them
        self._main_thread = _thread.get_ident()
        # The first to be registered runs last, so a job that hangs in its own is still seen.
        self.agent = None
        atexit.register(lambda: self.agent and self.agent.stop())

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name.partition(".")[0] == _PACKAGE:
            from importlib.machinery import ModuleSpec

            return ModuleSpec(name, self, is_package=name == _PACKAGE)  # type: ignore[arg-type]
        if not self._has_fired and name.startswith("torch."):
            self._has_fired = True
            try:
                __import__(_PACKAGE + ".agent")
                agent = sys.modules[_PACKAGE + ".agent"]
                self.agent = agent.Agent(self._folder, self._threads, self._main_thread)
            except Exception:
                pass  # the job goes on unwatched, and envfix says so
        return None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        self._run(vars(module)["__name__"].partition(".")[2] or "__init__", vars(module))
