"""Becomes `torch` for a setup.py that is only asked for its name, version and requirements.

The real one takes gigabytes, and wants a compiler. This file imports nothing of envfix.
"""

import importlib.abc
import importlib.machinery
import os
import sys
import types
from typing import Any

__version__ = os.environ["ENVFIX_STAND_IN_TORCH"]


class _Anything(types.ModuleType):
    """It is false, so that a script finds no ROCm and no other special case."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "BuildExtension":  # only now, since a script may have no setuptools
            return _build_command()
        if name == "is_available":
            return lambda: self.__name__ == "torch.cuda"
        return _KNOWN[name] if name in _KNOWN else _Anything(f"{self.__name__}.{name}")

    def __call__(self, *arguments: object, **keywords: object) -> "_Anything":
        return self

    def __bool__(self) -> bool:
        return False

    def __iter__(self) -> Any:
        return iter(())


def _extension(name: str, *sources: object, **settings: object) -> Any:
    return importlib.import_module("setuptools").Extension(name, [])


def _build_command() -> type:
    base = importlib.import_module("setuptools.command.build_ext").build_ext
    return type("BuildExtension", (base,), {"with_options": classmethod(lambda cls, **_: cls)})


_CUDA = os.environ["ENVFIX_STAND_IN_CUDA"]
_KNOWN: dict[str, object] = {
    "CUDAExtension": _extension,
    "CppExtension": _extension,
    "CUDA_HOME": os.path.dirname(__file__),  # which has a bin/nvcc that tells its version
    "ROCM_HOME": None,
    "HIP_HOME": None,
    "device_count": lambda: 1,
    "get_device_capability": lambda *device: (8, 0),
    "parallel_info": lambda: "ATen parallel backend: OpenMP",
}
version = types.SimpleNamespace(__version__=__version__, cuda=_CUDA, hip=None, git_version="")
__config__ = _Anything("torch.__config__")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name.startswith("torch."):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Anything(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def __getattr__(name: str) -> _Anything:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Anything(f"torch.{name}")


if __name__ == "torch":
    sys.meta_path.append(_Finder())
