"""Prints a list for pip, made from pyproject.toml. It runs before anything is installed, so it imports no library.

`demo` gives the dependencies that the demo needs, and `lowest` pins every requirement to its lowest version.
"""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path
from typing import Any


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def demo_requirements(pyproject: dict[str, Any]) -> list[str]:
    """Return the project's dependencies, less those that are listed as unused by the demo."""
    unused = pyproject["tool"]["paperdesk"]["unused-by-demo"]
    return [requirement for requirement in pyproject["project"]["dependencies"] if name_of(requirement) not in unused]


def lowest_pins(pyproject: dict[str, Any]) -> list[str]:
    """Return a pip constraint for each dependency, also of the extras, that allows only its lowest version."""
    project = pyproject["project"]
    pins = set()
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        if name_of(requirement) == project["name"]:
            continue
        bound = re.search(r"[>=~]=\s*([\w.]+)", requirement.partition(";")[0])
        if not bound:
            sys.exit(f"pyproject.toml: {requirement!r} has no lowest version. Give it one with >=.")
        pins.add(f"{name_of(requirement)}=={bound[1]}")
    return sorted(pins)


if __name__ == "__main__":
    make_list = {"demo": demo_requirements, "lowest": lowest_pins}[sys.argv[1]]
    print(*make_list(tomllib.loads(Path("pyproject.toml").read_text())), sep="\n")
