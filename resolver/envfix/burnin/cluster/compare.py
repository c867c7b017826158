"""What the nodes of a job should have in common, and which of them is the odd one out."""

import re
from collections import Counter
from collections.abc import Mapping

from envfix.base.text import plural, redact
from envfix.host import hostlist
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.stack import Stack

Traits = Mapping[str, str]

_MUST_AGREE = ("torch", "nccl")
_SETTINGS = re.compile(r"(NCCL|GLOO|TORCH_NCCL)_(?!DEBUG|HOSTID|TOPO_DUMP)\w+")


def traits_of(db: Database, host: Host, stack: Stack, environ: Mapping[str, str]) -> dict[str, str]:
    traits = {f"package {package.name}": package.version for package in reversed(stack.packages)}
    for name in _MUST_AGREE:
        for package in db.packages_of(stack, name)[:1]:
            traits[name] = traits.pop(f"package {package.name}")
    traits |= {name: redact(value) for name, value in environ.items() if _SETTINGS.fullmatch(name)}
    return traits | {"driver": host.driver or "none"}


def differences(nodes: Mapping[str, Traits]) -> tuple[list[Finding], list[str]]:
    """Findings, and the nodes that cannot work with the rest. In a tie, the first is right."""
    serious: list[str] = []
    slight: list[str] = []
    odd_nodes: list[str] = []
    keys = {key for traits in nodes.values() for key in traits}
    for key in sorted(keys, key=lambda key: (key.startswith("package "), key)):
        values = {node: traits.get(key, "none") for node, traits in nodes.items()}
        (usual, count), *others = Counter(values.values()).most_common()
        for value, _ in others:
            odd = [node for node in values if values[node] == value]
            majority = f"{usual} on {plural(count, 'other')}"
            line = f"{hostlist.compress(odd)}: {key} is {value}, and {majority}"
            if key in _MUST_AGREE:
                serious.append(line)
                odd_nodes += odd
            else:
                slight.append(line)
    if serious:
        return [observed("nodes-differ-in-torch", serious[:8])], odd_nodes
    if slight:
        return [observed("nodes-differ", slight[:8])], []
    return [], []
