"""Imports run one way, and each kind of code stays in its folder."""

import ast
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

from paperdesk.market.venues import VENUES

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "paperdesk": set(),
    "plugins": {"plugins"},
    "feeds": {"feeds"},
    "storage": {"storage"},
    "daemon": {"daemon", "storage", "feeds"},
    "api": {"api", "daemon", "storage", "plugins"},
    "cli": {"cli", "api", "daemon", "storage", "plugins"},
}
# Within one list, a folder imports none of those after it, but for the methods with which a result draws itself.
LAYERS = [
    ["daemon/data", "daemon/accounts", "daemon/retraining", "daemon/verification"],
    ["paperdesk/market", "paperdesk/broker", "paperdesk/metrics", "paperdesk/evaluation", "paperdesk/reporting"],
    ["paperdesk/files", "paperdesk/fetching"],
    ["cli/views", "cli/commands"],
]
SQL = re.compile(r"\b(SELECT .* FROM|INSERT (OR \w+ )?INTO|UPDATE \S+ SET|DELETE FROM|PRAGMA)\b")
BUILT_IN_LEARNERS = {"factors", "istg", "minute", "pairs", "sarl"}


class Import(NamedTuple):
    path: Path
    name: str
    is_relative: bool


@cache
def nodes_in(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths, f"{folder} has no code"
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def module_name(path):
    return "paperdesk." + ".".join(path.parts).removeprefix("paperdesk").lstrip(".")


def imports_in(folder, skips=()):
    functions = [node for _, node in nodes_in(folder) if isinstance(node, ast.FunctionDef) and node.name in skips]
    skipped = {line for function in functions for line in function.body}
    for path, node in nodes_in(folder):
        if node in skipped:
            continue
        if isinstance(node, ast.ImportFrom):
            package = module_name(path.relative_to(ROOT).parent).rstrip(".")
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (Import(path, f"{module}.{alias.name}", node.level > 0) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (Import(path, alias.name, False) for alias in node.names)


def libraries_in(folder):
    return {each.name.split(".")[0] for each in imports_in(folder)}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_folder_imports_only_what_it_may(folder):
    for path, name, is_relative in imports_in(folder):
        top, part, *_ = f"{name}.".split(".")
        if top == "paperdesk" and part in MAY_IMPORT:
            assert part in MAY_IMPORT[folder], f"{path} imports {name}"
            assert is_relative, f"{path} must import {name} relatively"
        elif top == "paperdesk" and folder != "paperdesk":
            assert not is_relative, f"{path} must import {name} absolutely"
    assert "pickle" not in libraries_in(folder)


@pytest.mark.parametrize("layers", LAYERS)
def test_folders_build_on_each_other_in_one_order(layers):
    for height, layer in enumerate(layers):
        above = tuple(f"{module_name(Path(each))}." for each in layers[height + 1 :])
        assert [each for each in imports_in(layer, skips=("plot", "report")) if each.name.startswith(above)] == []


@pytest.mark.parametrize(
    "folder", ["paperdesk", "feeds", "daemon", "api", "cli"]
)  # a plugin may keep a cache of its own
def test_all_sql_is_in_storage(folder):
    assert not libraries_in(folder) & {"sqlite3", "sqlalchemy", "sqlmodel", "alembic"}
    for path, node in nodes_in(folder):
        assert not (isinstance(node, ast.Constant) and SQL.search(str(node.value))), f"{path}:{node.lineno}"


@pytest.mark.parametrize("folder", [folder for folder in MAY_IMPORT if folder != "cli"])
def test_only_the_command_line_parses_arguments_and_draws_in_the_terminal(folder):
    assert not libraries_in(folder) & {"typer", "rich", "plotext"}


@pytest.mark.parametrize("folder", ["paperdesk", "daemon", "storage"])
def test_the_core_names_no_built_in_learner(folder):
    for path, node in nodes_in(folder):
        if isinstance(node, ast.Compare | ast.MatchValue | ast.Dict):
            parts = node.keys if isinstance(node, ast.Dict) else ast.walk(node)
            named = {part.value for part in parts if isinstance(part, ast.Constant)}
            assert not named & BUILT_IN_LEARNERS, f"{path}:{node.lineno}"


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_no_code_tests_a_markets_name(folder):
    for path, node in nodes_in(folder):
        if isinstance(node, ast.Compare | ast.MatchValue):
            compared = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
            assert not compared & set(VENUES), f"{path}:{node.lineno} should test a property of the Venue"


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    strays = {folder for folder in folders if not ((ROOT / folder).is_dir() or (ROOT / "paperdesk" / folder).is_dir())}
    assert strays == {Path("hostile")}  # bad input to every part
