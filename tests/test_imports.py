"""Imports go one way, even those inside functions and those that only a type checker sees."""

import ast
import graphlib
from pathlib import Path

import numfuse

ROOT = Path(numfuse.__file__).parent


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_import_cycle():
    modules = {module_name(path): path for path in ROOT.rglob("*.py")}
    graph = {
        name: (modules.keys() - {name}) & {*imported_by(path, modules)} for name, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # which raises, and names a cycle
    assert order.index("numfuse.arrays.array") < order.index("numfuse.tracing.jit")
