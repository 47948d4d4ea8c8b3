import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


def hide_unused_libraries(folder):
    """Fills the folder with modules that fail to import, in place of those that `make demo` leaves out."""
    unused = set(tomllib.loads(PYPROJECT.read_text())["tool"]["paperdesk"]["unused-by-demo"])
    for module, distributions in packages_distributions().items():
        if module.isidentifier() and unused & set(map(canonicalize_name, distributions)):
            (folder / f"{module}.py").write_text("raise ModuleNotFoundError(__name__, name=__name__)")
    assert (folder / "ccxt.py").exists()


@pytest.mark.slow
def test_the_demo_trades_without_the_unused_libraries_and_says_that_it_is_simulated(tmp_path_factory):
    hidden, folder = tmp_path_factory.mktemp("hidden"), tmp_path_factory.mktemp("empty")
    hide_unused_libraries(hidden)
    command = [sys.executable, "-m", "paperdesk.cli", "demo", "--seconds", "0", "--json"]
    environment = os.environ | {"PYTHONPATH": str(hidden)}
    demo = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert not demo.returncode, demo.stderr
    assert "SIMULATED MARKETS" in demo.stderr and "paperdesk why pairs" in demo.stderr
    accounts = json.loads(demo.stdout)["accounts"]
    assert all(account["fills"] and account["state"] == "trading" for account in accounts.values())
    assert all(accounts[name]["model"] for name in ("istg", "minute", "pairs", "sarl", "factors"))
    assert not list(folder.iterdir())
