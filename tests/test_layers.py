"""Imports point one way."""

import ast
import importlib.metadata
import re
import sys
from collections import Counter

import pytest

from envfix.base import toml
from envfix.packages.stack import normalised
from support.cli import REPOSITORY

PACKAGE = REPOSITORY / "resolver/envfix"
# A folder may import those after it, apart from the exceptions below.
FOLDERS = [
    "cli", "api", "repair", "curate", "job", "install", "burnin", "lock", "diagnose", "check",
    "knowledge", "project", "pasted", "environment", "host", "packages", "network", "base",
]  # fmt: skip
APART = {
    "job": {"install", "burnin", "lock"},
    "install": {"burnin"},
    "burnin": {"lock"},
    "repair": {"curate", "job"},
}

IN_THE_JOB = {"workload", "hook", "in_the_build"}

# All that the command line may take from below the API: defaults, and what it needs to print.
CLI_MAY_USE = {
    "host.peers.gather",
    "burnin.plan",
    "host.launcher",
    "host.model",
    "job.process",
    "lock.naming",
    "environment.activation",
}


def imports(paths):
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_below(folder):
    paths = (PACKAGE / folder).rglob("*.py")
    used = {parts[1] for parts in imports(paths) if parts[0] == "envfix"} & set(FOLDERS)
    assert used <= set(FOLDERS[FOLDERS.index(folder) :]) - APART.get(folder, set())


def test_every_module_is_in_a_folder_that_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(FOLDERS)
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}


def test_a_class_that_is_used_outside_its_file_has_a_name_of_its_own():
    paths = [path for path in PACKAGE.rglob("*.py") if not IN_THE_JOB & set(path.parts)]
    defined = Counter(
        name for path in paths for name in re.findall(r"^class ([A-Z]\w*)", path.read_text(), re.M)
    )
    assert [name for name, count in defined.items() if count > 1] == []


@pytest.mark.slow
def test_only_the_command_line_prints_or_exits():
    own_processes = {"nvml_probe.py", "keeper.py", "journal.py"}
    for path in PACKAGE.rglob("*.py"):
        if (
            not {"cli", "workload"} & set(path.relative_to(PACKAGE).parts)
            and path.name not in own_processes
        ):
            calls = {
                ast.unparse(node.func)
                for node in ast.walk(ast.parse(path.read_text()))
                if isinstance(node, ast.Call)
            }
            assert not calls & {"print", "sys.exit", "sys.stdout.write", "sys.stderr.write"}, path
            assert not {parts[0] for parts in imports([path])} & {"typer", "rich"}, path


@pytest.mark.slow
def test_only_the_workload_imports_torch_and_it_imports_nothing_of_ours():
    workload = set((PACKAGE / "burnin/workload").rglob("*.py"))
    hook = (PACKAGE / "job/hook").glob("*.py")
    assert "envfix" not in {parts[0] for parts in imports([*workload, *hook])}
    assert "torch" not in {parts[0] for parts in imports(set(PACKAGE.rglob("*.py")) - workload)}


def test_the_command_line_decides_nothing():
    used = [parts for parts in imports((PACKAGE / "cli").glob("*.py")) if parts[0] == "envfix"]
    assert {".".join(parts[1:-1]) for parts in used if parts[1] in FOLDERS[2:-1]} == CLI_MAY_USE
    assert not [parts for parts in used if parts[1] == "api" and parts[2:3] and parts[2][0] == "_"]


@pytest.mark.parametrize(
    ("folder", "may_use"),
    [("formats", set()), ("backends", set()), ("catalog", {"backends"}), (".", {"formats"})],
)
def test_the_parts_of_lock_point_one_way(folder, may_use):
    on_top = {"obtain.py", "command.py", "pins.py", "add_remove.py"}
    used = imports(p for p in (PACKAGE / "lock" / folder).glob("*.py") if p.name not in on_top)
    parts = {names[2] for names in used if names[:2] == ["envfix", "lock"]}
    assert parts & {"formats", "backends", "catalog", "solve"} <= {folder, *may_use}


@pytest.mark.slow
def test_every_package_that_is_imported_is_declared():
    project = toml.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    paths = [path for path in PACKAGE.rglob("*.py") if not IN_THE_JOB & set(path.parts)]
    modules = (
        {parts[0] for parts in imports(paths)} - sys.stdlib_module_names - {"envfix", "tomllib"}
    )
    providers = importlib.metadata.packages_distributions()
    assert {
        name
        for name in modules
        if declared.isdisjoint(map(normalised, providers.get(name, [name])))
    } == set()


def test_findings_are_made_from_the_database_alone():
    """So that `db show` explains every id."""
    makers = [
        path.name for path in PACKAGE.rglob("*.py") if re.search(r"\bFinding\(", path.read_text())
    ]
    assert makers == ["advisory.py"]
