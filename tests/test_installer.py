"""deploy/install.sh, with its folders moved into a temporary one, and with mocks for pip and for root's commands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CPU = "torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu"
MOCKS = {
    "python": 'mkdir -p "$3/bin"; cp "$HOME"/mocks/p* "$3/bin"; ln -sf /bin/sh "$3/bin/python"',
    "pip": 'echo "$*" >>"$HOME/pip.log"; [ -z "$OFFLINE" ]',
    "paperdesk": "true",
    "id": "true",
    "chown": "true",
    "chmod": "true",
    "install": f'[ "$1" = -d ] || {shutil.which("install")} "$@"',
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the installer is for systemd")


@pytest.fixture
def install(tmp_path):
    """Runs the installer, and returns its exit status and what it asked pip for first."""
    script = shutil.copytree(Path(__file__).parents[1] / "deploy", tmp_path / "deploy") / "install.sh"
    script.write_text(re.sub(r"=/(opt|etc|var)/", rf"={tmp_path}/\1/", script.read_text()))
    (tmp_path / "mocks").mkdir()
    for name, code in MOCKS.items():
        (tmp_path / "mocks" / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / "mocks" / name).chmod(0o755)

    def run(arguments, **variables):
        (tmp_path / "pip.log").write_text("")
        variables |= {"HOME": str(tmp_path), "PYTHON": "python", "PATH": f"{tmp_path}/mocks:{os.environ['PATH']}"}
        done = subprocess.run(["bash", script, *arguments.split()], env=variables, capture_output=True, check=False)
        return done.returncode, (tmp_path / "pip.log").read_text().partition("\n")[0].removeprefix("install --quiet ")

    return run


@pytest.mark.parametrize("scope", ["system", "user"])
def test_it_takes_the_small_torch_unless_a_gpu_is_wanted_and_an_upgrade_keeps_the_choice(install, tmp_path, scope):
    for option, torch, sees_gpu in [
        ("", CPU, False),
        ("--gpu", "torch==2.13.0 --force-reinstall", True),
        ("", "torch==2.13.0", True),
        ("--cpu", f"{CPU} --force-reinstall", False),
        ("", CPU, False),
    ]:
        assert install(f"{scope} {option}") == (0, torch)
        assert bool(list(tmp_path.rglob("paperdesk.service.d/*.conf"))) == (sees_gpu and scope == "system")


def test_a_mirror_can_be_named_and_a_failed_switch_changes_nothing(install):
    assert install("user", TORCH_INDEX_URL="file:///wheels") == (0, "torch==2.13.0 --index-url file:///wheels")
    assert install("user --gpu", OFFLINE="yes")[0] == 1
    assert install("user") == (0, CPU)
    assert install("user --tpu") == install("") == (2, "")
