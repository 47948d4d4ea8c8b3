"""Imports run one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

from paperdesk.market.venues import VENUES

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "paperdesk": set(),
    "plugins": {"plugins"},
    "feeds": {"feeds"},
    "storage": {"storage"},
    "daemon": {"daemon", "storage", "plugins", "feeds"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_folder_imports_only_what_it_may(folder):
    seen = set()
    for path in (ROOT / folder).rglob("*.py"):
        package = ".".join(("paperdesk", *path.relative_to(ROOT).parts[folder == "paperdesk" : -1]))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names = [(f"{module}.{alias.name}", node.level > 0) for alias in node.names]
            else:
                names = [(alias.name, False) for alias in node.names] if isinstance(node, ast.Import) else []
            for name, relative in names:
                top, part, *_ = f"{name}.".split(".")
                seen.add(top)
                if top == "paperdesk" and part in MAY_IMPORT:
                    assert part in MAY_IMPORT[folder], f"{path} imports {name}"
                    assert relative, f"{path} must import {name} relatively"
                elif top == "paperdesk" and folder != "paperdesk":
                    assert not relative, f"{path} must import {name} absolutely"
    assert "paperdesk" in seen
    assert "pickle" not in seen


def test_the_daemons_folders_build_on_each_other_in_one_order():
    layers = ["supply", "runtime", "accounts", "retraining", "records", "commands"]
    for height, layer in enumerate(layers):
        for path in (ROOT / "daemon" / layer).glob("*.py"):
            imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            siblings = {(node.module or "").split(".")[0] for node in imports if node.level == 2}
            assert not siblings & set(layers[height + 1 :]), path


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_no_code_tests_a_markets_name(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare | ast.MatchValue):
                compared = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                assert not compared & set(VENUES), f"{path}:{node.lineno} should test a property of the Venue"
