import multiprocessing

import pytest
from paperdesk.daemon.runtime import background


@pytest.fixture
def forked(monkeypatch):
    """Trainers that need not import everything again."""
    monkeypatch.setattr(background, "PROCESSES", multiprocessing.get_context("fork"))
