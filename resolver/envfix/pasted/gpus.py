"""The GPUs that a pasted text names. The text is plain, as `lines.py` makes it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_MOST = 100  # GPUs in one text; more would be a cluster's, and only repeat the models

_INDICES = r"(?P<indices>[0-9]{1,2}(?:, ?[0-9]{1,2}){0,99})"
_NUMBERED = (
    # The table of nvidia-smi.
    re.compile(
        rf"^{_INDICES} +(?P<name>[a-z].{{1,40}}?) +(?:on|off|wddm|tcc|n/a)"
        r"(?: +(?:[0-9a-f]{4,8}:|n/a)|$)",
        re.I,
    ),
    # nvidia-smi -L, collect_env, and the reports of OpenMMLab, detectron2 and SGLang.
    re.compile(rf"(?:^|: *)gpu ?{_INDICES}(?: *: *| +)(?P<name>.+)", re.I),
    # The banners of Ultralytics and ComfyUI.
    re.compile(rf"\bcuda:{_INDICES} \(?(?P<name>[^:]+)", re.I),
)
_CAPABILITY = re.compile(rf"gpu {_INDICES} compute capability: ([0-9]{{1,2}}\.[0-9])$", re.I)
_LABELLED = re.compile(
    r"(?:^|[,;] )(?:(?:nvidia |cuda )?gpu(?:s|\(s\))?|graphics|video card|accelerator|hardware"
    r"|(?:cuda )?device|product|显卡|(?:print\()?torch\.cuda\.get_device_name\(0?\)\)?)"
    r"(?:[ ._](?:type|name|card|model|models|info|used|and|configuration|memory))*"
    r"(?: ?\([^)]*\))?(?: *[:=] *|  )(?P<name>.+)",
    re.I,
)
_WARNING = re.compile(r"([^:]{1,60}) with cuda capability sm_([0-9]{1,2})([0-9]) is not", re.I)
_TIMES = r"[x*\N{MULTIPLICATION SIGN}]"
_COUNT = re.compile(
    rf"^([1-9][0-9]?)(?: ?{_TIMES} ?| )|(?: |(?<=[0-9b])){_TIMES} ?([1-9][0-9]?)\b", re.I
)
_STATED = re.compile(r"\(arch=([0-9]{1,2})\.([0-9])\)", re.I)
_AFTER_NAME = re.compile(r",| \((?!pascal)| [0-9]+ ?[gm]i?b\b| with | - |  ", re.I)
_MODEL = re.compile(
    r"nvidia(?!-smi)|geforce|tesla|quadro|titan|grid |jetson|orin|dgx|rtx|gtx"
    r"|(?:[abhlptv]|g[bh])[0-9]{1,4}(?![0-9])|[1-5][06][5-9]0(?: ?ti| ?super)?$",
    re.I,
)
# A name that its brand gives away, alone or under any label: Lightning's list, nvidia-smi's CSV.
_BRANDED = re.compile(
    r"(?:[^:]{1,30}: *)?(['\"]?(?:nvidia [a-z]{1,2}[0-9]"
    r"|(?:nvidia )?(?:geforce|tesla|quadro|titan|rtx|gtx)[ 0-9]).*)",
    re.I,
)
# Software, and a cloud's machine types, which start as GPUs do: p4d.24xlarge, a2-highgpu-1g.
_NO_GPU = re.compile(r"nvidia (?:driver|cuda|container)|\S*(?:large|gpu-)", re.I)
_SENTENCE = re.compile(r" (?:is|are|has|does|not|works?|fails?|on|to|and|or|but)\b|[?!]", re.I)
_OTHER_MAKER = re.compile(
    r"^(?:gpu|graphics|accelerator|device)[^:\n]*: *"
    r"((?:amd|radeon|instinct|mi[0-9]{3}|intel(?:\(r\))? (?:arc|data)|apple)[^(,\n]{0,60})",
    re.I | re.M,
)


@dataclass(frozen=True)
class PastedGpu:
    name: str  # nvidia-smi cuts long ones short with "..."
    index: int | None = None  # only a tool gives one
    capability: str | None = None  # where the text states it
    count: int = 1


def gpus_in(text: str) -> tuple[PastedGpu, ...]:
    """NVIDIA's only. One GPU may be there twice: with an index, and as somebody typed it."""
    lines = text.splitlines()
    typed = [gpu for line in lines for gpu in _labelled(line)] or _branded(lines)
    warned_of = [
        PastedGpu(found[1].strip(), capability=f"{found[2]}.{found[3]}")
        for line in lines
        if "sm_" in line.lower() and (found := _WARNING.search(line))
    ]
    return (*_numbered(lines), *typed[:_MOST], *warned_of[:_MOST])


def other_gpu_in(text: str) -> str | None:
    found = _OTHER_MAKER.search(text)
    return found[1].strip() if found else None


def _numbered(lines: list[str]) -> list[PastedGpu]:
    names: dict[int, str] = {}
    capabilities: dict[int, str] = {}
    for line in lines:
        if stated := _CAPABILITY.match(line):
            capabilities.update(dict.fromkeys(_indices(stated), stated[2]))
        for pattern in _NUMBERED:
            found = pattern.search(line)
            name = _name_in(found["name"]) if found else None
            if not found or not name:
                continue
            for index in _indices(found):
                # Of two names for one GPU, the shorter may have been cut.
                names[index] = max(name, names.get(index, ""), key=_length_without_dots)
                if stated := _STATED.search(line):
                    capabilities[index] = f"{stated[1]}.{stated[2]}"
    return [PastedGpu(names[index], index, capabilities.get(index)) for index in sorted(names)]


def _labelled(line: str) -> Iterator[PastedGpu]:
    found = _LABELLED.search(line)
    if not found:
        return
    for part in re.split(r", | and | \+ | / ", found["name"]):
        count = _COUNT.search(part)
        if name := _name_in(_COUNT.sub("", part)):
            yield PastedGpu(name, count=int(count[1] or count[2]) if count else 1)


def _branded(lines: list[str]) -> list[PastedGpu]:
    names: Counter[str] = Counter()
    for line in lines:
        found = _BRANDED.match(line)
        if found and not _SENTENCE.search(found[1]) and (name := _name_in(found[1])):
            names[name] += 1
    return [PastedGpu(name, count=min(count, _MOST)) for name, count in names.items()]


def _name_in(text: str) -> str | None:
    """The model's name that `text` starts with, without memory, UUID or remarks."""
    name = _AFTER_NAME.split(text, maxsplit=1)[0].strip(" '\"")
    return name if _MODEL.match(name) and not _NO_GPU.match(name) else None


def _indices(found: re.Match[str]) -> list[int]:
    return [int(digits) for digits in found["indices"].split(",")]


def _length_without_dots(name: str) -> int:
    return len(name.removesuffix("..."))
