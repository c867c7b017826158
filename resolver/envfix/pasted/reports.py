"""Versions under a label, as collect_env and its kin print them and as people type them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envfix.packages.accelerator import CPU, ROCM, XPU, accelerator_in, as_text
from envfix.packages.names import plain_name
from envfix.packages.stack import Package
from envfix.pasted.package_lists import SYSTEM_PARTS

_VERSION = r"(?P<version>[0-9]{1,9}\.[0-9](?:[a-z0-9_.+]*[a-z0-9])?)"
# torch: 2.1.0, PyTorch version (GPU?): 2.1.0 (True), print(torch.__version__): '2.1.0'
_LABELLED = re.compile(
    r"(?:print\()?(?P<name>[a-z][a-z0-9_-]*?)(?:\.__version__\)?|[ ._]version| ?版本)?"
    rf"(?: ?\([^)]*\))?(?P<gap> *[:=]+ *| +(?:is )?)['\"v]?{_VERSION}(?P<rest>.*)"
)
# What may follow a version that no colon introduces. Anything else makes it a sentence.
_REMARK = re.compile(r"\.?$|  |[<>!=]| ?[(@+]| (?:with |built with )?(?:cu|cpu|rocm)")
_BETWEEN_FACTS = re.compile(r"[,;•] *| / |\. | and |^(?:env\w*|versions?|setup|stack): *")
_BUILD_REMARK = re.compile(r"[ (+,_-]*(?:built |compiled )?(?:with |for )?(cu(?:da)? ?[0-9.]+|cpu)")
_MENTION = re.compile(
    rf"(?<![\w.-])(?P<name>[a-z][a-z_-]*?)(?: version)?(?:==|-|:? | is |\(|){_VERSION}"
)
# People name an environment or a folder after the torch that it once had.
_CHOSEN_NAME = re.compile(r"^\([\w.+-]+\) |[/\\][\w.+-]+(?=[/\\]|$)(?<!\.whl)(?<!-info)(?<!\.egg)")
_DEMAND = re.compile(r"requir|depend|uninstall|expect")
_PYTHON = re.compile(
    r"\bpython(?:[ _]version)?(?: ?\([^)\n]*\))?(?: *[:=]+ *| +|-)v?(3\.[0-9]+\.[0-9]+)"
    r"(?:$|[,;+]| +[(\[|•]|  | torch)",
    re.MULTILINE,
)
_BUILT_FOR = re.compile(
    r"(?:cuda used to build pytorch|^(?:py)?torch[ ._]cuda(?:[ _]version)?|torch\.version\.cuda\)?"
    r"|^cuda runtime(?= [0-9.]+$)"  # torch.__config__.show()
    r"|^available: +\w+\nversion)"  # Lightning
    r"[ :=]+['\"]?([0-9]{1,2}\.[0-9]|none|could not collect)",
    re.MULTILINE,
)
_ARCHITECTURES = re.compile(r"(?:nvcc architecture flags:|supports cuda capabilities) (.*)")
_OTHER_GPUS = {
    ROCM.name: re.compile(
        r"(?:rocm used to build pytorch|torch hip version|torch\.version\.hip)[ :=]+[0-9]"
        r"|triton[-_]rocm\b"
    ),
    XPU.name: re.compile(r"xpu used to build pytorch[ :]+[0-9]|triton[-_]xpu\b"),
}


@dataclass(frozen=True)
class VersionReport:
    """Nothing in it says which tool installed a package."""

    packages: tuple[Package, ...]
    python: str | None
    cuda: str | None  # what torch was built for, in the form of `Package.cuda`
    other_gpus: str | None
    architectures: str | None  # of torch, as in TORCH_CUDA_ARCH_LIST


def report_in(text: str) -> VersionReport:
    """`text` is plain, and in lower case."""
    python = _PYTHON.search(text)
    return VersionReport(
        packages=tuple(_labelled(text)),
        python=python[1] if python else None,
        cuda=_built_for(text),
        other_gpus=next((name for name, sign in _OTHER_GPUS.items() if sign.search(text)), None),
        architectures=_architectures(text),
    )


def mentions_in(text: str) -> Iterator[Package]:
    """Versions anywhere in a line about torch, such as a banner, a command or a sentence."""
    for line in text.splitlines():
        if "torch" not in line or _DEMAND.search(line):
            continue
        for found in _MENTION.finditer(_CHOSEN_NAME.sub(" ", line)):
            is_exact = "==" in found[0] or "+" in found["version"]
            if (is_exact or _name(found) == "torch") and found["name"] not in SYSTEM_PARTS:
                yield Package(_name(found), found["version"])


def _labelled(text: str) -> Iterator[Package]:
    for line in text.splitlines():
        if _DEMAND.search(line.partition("/")[0]):  # a path may hold any word
            continue
        for part in _BETWEEN_FACTS.split(line):
            found = _LABELLED.match(part)
            if not found or found["name"] in SYSTEM_PARTS:
                continue
            if ":" in found["gap"] or _REMARK.match(found["rest"].lstrip("'\"")):
                yield Package(_name(found), found["version"], cuda=_remarked_build(found))


def _name(found: re.Match[str]) -> str:
    return plain_name(found["name"])


def _remarked_build(found: re.Match[str]) -> str | None:
    """As in `2.1.0 (CUDA 11.8)` and `2.1.0 + cu118`."""
    remark = _BUILD_REMARK.match(found["rest"])
    if not remark or "+" in found["version"]:
        return None
    return as_text(accelerator_in(remark[1].replace(" ", "")))


def _built_for(text: str) -> str | None:
    found = _BUILT_FOR.search(text)
    if not found:
        return None
    return found[1] if found[1][0].isdigit() else as_text(CPU)


def _architectures(text: str) -> str | None:
    """Only from a whole line: the last line of a text may have been cut short."""
    found = _ARCHITECTURES.search(text)
    if not found or (found.end() == len(text) and not found[1].endswith(".")):
        return None
    entries: dict[str, str] = {}
    for kind, major, minor in re.findall(r"(?<!arch=)(sm|compute)_([0-9]{1,2})([0-9])", found[1]):
        capability = f"{major}.{minor}"
        if kind == "compute":
            entries[capability] = f"{capability}+PTX"
        else:
            entries.setdefault(capability, capability)
    return " ".join(entries.values()) or None
