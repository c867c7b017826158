"""A solve goes one way, from make_lock down to the solvers."""

import re

from support.cli import REPOSITORY

SOLVE = REPOSITORY / "resolver/envfix/lock/solve"
# Each may import only those after it.
ORDER = [
    "resolve", "sources", "notes", "downgrades", "inferred", "answer", "relax", "search", "explain",
    "avoid", "reconcile", "extensions", "ranking", "as_of", "pythons", "torches", "keeping",
    "translation", "hashes", "context", "constraints", "requirements",
]  # fmt: skip


def test_a_part_of_the_solver_calls_only_those_below_it():
    for path in set(SOLVE.rglob("*.py")) - {SOLVE / "__init__.py"}:
        part = path.relative_to(SOLVE).parts[0].removesuffix(".py")
        used = re.findall(r"from envfix\.lock\.solve(?:\.| import )(\w+)", path.read_text())
        assert set(used) <= set(ORDER[ORDER.index(part) :]), path
