"""envfix for Python programs: one function for each command. docs/api.md is the manual.

    from envfix import api

    result = api.up("torchvision", gpus=2, progress=print)
    print(result.verdict, [finding.summary for finding in result.findings])

A function takes its command's arguments, with the options as keywords, and returns a value with
the fields of the command's JSON. An expected failure raises an EnvfixError. No function prints or
exits, or leaves a variable or a signal handler changed, and all work inside a running event loop.

The names in `__all__` are envfix's only public ones.
"""

import importlib
from typing import TYPE_CHECKING

from envfix.api._events import Event
from envfix.api._results import Result
from envfix.base.errors import BadInput, Declined, EnvfixError, Unavailable, Unfit
from envfix.diagnose.recovery import Recovery
from envfix.knowledge.actions import Action, CondaInstall, Kill, PipInstall, PipUninstall, Relock
from envfix.knowledge.finding import Finding, Skipped
from envfix.packages.changes import Changes

__all__ = [
    "Action",
    "AdvisoryList",
    "BadInput",
    "BuiltEntry",
    "BurninResult",
    "CacheInfo",
    "CatalogEntry",
    "CatalogList",
    "ChangeOptions",
    "Changes",
    "CheckResult",
    "CondaInstall",
    "Declined",
    "DetectResult",
    "DiagnoseResult",
    "DiffResult",
    "EnvfixError",
    "Event",
    "Explanation",
    "Finding",
    "FixResult",
    "InstallResult",
    "Kill",
    "ListResult",
    "ListedPackage",
    "LockOptions",
    "LockResult",
    "PipInstall",
    "PipUninstall",
    "Recovery",
    "Relock",
    "Result",
    "RunResult",
    "Skipped",
    "Unavailable",
    "UndoResult",
    "Unfit",
    "UpResult",
    "UpdateResult",
    "add",
    "burnin",
    "cache_clean",
    "cache_info",
    "catalog_build",
    "catalog_list",
    "check",
    "db_list",
    "db_show",
    "db_update",
    "detect",
    "diagnose",
    "diff",
    "fix",
    "install",
    "list_locked",
    "lock",
    "remove",
    "run",
    "undo",
    "up",
    "update",
]

# A command's module is loaded at its first use: all of them together would double a short run.
_MODULES = {
    "api._burnin": ("BurninResult", "burnin"),
    "api._cache": ("CacheInfo", "cache_clean", "cache_info"),
    "api._catalog": ("BuiltEntry", "CatalogEntry", "CatalogList", "catalog_build", "catalog_list"),
    "api._change": ("ChangeOptions", "add", "remove", "update"),
    "api._check": ("CheckResult", "check"),
    "api._db": ("AdvisoryList", "Explanation", "UpdateResult", "db_list", "db_show", "db_update"),
    "api._detect": ("DetectResult", "detect"),
    "api._diagnose": ("DiagnoseResult", "diagnose"),
    "api._diff": ("DiffResult", "diff"),
    "api._fix": ("FixResult", "fix"),
    "api._install": ("InstallResult", "install"),
    "api._list": ("ListResult", "list_locked"),
    "install.listing": ("ListedPackage",),
    "api._lock": ("LockResult", "lock"),
    "api._lock_options": ("LockOptions",),
    "api._run": ("RunResult", "run"),
    "api._undo": ("undo",),
    "install.undo": ("UndoResult",),
    "api._up": ("UpResult", "up"),
}

if TYPE_CHECKING:
    from envfix.api._burnin import BurninResult, burnin
    from envfix.api._cache import CacheInfo, cache_clean, cache_info
    from envfix.api._catalog import (
        BuiltEntry,
        CatalogEntry,
        CatalogList,
        catalog_build,
        catalog_list,
    )
    from envfix.api._change import ChangeOptions, add, remove, update
    from envfix.api._check import CheckResult, check
    from envfix.api._db import AdvisoryList, Explanation, UpdateResult, db_list, db_show, db_update
    from envfix.api._detect import DetectResult, detect
    from envfix.api._diagnose import DiagnoseResult, diagnose
    from envfix.api._diff import DiffResult, diff
    from envfix.api._fix import FixResult, fix
    from envfix.api._install import InstallResult, install
    from envfix.api._list import ListResult, list_locked
    from envfix.api._lock import LockResult, lock
    from envfix.api._lock_options import LockOptions
    from envfix.api._run import RunResult, run
    from envfix.api._undo import undo
    from envfix.api._up import UpResult, up
    from envfix.install.listing import ListedPackage
    from envfix.install.undo import UndoResult
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"envfix.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
