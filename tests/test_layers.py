"""Imports point one way."""

import ast

import pytest

from support.cli import REPOSITORY

PACKAGE = REPOSITORY / "resolver/envfix"
BELOW = {
    "host": set(),
    "stack": set(),
    "advice": {"host", "stack"},
    "lock": {"advice", "host", "stack"},
    "burnin": {"advice", "host", "stack"},
    "install": {"lock", "advice", "host", "stack"},
    "job": {"burnin", "advice", "host", "stack"},
    "curate": {"install", "burnin", "lock", "advice", "host", "stack"},
    "cli": {"curate", "job", "install", "burnin", "lock", "advice", "host", "stack"},
}


def imports(paths):
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", [*BELOW, "."])
def test_a_layer_imports_only_from_below(layer):
    paths = PACKAGE.glob("[!_]*.py") if layer == "." else (PACKAGE / layer).rglob("*.py")
    used = {parts[1] for parts in imports(paths) if parts[0] == "envfix"} & BELOW.keys()
    assert used - {layer} <= BELOW.get(layer, set())


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == BELOW.keys()


def test_only_the_command_line_prints_or_exits():
    own_processes = {"nvml_probe.py", "keeper.py"}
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


def test_only_the_workload_imports_torch_and_it_imports_nothing_of_ours():
    workload = set((PACKAGE / "burnin/workload").glob("*.py"))
    assert "envfix" not in {parts[0] for parts in imports(workload)}
    assert "torch" not in {parts[0] for parts in imports(set(PACKAGE.rglob("*.py")) - workload)}
