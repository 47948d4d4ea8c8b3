"""The pool of threads that the library shares."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from paperdesk import threads
from paperdesk.idle_threads import limit_spinning
from paperdesk.threads import in_threads, shares


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "4,2", "NUMBA_NUM_THREADS": "6"}, 4),
        ({"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "6"}, 1),
        ({"NUMBA_NUM_THREADS": "64"}, 8),
        ({"OMP_NUM_THREADS": "many", "NUMBA_NUM_THREADS": "0"}, 8),
    ],
)
def test_the_count_is_the_least_of_the_cores_and_the_variables(monkeypatch, variables, count):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    assert threads.thread_count.__wrapped__() == count


def test_every_core_works_at_once_also_in_nested_calls(four_threads):
    all_four = threading.Barrier(4, timeout=30)

    def meet(item):
        all_four.wait()
        return item

    assert in_threads(meet, range(8)) == list(range(8))
    assert in_threads(lambda tens: in_threads(meet, [tens, tens + 1]), [10, 20]) == [[10, 11], [20, 21]]


def test_deep_nesting_keeps_the_order_and_gives_every_core_back(four_threads):
    def tree(depth):
        return sum(in_threads(tree, [depth - 1] * 3)) if depth else 1

    assert in_threads(tree, range(6)) == [3**depth for depth in range(6)]
    cores = threads._cores(4, os.getpid())
    assert cores._spare == 3


def test_the_earliest_error_is_raised_and_numpy_s_error_state_is_the_caller_s(four_threads):
    all_four = threading.Barrier(4, timeout=30)

    def fail(item):
        all_four.wait()
        if item:
            raise ValueError(f"{item} {np.geterr()['divide']}")

    with np.errstate(divide="ignore"), pytest.raises(ValueError, match="1 ignore"):
        in_threads(fail, range(4))


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 1_000])
def test_shares_cover_each_item_once(four_threads, count):
    assert [item for share in shares(count) for item in share] == list(range(count))


def test_a_command_has_its_threads_set_up_before_numpy_is_loaded():
    names = "OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS"
    script = f"import os, sys, paperdesk.cli; print('numpy' in sys.modules, *map(os.environ.get, {names}))"
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name and "BLAS" not in name}
    assert subprocess.check_output([sys.executable, "-c", script], env=variables).split() == [
        b"False",
        b"PASSIVE",
        b"1",
    ]


def test_the_user_s_own_policy_for_waiting_is_kept(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": "ACTIVE"})
    limit_spinning()
    assert os.environ == {"OMP_WAIT_POLICY": "ACTIVE", "OPENBLAS_THREAD_TIMEOUT": "16"}
