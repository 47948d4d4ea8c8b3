"""A background process answers for the processes that it starts."""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from paperdesk import InputError, processes
from paperdesk.processes import BackgroundProcess

pytestmark = pytest.mark.usefixtures("forked")


def start_child(pid_file, megabytes):
    code = f"import time; hoard = b'x' * {megabytes} * 10**6; time.sleep(600)"
    child = subprocess.Popen([sys.executable, "-S", "-c", code])
    pid_file.with_suffix(".new").write_text(f"{os.getpid()} {child.pid}")
    pid_file.with_suffix(".new").rename(pid_file)
    ctypes.PyDLL(None).sleep(600)  # with the GIL held


def wait_until(is_true):
    deadline = time.monotonic() + 60
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def have_ended(pid_file):
    for pid in pid_file.read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_the_memory_of_its_children_counts_and_they_end_with_it(tmp_path, monkeypatch):
    measure = processes._holds_more_than  # the forked process itself is as large as pytest, so it is left out
    monkeypatch.setattr(processes, "_holds_more_than", lambda tree, limit: measure(tree[1:], limit))
    process = BackgroundProcess(partial(start_child, tmp_path / "pids", 100), memory_gb=0.05, hours=0.02)
    with pytest.raises(InputError, match=r"more than 0\.05 GB"):
        process.result()
    wait_until(partial(have_ended, tmp_path / "pids"))


def test_it_ends_with_its_parent_even_while_it_holds_the_gil(tmp_path):
    pid_file = tmp_path / "pids"
    parent = processes.PROCESSES.Process(target=lambda: BackgroundProcess(partial(start_child, pid_file, 0)).result())
    parent.start()
    wait_until(pid_file.exists)
    parent.kill()
    parent.join()
    wait_until(partial(have_ended, pid_file))
