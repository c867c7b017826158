"""Refuses YAML that is small as text and huge as data."""

import re

_MOST_REPEATED = 1_000_000  # characters that aliases may add, where the text itself has fewer
_DEEPEST = 100


def check_aliases(text: str) -> None:
    """Raises ValueError if aliases repeat too much. Malformed YAML is left to its reader."""
    if not (re.search(r"&[\w-]", text) and re.search(r"\*[\w-]", text)):
        return
    import yaml

    sizes: dict[str | None, int] = {}  # under anchors
    open_nodes: list[tuple[str | None, int]] = []  # each one's anchor, and `size` at its start
    size = repeated = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            size += 1
            if isinstance(event, yaml.ScalarEvent):
                size += len(event.value)
                sizes[event.anchor] = len(event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, size))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = open_nodes.pop()
                sizes[anchor] = size - start
            elif isinstance(event, yaml.AliasEvent):
                size += sizes.get(event.anchor, 0)
                repeated += sizes.get(event.anchor, 0)
            line = event.start_mark.line + 1 if event.start_mark else 1
            if repeated > max(_MOST_REPEATED, len(text)):
                raise ValueError(f"line {line}: its aliases repeat too much")
            if len(open_nodes) > _DEEPEST:
                raise ValueError(f"line {line}: it is nested too deeply")
    except yaml.YAMLError:
        return
