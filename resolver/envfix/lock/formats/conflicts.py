"""The markers that git leaves in a file when a merge has a conflict."""

import re

# git's markers are 7 long, unless conflict-marker-size is set or one conflict is inside another.
_MARKER = re.compile(r"^(?:(<{7,}|\|{7,}|>{7,})(?: .*)?|(={7,}))\r?$", re.MULTILINE)


def first_marker(text: str) -> int | None:
    """The number of its line. A longer rule of = alone may be a heading above a pasted lock."""
    for found in _MARKER.finditer(text):
        if found[1] or len(found[2]) == 7:
            return text.count("\n", 0, found.start()) + 1
    return None


def sides_of_conflict(text: str) -> list[str]:
    """The whole file as "ours" and as "theirs" have it, or [] if it has no markers."""
    if first_marker(text) is None:
        return []
    ours, theirs = [], []
    section, width = ">", 0  # the last marker's character, which is ">" outside a conflict
    for line in re.findall(r".*\n|.+", text):
        found = _MARKER.match(line)
        marker = (found[1] or found[2]) if found else ""
        if section == ">" and marker:
            if marker[0] == "<":  # any other is left over from an edit by hand
                section, width = "<", len(marker)
        elif marker and len(marker) == width:
            section = marker[0]
        else:
            if section in "><":
                ours.append(line)
            if section in ">=":
                theirs.append(line)
    return ["".join(ours), "".join(theirs)]
