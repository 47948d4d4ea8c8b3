"""What an install outside the checkout relies on."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from paperdesk import compile_cache
from paperdesk.extras import install_command
from scripts.requirements import demo_requirements, lowest_pins

ROOT = Path(__file__).parents[1]
FOLDERS = ("paperdesk", "api", "cli", "daemon", "feeds", "plugins", "storage")


def test_the_wheel_holds_every_source_file_inside_one_package(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {"paperdesk/" + name.removeprefix("paperdesk/") for name in files}


@pytest.mark.parametrize("extra", ["baselines", "cluster", "gym", "notify", "text"])
def test_an_extras_install_command_names_its_library_and_not_the_project(extra):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    libraries = install_command(extra).partition(" -m pip install ")[2].split()
    named = {Requirement(library.strip("'")).name for library in libraries}
    assert named and named <= {Requirement(library).name for library in declared}


def test_the_lists_for_pip_follow_from_the_declared_requirements():
    extras = {"dev": ["own[trees]", "pytest==9.1"], "trees": ["xgboost-cpu>=3.2,<4; python_version >= '3.9'"]}
    project = {"name": "own", "dependencies": ["numpy<3,>=2.2", "requests[socks]>=2.32"]}
    pyproject = {"project": project | {"optional-dependencies": extras}}
    assert lowest_pins(pyproject) == ["numpy==2.2", "pytest==9.1", "requests==2.32", "xgboost-cpu==3.2"]
    assert demo_requirements(pyproject | {"tool": {"paperdesk": {"unused-by-demo": ["requests"]}}}) == ["numpy<3,>=2.2"]
    project["dependencies"].append("rich<15")
    with pytest.raises(SystemExit, match="'rich<15' has no lowest version"):
        lowest_pins(pyproject)


def test_compiled_code_gets_a_private_folder_only_if_it_has_no_other(monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # nothing can be made below a file, even by root
    monkeypatch.setattr(compile_cache, "__file__", str(tmp_path / "file/compile_cache.py"))
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "new/cache")})
    compile_cache.ensure_compile_cache()
    assert "NUMBA_CACHE_DIR" not in os.environ
    os.environ["XDG_CACHE_HOME"] = str(tmp_path / "file/cache")
    compile_cache.ensure_compile_cache()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).stat().st_mode & 0o777 == 0o700
