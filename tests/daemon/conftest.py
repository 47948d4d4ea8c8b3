import multiprocessing

import pytest

from paperdesk import processes


@pytest.fixture
def forked(monkeypatch):
    """Trainers that need not import everything again."""
    monkeypatch.setattr(processes, "PROCESSES", multiprocessing.get_context("fork"))
