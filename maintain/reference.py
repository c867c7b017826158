"""Prints the reference page of the advisories."""

import json
import re
from pathlib import Path

from envfix.advice import database
from envfix.advice.reference import sections


def prose(text):
    """Markdown would take the asterisks and angle brackets of plain text for markup."""
    parts = text.split("`")
    return "`".join(
        part if at % 2 else re.sub(r"([*<]|__)", r"\\\1", part) for at, part in enumerate(parts)
    )


results = json.loads(Path(__file__).with_name("reproducers").joinpath("results.json").read_text())
print(
    "# Advisories\n\nGenerated from `compat/advisories/` by `make reference`. `envfix db show ID` prints one."
)
for advisory in database.bundled().advisories.values():
    print(f"\n## {advisory.id}\n\n{prose(advisory.summary)}\n")
    for title, lines in sections(advisory).items():
        form = {
            "Applies when": "`` {} ``".format,
            "Log text": "`` {} ``".format,
            "Sources": "<{}>".format,
        }.get(title, prose)
        print(
            f"- **{title}:** {(' ' if title == 'Will not help' else ', ').join(map(form, lines))}"
        )
    if result := results.get(advisory.id):
        print(
            f"- **Reproduced** on {result['date']} with {result['bad']['ran']}, and not with {result['good']['ran']}."
        )
