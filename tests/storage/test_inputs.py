"""Each account gets back the very bits that it recorded, and accounts on the same data share them."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from paperdesk.storage import format8
from paperdesk.storage.format8.packing import pack, unpack
from paperdesk.storage.inputs import bars_since_last_closes, record_inputs, record_warm_up, recorded_window
from paperdesk.storage.ledger import Ledger

from paperdesk.market.bars import blank_bars, clock_of, derive_fields
from paperdesk.market.panel import Panel, Security

ROWS = 12


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.execute("PRAGMA foreign_keys = OFF")  # so that any number stands for an account
    yield ledger
    ledger.close()


def market(symbols):
    generator = np.random.default_rng(0)
    bars = blank_bars(ROWS, symbols)
    for name in ("open", "high", "low", "close"):
        bars[name] = generator.uniform(50, 51, bars.shape).round(2)
    bars["volume"] = generator.integers(1, 50_000, bars.shape)
    bars["volatility"] = generator.random(symbols)
    bars["dividend"][5, 0] = 0.13
    clock = clock_of(1709562600 + 60 * np.arange(ROWS), "us", 60)
    derive_fields(bars, clock, 0)
    securities = tuple(Security(f"S{number}") for number in range(symbols))
    return Panel("us", 60, securities, clock, bars, fields={"eps": generator.normal(size=bars.shape)})


def assert_recorded(ledger, account_id, panel, **options):
    window = recorded_window(ledger, account_id, panel[:0], ROWS, **options)
    assert window.bars.tobytes() == panel.bars.tobytes()
    assert window.fields["eps"].tobytes() == panel.fields["eps"].tobytes()


def chunk_bytes(ledger):
    return ledger.execute("SELECT sum(length(data)) FROM chunk")[0][0]


def test_packing_keeps_any_bits():
    generator = np.random.default_rng(1)
    odd = [0.0, -0.0, np.nan, -np.nan, np.inf, 5e-324, 1e-8, 0.1 + 0.2, -12.34, 1e13, 2.0**53 + 2, 1.8e308 / 2]
    signalling_nan = np.uint64(0x7FF0000000000001)
    prices = [generator.uniform(0, 10.0**size, 50).round(places) for size in (0, 3, 12) for places in range(10)]
    words = np.concatenate([np.concatenate([odd, *prices]).view("u8"), generator.integers(0, 2**64, 287, "u8")])
    words = np.append(words, signalling_nan)
    for table in (words.reshape(-1, 1), words.reshape(-1, 9), words.reshape(1, -1), words.reshape(-1, 9)[:, :0]):
        assert np.array_equal(unpack(pack(table)), table)


def test_accounts_with_their_own_symbols_factors_and_universes_share_the_bars(ledger):
    whole, generator = market(400), np.random.default_rng(2)
    record_warm_up(ledger, 0, whole, 0)
    alone = chunk_bytes(ledger)
    assert alone < 30 * whole.bars.size
    for account_id, size in enumerate([400, 300, 200, 9, 8, 1], 1):
        own = whole.only(generator.permutation(whole.symbols[1:])[:size].tolist())
        own.bars["factor"][:, 0] = 1 + account_id / 7
        own.bars["member"][:, -1] = False
        record_warm_up(ledger, account_id, own, 0)
        assert_recorded(ledger, account_id, own)
    assert ledger.execute("SELECT count(*) FROM block") == [(2 * ROWS,)]
    assert chunk_bytes(ledger) < 1.1 * alone


def test_overlapping_accounts_store_only_what_is_new_or_differs(ledger):
    whole = market(60)
    revised = whole.only(whole.symbols)
    revised.bars["volume"][:, 25] += 1
    revised.fields["eps"][:, 26] = -0.0
    panels = [whole.only(whole.symbols[:30]), whole.only(whole.symbols[20:50]), revised, whole]
    for account_id, panel in enumerate(panels):
        record_warm_up(ledger, account_id, panel, 0)
    for account_id, panel in enumerate(panels):
        assert_recorded(ledger, account_id, panel)
    assert ledger.execute("SELECT count(*) FROM block") == [(2 * 3 * ROWS,)]


@pytest.mark.parametrize("symbols", [4, 40])
def test_a_later_warm_up_adds_symbols_and_changes_no_bar(ledger, symbols):
    whole = market(symbols)
    half = whole.only(whole.symbols[: symbols // 2])
    record_warm_up(ledger, 1, half, received_at=10)
    revised = replace(whole, bars=whole.bars.copy())
    revised.bars["volume"][:, 0] = 1
    record_warm_up(ledger, 1, revised, received_at=20)
    assert_recorded(ledger, 1, whole)
    earlier = recorded_window(ledger, 1, whole[:0], ROWS, received_by=19)
    assert earlier.only(half.symbols).bars.tobytes() == half.bars.tobytes()
    assert np.isnan(earlier.bars["close"][:, symbols // 2 :]).all()


def test_a_failed_transaction_leaves_nothing_for_the_next_to_refer_to(ledger):
    whole = market(20)
    with pytest.raises(ZeroDivisionError), ledger.transaction():
        record_inputs(ledger, 1, whole.only(whole.symbols[::-1]), 0, 0)
        raise ZeroDivisionError
    record_warm_up(ledger, 1, whole, 0)
    assert_recorded(ledger, 1, whole)


def test_the_bars_since_a_suspended_symbols_last_two_closes(ledger):
    whole = market(10)
    whole.bars["close"][4:, 0] = np.nan
    record_warm_up(ledger, 1, whole, 0)
    labels, closes, _, dividends = bars_since_last_closes(ledger, 1, "S0").T
    assert labels.tolist() == whole.clock["time"][2:].tolist()
    assert (closes[:2].tolist(), dividends[3]) == (whole.bars["close"][2:4, 0].tolist(), 0.13)
    assert bars_since_last_closes(ledger, 1, "unknown").shape == (0, 4)


def test_the_formats_depend_on_no_definition_that_may_change():
    for path in Path(format8.__file__).parents[1].glob("format*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level < 2 or (node.level, node.module.partition(".")[0]) == (2, "format8")
                assert node.module == "paperdesk.errors" or not node.module.startswith("paperdesk")
