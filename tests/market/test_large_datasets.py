"""A large dataset is built in groups of symbols, and keeps only a job's span. Neither may change a result."""

from contextlib import contextmanager
from datetime import date
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from paperdesk import LearningAgent, api, load_panel
from paperdesk.market.build import PanelBuilder
from paperdesk.market.span import Span
from tests.markets import bars_of, walks

DAYS = pd.bdate_range("2016-01-04", periods=900)


@contextmanager
def as_if_large():
    with (
        patch("paperdesk.market.span.MAX_WHOLE_CELLS", 0),
        patch.multiple("paperdesk.market.groups", _GROUP_CELLS=2_000, _MIN_GROUP_SYMBOLS=2),
        patch.multiple("paperdesk.files.raw_arrow", PIECE_ROWS=2_000, _MAX_WHOLE_ROWS=0),
    ):
        yield


def day(row) -> date:
    return DAYS[row].date()


@pytest.fixture(scope="module", params=["symbol", "time"])
def folder(request, tmp_path_factory):
    """Five stocks, sorted either way, with a late listing, a split, an unlisted split and defective rows."""
    closes = walks(0, len(DAYS), "ABCDE")
    closes["B"][:750] = np.nan
    closes["C"][100:] /= 2
    closes["E"][200:] /= 4
    bars = bars_of(closes, volume=1e6).assign(shares=lambda table: table["close"] * 7)
    is_split = bars["symbol"].isin(["C", "E"]) & (bars["close"] < 0.6 * bars["open"])
    bars.loc[is_split, ["open", "high"]] = bars.loc[is_split, "close"]
    bars.loc[[5, len(bars) - 1], "open"] = 1e3
    folder = tmp_path_factory.mktemp("spans")
    bars.sort_values(request.param, kind="stable").to_parquet(folder / "bars.parquet", row_group_size=1_500)
    pd.DataFrame({"symbol": ["C"], "date": [DAYS[100]], "split": [2.0]}).to_parquet(folder / "actions.parquet")
    return folder


def contents(panel):
    return panel.fingerprint(), panel.securities, panel.defects, panel.inconsistencies, panel.hindsight


@pytest.mark.parametrize("symbols", [None, ["D", "A", "C"]])
def test_a_panel_built_in_groups_equals_one_built_at_once(folder, symbols):
    whole = load_panel(folder, "us", symbols, fields=["shares"])
    assert whole.defects and (symbols or whole.inconsistencies)
    with as_if_large():
        assert contents(load_panel(folder, "us", symbols, fields=["shares"])) == contents(whole)


def test_a_span_has_the_rows_of_the_whole_panel_and_the_notes_on_all_of_it(folder):
    whole = load_panel(folder, "us", fields=["shares"])
    with as_if_large():
        panel = api.load(folder, "us").panel(fields=["shares"], span=Span(day(700), day(799), lambda _: 400))
    assert contents(panel) == contents(whole[300:800].with_notes_of(whole))


def test_a_replay_of_a_span_reports_the_same_as_with_all_the_rows(folder):
    def run():
        history = api.load(folder, "us")
        params = {"window": 400}
        return api.replay("momentum", history, day(780), day(860), params=params, benchmark="equal").summary()

    expected = run()
    assert expected["fills"]
    with as_if_large():
        np.testing.assert_equal(run(), expected)


def test_a_loop_over_spans_ends_by_loading_all_the_rows(folder):
    history = api.load(folder, "us")
    with as_if_large(), patch.object(PanelBuilder, "read", wraps=PanelBuilder.read) as read:
        for last in range(400, 900, 100):
            assert history.panel(span=Span(day(last - 10), day(last))).clock["time"][-1] == DAYS[last].timestamp()
    assert read.call_count == 3


class Recorder(LearningAgent):
    """Keeps what its training was given in the model's facts, and then lets the bars go."""

    @classmethod
    def train(cls, params, training):
        facts = {"warm_up": training.first_row, "owns": training.owns_bars}
        training.release_before(len(training.panel))
        return training.model(params, range(0), {"weights": np.zeros(1)}, facts=facts)


class StatedRecorder(Recorder):
    @classmethod
    def training_history(cls, params):
        return 350


@pytest.mark.parametrize(("agent", "warm_up"), [(StatedRecorder, 350), (Recorder, 600)])
def test_a_training_destroys_only_the_bars_that_were_loaded_for_it(folder, agent, warm_up):
    whole, history = load_panel(folder, "us"), api.load(folder, "us")
    given = whole[600 - warm_up : 701].only(["A", "C", "D", "E"]).fingerprint()
    with as_if_large():
        for owns in (True, False):
            manifest = api.train(agent, history, day(600), day(700), seeds=1).manifest
            assert (manifest.fingerprint, manifest.facts["warm_up"], manifest.facts["owns"]) == (given, warm_up, owns)
            assert history.defects == whole.defects
            assert contents(history.panel()) == contents(whole)
