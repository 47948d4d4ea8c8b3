import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.markets import bars_of

FOLLOWER = "agents.py:Follower --data bars.parquet --market us --seeds 2"


def write_market(seed=0, count=500, echo=0.0, drift=0.0, path="bars.parquet", symbols="AB"):
    """Each move is noise, a drift, and `echo` times the move before."""
    moves = lfilter([1], [1, -echo], np.random.default_rng(seed).normal(0, 0.01, (len(symbols), count)))
    bars = bars_of(dict(zip(symbols, (100 * np.cumprod(1 + moves + drift, axis=1)).round(2), strict=True)))
    bars.rename(columns={"time": "date"}).to_parquet(path)
    return bars


@pytest.fixture
def desk(cli):
    shutil.copy(Path(__file__).with_name("agents.py"), ".")
    write_market(echo=0.45)
    return cli


def diary():
    """The process, window and last date of each training."""
    return [line.split() for line in Path("diary").read_text().splitlines()]
