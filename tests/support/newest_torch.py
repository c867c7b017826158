"""Makes an environment with PyPI's newest torch, which is a CUDA build, to run on the CPU.

Usage: newest_torch.py PREFIX

NVIDIA's libraries are gigabytes, and useless without a GPU. Each is replaced by one in which every
function that torch links to fails, so torch finds no GPU. Needs a C compiler and readelf.
"""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

ONLY_FOR_GPUS = ("nvidia-", "cuda-", "triton")
NVIDIAS_LIBRARY = re.compile(r"lib(?:cu|nv|nccl)")
NVIDIAS_SYMBOL = re.compile(r"(?:_Z[A-Z]*[0-9]+|_*)(?:cu|nv|p?nccl)")

FAILS = "return 100;"  # cudaErrorNoDevice
# torch calls these as it loads, or to word an error.
BODIES = {
    "__cudaRegisterFatBinary": "static long handle; return (long) &handle;",
    "cudaGetErrorName": 'return (long) "cudaErrorNoDevice";',
    "cudaGetErrorString": 'return (long) "no CUDA-capable device is detected";',
    "cudaGetLastError": "return 0;",
    "cudaPeekAtLastError": "return 0;",
}


def make(prefix):
    prefix = prefix.resolve()
    _output(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, prefix)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--python", prefix]
    _output(*install, "--no-deps", "torch")
    _output(*install, "numpy", *_dependencies(prefix))
    add_empty_libraries(site_packages(prefix) / "torch/lib")
    # This leaves its bytecode, which a user who cannot write here would compile at every start.
    script = "import sys; sys.dont_write_bytecode = False; import torch, torch.distributed.run"
    _output(prefix / "bin/python", "-c", script)
    return prefix


def site_packages(prefix):
    return next(prefix.glob("lib/python*/site-packages"))


def requirements(prefix):
    (torch,) = importlib.metadata.distributions(name="torch", path=[str(site_packages(prefix))])
    listed = map(Requirement, torch.requires)
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": ""})]


def _dependencies(prefix):
    return [each for each in requirements(prefix) if not each.name.startswith(ONLY_FOR_GPUS)]


def add_empty_libraries(folder):
    """Beside torch's own, where the loader looks without being told."""
    wanted = {}  # for each library, its symbols by their version
    unversioned, defined = set(), set()
    for library in folder.glob("*.so"):
        text = _output("readelf", "--wide", "--dynamic", "--dyn-syms", "--version-info", library)
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", text):
            if NVIDIAS_LIBRARY.match(name) and not (folder / name).exists():
                wanted.setdefault(name, {})
        owners = _owners_of_versions(text)
        for section, symbol in re.findall(r" (?:GLOBAL|WEAK) +\w+ +(\w+) (\S+)", text):
            name, _, version = symbol.partition("@")
            if section != "UND":
                defined.add(name)
            elif owners.get(version) in wanted:
                wanted[owners[version]].setdefault(version, set()).add(name)
            elif not version and NVIDIAS_SYMBOL.match(name):
                unversioned.add(name)
    for name, versions in wanted.items():
        # Nothing says which library has a symbol without a version, so all of them do.
        _compile(folder / name, versions, unversioned - defined)


def _owners_of_versions(text):
    owners = {}
    for needs in text.partition("Version needs section")[2].split("File: ")[1:]:
        owners |= dict.fromkeys(re.findall(r"Name: (\S+)", needs), needs.split()[0])
    return owners


def _compile(library, versions, unversioned):
    names = unversioned.union(*versions.values())
    source = "".join(f"long {name}(void) {{ {BODIES.get(name, FAILS)} }}\n" for name in names)
    command = ["cc", "-shared", "-fPIC", "-fno-builtin", f"-Wl,-soname,{library.name}"]
    if versions:
        script = library.with_suffix(".versions")
        nodes = (f"{version} {{ {'; '.join(names)}; }};\n" for version, names in versions.items())
        script.write_text("".join(nodes))
        command.append(f"-Wl,--version-script={script}")
    _output(*command, "-o", library, "-x", "c", "-", input=source)


def _output(*command, **options):
    command = list(map(str, command))
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


if __name__ == "__main__":
    make(Path(sys.argv[1]))
