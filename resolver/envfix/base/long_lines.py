"""Keeps patterns that backtrack within a line from taking minutes over one long line."""

_LONGEST = 1000  # characters; no line of a listing or of nvidia-smi comes near


def without_long_lines(text: str) -> str:
    """Their starts stay, up to the last whole word."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if len(line) > _LONGEST:
            lines[index] = line[:_LONGEST].rpartition(" ")[0]
    return "\n".join(lines)
