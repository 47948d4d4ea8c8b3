import multiprocessing

import pytest
from paperdesk.daemon.runtime import background as worker


@pytest.fixture
def forked(monkeypatch):
    """Trainers that need not import everything again."""
    monkeypatch.setattr(worker, "PROCESSES", multiprocessing.get_context("fork"))
