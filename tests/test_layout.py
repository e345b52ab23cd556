"""The rules of docs/architecture.md that import-linter cannot hold."""

import ast
import re
import sys
from collections import Counter
from pathlib import Path

import hermes_host
from hermes_kernel.module import FIXED

ROOT = Path(__file__).parents[1]
HOST = ROOT / "host/hermes_host"
# These frameworks have no public way to find or apply some of their guards.
USE_A_FRAMEWORKS_PRIVATE_NAMES = {
    "langchain_graph.py",
    "openai_agents.py",
    "openai_agents_dispatch.py",
    "pydantic_ai.py",
}


def nodes(folder, *kinds):
    paths = sorted(folder.rglob("*.py"))
    assert paths, f"{folder} has no modules"
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, kinds):
                yield path, node


def test_the_sandbox_needs_only_the_standard_library():
    imported = {node.names[0].name for _, node in nodes(HOST / "sandbox", ast.Import)}
    for _, node in nodes(HOST / "sandbox", ast.ImportFrom):
        imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    ours = ("hermes_host.", "hermes_kernel.confine")
    others = {name.partition(".")[0] for name in imported if not name.startswith(ours)}
    assert others <= sys.stdlib_module_names
    assert "os" in others


def test_no_module_of_the_hosts_reaches_into_anothers_private_names():
    reaches = [
        f"{path.name}:{node.lineno}"
        for path, node in nodes(HOST, ast.Attribute)
        if re.match(r"_[a-z]", node.attr)
        and ast.unparse(node.value) not in ("self", "cls", "super()")
        and node.attr not in ("_replace", "_exit", "_register_atexit")  # The standard library's.
        and path.name not in USE_A_FRAMEWORKS_PRIVATE_NAMES
        and not re.search(rf"(self\.|def ){node.attr}\b", path.read_text())
    ]
    reaches += [
        f"{path.name}:{node.lineno}"
        for path, node in nodes(HOST, ast.ImportFrom)
        if any(alias.name.startswith("_") for alias in node.names)
        and (path.name not in USE_A_FRAMEWORKS_PRIVATE_NAMES or node.module.startswith("hermes_"))
    ]
    assert reaches == []


def test_only_the_lifecycle_makes_a_cell():
    calls = [(path, ast.unparse(node.func)) for path, node in nodes(HOST, ast.Call)]
    assert [path for path, name in calls if name == "Cell"] == [HOST / "cells/lifecycle.py"]


def test_no_other_class_has_the_name_of_an_exported_one():
    names = Counter(
        node.name
        for top in ("host", "kernel", "stubs")
        for path, node in nodes(ROOT / top, ast.ClassDef)
        if path.parent.name != "templates"
    )
    exported = {*hermes_host.__all__, *FIXED} & names.keys()
    assert {"Host", "ToolError"} < exported
    assert [name for name in exported if names[name] > 1] == []
