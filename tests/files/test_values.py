"""Symbols and float32 prices."""

import numpy as np
import pytest

from paperdesk.files.infer.float32 import shortest_decimals
from paperdesk.market.symbols import canonical_symbol


@pytest.mark.parametrize(
    ("market", "spellings", "symbol"),
    [
        ("cn", ["600519", "sh600519", "sh.600519", " 600519.sh ", "600519.SS", "600519.XSHG"], "600519.SH"),
        ("cn", ["1", "000001", "sz000001", "1.SZ"], "000001.SZ"),
        ("cn", ["sh000001"], "000001.SH"),
        ("cn", ["300750"], "300750.SZ"),
        ("cn", ["510300"], "510300.SH"),
        ("cn", ["920002", "bj920002"], "920002.BJ"),
        ("cn", ["csi300"], "CSI300"),
        ("cn", ["6005190"], "6005190"),
        ("crypto", ["BTC-USDT", "btc_usdt", "BTC/USDT"], "BTC/USDT"),
        ("crypto", ["btcusdt"], "BTCUSDT"),
        ("us", ["brk-b "], "BRK-B"),
    ],
)
def test_canonical_symbol(market, spellings, symbol):
    assert {canonical_symbol(spelling, market) for spelling in spellings} == {symbol}


def test_float32_means_its_shortest_decimal():
    random = np.random.default_rng(0)
    powers = np.concatenate([2.0 ** np.arange(-149, 128), 10.0 ** np.arange(-40, 38)]).astype(np.float32)
    groups = [
        random.integers(0, 2**32, 30_000, dtype=np.uint32).view(np.float32),
        10 ** random.uniform(-10, 14, 30_000),
        random.uniform(0, 2000, 10_000).round(2),
        2**14 + np.arange(2000) / 64,  # Ties between two decimals.
        2**25 + 4 * np.arange(2000),  # Decimals halfway between two floats.
        powers,
        np.nextafter(powers, 0),
        np.nextafter(powers, np.inf),
        [0, np.nan, np.inf, -np.inf, -10.05],
    ]
    narrow = np.concatenate(groups, dtype=np.float32)
    np.testing.assert_array_equal(shortest_decimals(narrow), [float(str(value)) for value in narrow])
