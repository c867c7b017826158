"""Prints the reference page of the causes and the advisories."""

import json
import re
from pathlib import Path

from envfix.knowledge import database
from envfix.knowledge.reference import sections

RESULTS = Path(__file__).with_name("reproducers") / "results.json"


def prose(text):
    """Markdown would take the asterisks and angle brackets of plain text for markup."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*<]|__)", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def section(title, lines):
    if title in ("Applies when", "Log text"):
        return ", ".join(f"`` {line} ``" for line in lines)
    if title == "Sources":
        return ", ".join(f"<{line}>" for line in lines)
    return " ".join(map(prose, lines))


def main():
    results = json.loads(RESULTS.read_text())
    print("# Advisories\n")
    print("Generated from `compat/` by `make reference`. `envfix db show ID` prints one.\n")
    print("## Causes\n\n| Cause | Meaning |\n|---|---|")
    for cause, entry in database.bundled().causes.causes.items():
        print(f"| `{cause}` | {entry.meaning} |")
    for advisory in database.bundled().advisories.values():
        print(f"\n## {advisory.id}\n\n{prose(advisory.summary)}\n")
        for title, lines in sections(advisory).items():
            print(f"- **{title}:** {section(title, lines)}")
        if result := results.get(advisory.id):
            bad, good = result["bad"]["ran"], result["good"]["ran"]
            print(f"- **Reproduced** on {result['date']} with {bad}, and not with {good}.")


if __name__ == "__main__":
    main()
