"""An account's record against a series or equal weights, which must be a replay's."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.storage.reader import open_reader
from paperdesk.storage.verdicts import promising_version

from paperdesk.metrics.excess import EXCESS_FIGURES
from tests.daemon.helpers import assert_same_books, configure, query, save
from tests.markets import bars_of, series_of, walks
from tests.traps import sessions

DAYS = sessions(60)
INDEX = pd.Series(walks(1, len(DAYS), ["index"])["index"], DAYS)
ACCOUNT = 'agent = "hold", market = "us", symbols = "A,B"'
REPLAY = "hold --data data --market us --symbols A,B --from 2016-01-11"
WATCHER = """
from paperdesk import Agent, Wait

class Watcher(Agent):
    class Params(Agent.Params):
        benchmark: str = "own"

    def features(self, panel):
        self.seen = list(panel.series)
        return {}

    def decide(self, market, account):
        return Wait(f"{self.params.benchmark} {self.seen}")
"""


def save_market(series=None, symbols="ABC"):
    closes = walks(0, len(DAYS), symbols)
    closes["B"][15:25] = np.nan
    save(bars_of(closes, times=DAYS), series=series_of(CSI500=INDEX) if series is None else series)


def run(cli, last="2016-03-15"):
    return cli(f"run --from 2016-01-11 --to {last} --json").json["accounts"]["one"]


def figures(summary):
    return [summary[key] for key in EXCESS_FIGURES]


@pytest.mark.parametrize("name", ["csi500", "Equal", ""])
def test_status_and_report_agree_with_a_replay_across_a_restart(cli, name):
    save_market(series_of(CSI500=INDEX.drop(DAYS[30:32])))
    configure(one=ACCOUNT + (f', benchmark = "{name}"' if name else ""))
    assert figures(run(cli, "2016-01-29")) == [None] * 3
    assert "Too little data for an information ratio: one." in cli("status").out
    status, replay = run(cli), f"{REPLAY} --to 2016-03-15 --benchmark={name}"
    assert_same_books(cli, "one", replay)
    report = cli("report --json --out desk.html").json["accounts"]["one"]
    assert figures(status) == figures(report) == pytest.approx(figures(cli(f"replay {replay} --json").json))
    assert cli("verify").code == 0
    if name == "csi500":
        assert status["benchmark_includes_dividends"] is False
        for command in "status", "report --out desk.html":
            assert "CSI500, without dividends" in cli(command).out
        assert "CSI500 is a price index" in Path("desk.html").read_text()


def test_a_late_value_counts_on_its_own_date(cli):
    save_market(series_of(1, CSI500=INDEX))
    configure(one=f'{ACCOUNT}, benchmark = "CSI500"')
    replayed = cli(f"replay {REPLAY} --to 2016-03-14 --benchmark CSI500 --json").json
    assert replayed["excess"]["missing_sessions"] == 0
    assert figures(run(cli)) == pytest.approx(figures(replayed))


@pytest.mark.slow
def test_hourly_bars_meet_a_daily_index_as_in_a_replay(cli):
    times = pd.date_range("2016-01-01", periods=25 * 24, freq="h")
    levels = pd.Series(INDEX.to_numpy()[:25], times[::24])
    series = series_of(IDX=levels).assign(known_at=(levels.index + pd.Timedelta(days=1)).tz_localize("UTC"))
    save(bars_of(walks(0, len(times), ["BTC/USDT"], 0.002), times=times), series=series)
    configure(one='agent = "hold", market = "crypto", interval = "1h", benchmark = "idx"')
    status = cli("run --from 2016-01-02 --to 2016-01-24 --json").json["accounts"]["one"]
    replayed = cli("replay hold --data data --market crypto --from 2016-01-02 --to 2016-01-24 --benchmark idx --json")
    assert figures(status) == pytest.approx(figures(replayed.json))
    assert status["benchmark_return"] == pytest.approx(replayed.json["benchmark"]["total_return"])


def test_the_account_goes_on_when_its_index_ends(cli):
    save_market(series_of(CSI500=INDEX[:30]))
    configure(one=f'{ACCOUNT}, benchmark = "CSI500"')
    status = run(cli)
    assert (status["last_bar"], status["excess_sessions"], status["stale_series"]) == ("2016-03-15", 24, [])
    assert "The benchmark CSI500 has no current value" in cli("status").out


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [("equal", "CSI500"), ("CSI500", "C")])
def test_the_figures_count_from_a_change_of_benchmark(cli, before, after):
    save_market()
    configure(one=f'{ACCOUNT}, benchmark = "{before}"')
    run(cli, "2016-01-29")
    configure(one=f'{ACCOUNT}, benchmark = "{after}"')
    assert run(cli)["excess_sessions"] == len(INDEX["2016-02-01":"2016-03-15"]) - 1
    levels = INDEX if after == "CSI500" else pd.Series(walks(0, len(DAYS), "ABC")["C"], DAYS)
    (last,), (earlier,) = query("SELECT benchmark FROM step ORDER BY bar DESC LIMIT 2")
    assert last / earlier == pytest.approx(levels["2016-03-15"] / levels["2016-03-14"], rel=1e-4)
    assert cli("verify").code == 0


def test_a_symbol_wins_and_a_rate_is_refused(cli):
    save_market(series_of(SPREAD=INDEX - INDEX.mean()), ["A", "B", "EQUAL"])
    configure(one=f'{ACCOUNT}, benchmark = "spread"')
    assert cli("run --from 2016-01-11 --to 2016-01-15").refused("accounts.one", "'spread' is no index")
    configure(one=f'{ACCOUNT}, benchmark = "equal"')
    assert run(cli, "2016-01-15")["benchmark_kind"] == "hold"


@pytest.mark.parametrize(("params", "given"), [("{}", "CSI500"), ('{ benchmark = "mine" }', "mine")])
def test_the_agent_gets_the_benchmarks_name_but_not_its_series(cli, params, given):
    save_market()
    Path("watcher.py").write_text(WATCHER)
    configure(one=f'agent = "watcher.py:Watcher", market = "us", benchmark = "csi500", params = {params}')
    run(cli, "2016-01-15")
    assert query("SELECT DISTINCT note FROM step") == [(f"{given} []",)]


def test_a_mistyped_series_is_refused_with_the_nearest_names(cli):
    save_market()
    configure(one=f'{ACCOUNT}, benchmark = "CSI50O"', two=ACCOUNT)
    refusal = cli("run --from 2016-01-11 --to 2016-01-15")
    assert refusal.refused("accounts.one", "'CSI50O' is neither a symbol nor a series", "nearest series: CSI500")


def test_a_new_benchmark_starts_a_new_promise_only_for_an_agent_that_trades_against_it(cli):
    save_market()
    Path("watcher.py").write_text(WATCHER)
    watcher = 'agent = "watcher.py:Watcher", market = "us"'
    agents = {"one": watcher, "own": f'{watcher}, params.benchmark = "mine"', "holder": ACCOUNT}
    for name, last in ("equal", "12"), ("CSI500", "13"), ("csi500", "14"):
        configure(**{account: f'{keys}, benchmark = "{name}"' for account, keys in agents.items()})
        run(cli, f"2016-01-{last}")
    with open_reader(Path("state")) as reader:
        versions = [promising_version(reader.settings(each), reader.step(each)) for each in reader.accounts()]
        assert [version.config["benchmark"] for version in versions] == ["CSI500", "equal", "equal"]
