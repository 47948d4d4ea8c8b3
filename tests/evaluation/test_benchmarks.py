"""Results against a symbol, a series or equal weights, checked against plain pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, InputError, LearningAgent, Terms, Weights, api
from paperdesk.market.indices import includes_dividends
from paperdesk.metrics.excess import EXCESS_FIGURES
from tests.daemon.helpers import save
from tests.markets import bars_of, series_of, walks
from tests.traps import minutes, sessions

DAYS = sessions(300)
INDEX = pd.Series(walks(1, len(DAYS), ["index"])["index"], DAYS)
REPLAY = "replay sma-cross --data data --market us"
FREE = Terms(costs="none", cash=1e9)

pytestmark = pytest.mark.usefixtures("cli")


def save_market(**series):
    save(bars_of(walks(0, len(DAYS)), times=DAYS), **({"series": series_of(**series)} if series else {}))


def plain_figures(equity, levels):
    returns = pd.concat([equity, levels], axis=1, join="inner").pct_change().dropna()
    active = returns.iloc[:, 0] - returns.iloc[:, 1]
    return pytest.approx([active.mean() * 252, active.std() * 252**0.5, active.mean() / active.std() * 252**0.5])


def figures(summary):
    return [summary[key] for key in EXCESS_FIGURES]


def written_equity():
    return pd.read_csv("out/equity.csv", index_col="time", parse_dates=True)["equity"]


def words(outcome):
    return " ".join(outcome.out.split())


@pytest.mark.parametrize("late_days", [0, 3])
def test_a_series_counts_on_its_own_dates_whenever_it_was_released(cli, late_days):
    save(bars_of(walks(0, len(DAYS)), times=DAYS), series=series_of(late_days, Broad=INDEX))
    result = cli(f"{REPLAY} --benchmark bROAD --from 2016-03-01 --json --out out").json
    equity, levels = written_equity(), INDEX["2016-03-01":]
    assert figures(result) == plain_figures(equity, levels)
    assert result["benchmark"]["name"] == "Broad"
    assert result["benchmark"]["total_return"] == pytest.approx(levels.iloc[-1] / levels.iloc[0] - 1)
    assert result["benchmark"]["annual_return"] == pytest.approx(
        (levels.iloc[-1] / levels.iloc[0]) ** (252 / (len(levels) - 1)) - 1
    )

    relative = equity / levels / (equity.iloc[0] / levels.iloc[0])
    assert pd.read_csv("out/excess.csv")["excess"].tolist() == pytest.approx((relative - 1).tolist())
    assert result["excess"]["max_drawdown"] == pytest.approx((1 - relative / relative.cummax()).max())
    gains = [each.iloc[-1] / each["2016-12-30"] - 1 for each in (equity, levels)]
    assert result["excess"]["by_year"]["2017"]["difference"] == pytest.approx(gains[0] - gains[1])
    assert figures(result["excess"]["by_year"]["2017"]) == plain_figures(equity["2016-12-30":], levels)


@pytest.mark.parametrize("symbol", [None, "b"])
def test_holding_is_compared_alike(symbol):
    save_market()
    result = api.replay("sma-cross", api.load("data", "us"), benchmark=symbol)
    assert figures(result.summary()) == plain_figures(result.equity, result.benchmark.equity)


def test_a_revised_value_replaces_the_first(cli):
    releases = [series_of(I=INDEX * np.linspace(1, 2, len(INDEX))), series_of(5, I=INDEX)]
    save(bars_of(walks(0, len(DAYS)), times=DAYS), series=pd.concat(releases[::-1]))
    result = cli(f"{REPLAY} --benchmark I --json --out out").json
    assert figures(result) == plain_figures(written_equity(), INDEX)


@pytest.mark.parametrize(("last", "compared_to"), [(None, 7), ("2016-01-13T18:00", 6)])
def test_minute_bars_meet_a_daily_index_at_the_ends_of_whole_sessions(last, compared_to):
    times = minutes(8 * 390)
    save(bars_of(walks(0, len(times), volatility=0.001), times=times), series=series_of(I=INDEX))
    result = api.replay("hold", api.load("data", "us"), last=last, benchmark="I")
    closes = result.equity.groupby(result.equity.index.normalize()).last()
    assert figures(result.summary()) == plain_figures(closes[: DAYS[compared_to]], INDEX)
    assert f"from the close of 2016-01-04 to that of {DAYS[compared_to]:%F}" in " ".join(result.remarks())


def test_minute_bars_meet_holding_from_the_accounts_opening():
    times = minutes(5 * 390)
    save(bars_of(walks(0, len(times), volatility=0.001), times=times))
    result = api.replay("hold", api.load("data", "us"), params={"symbol": "A"})
    ends = [0, *range(389, len(times), 390)]
    assert figures(result.summary()) == plain_figures(result.equity.iloc[ends], result.benchmark.equity.iloc[ends])


def test_a_series_that_lacks_a_few_sessions_at_its_ends_is_cut_in_plain_words(cli):
    save_market(I=INDEX.iloc[2:-5])
    result = cli(f"{REPLAY} --benchmark I --json --out out").json
    assert figures(result) == plain_figures(written_equity(), INDEX.iloc[2:-5])
    assert f"only from the close of 2016-01-06 to that of {DAYS[-6]:%F}" in words(cli(f"{REPLAY} --benchmark I"))


def test_returns_run_across_a_gap_and_count_for_its_sessions(cli):
    levels = INDEX.drop(DAYS[50:60]).mask(lambda each: each.index == DAYS[100])
    save_market(I=levels)
    result = cli(f"{REPLAY} --benchmark I --json --out out").json
    both = pd.DataFrame({"own": written_equity(), "level": levels, "session": pd.Series(range(300), DAYS)}).dropna()
    active, lengths = (both["own"].pct_change() - both["level"].pct_change())[1:], both["session"].diff()[1:]
    mean = active.sum() / 299
    deviation = (((active - mean * lengths) ** 2 / lengths).sum() / (len(active) - 1)) ** 0.5
    assert figures(result) == pytest.approx([252 * mean, 252**0.5 * deviation, 252**0.5 * mean / deviation])
    assert "Sessions without a value of it: 11." in words(cli(f"{REPLAY} --benchmark I"))


@pytest.mark.parametrize(
    ("name", "levels", "expected"),
    [
        ("I", INDEX.iloc[20:], f"--from {DAYS[20]:%F} --to {DAYS[-1]:%F}"),
        ("I", INDEX.iloc[:-6], f"--from 2016-01-04 --to {DAYS[-7]:%F}"),
        ("I", INDEX.shift(-999, freq="D"), "values for 0 of the sessions"),
        ("I", INDEX * np.nan, "is empty"),
        ("I", INDEX.iloc[::21], "only 15 of 295 sessions"),
        ("I", INDEX.mask(DAYS == "2016-02-01", 0), "is 0 on 2016-02-01, so it is no index"),
        ("I", INDEX * 0 - 0.5, "is -0.5 on 2016-01-04, so it is no index"),
        ("US_FED_FUNDS", INDEX, "is a rate"),
        ("VIX", INDEX, "is a rate"),
    ],
)
def test_a_series_that_cannot_serve_is_refused(cli, name, levels, expected):
    save_market(**{name: levels})
    assert cli(f"{REPLAY} --benchmark {name}").refused(name, expected)


def test_an_unknown_name_gets_the_nearest_symbols_and_series(cli):
    save(bars_of(walks(0, 30, ["A", "SP50"])), series=series_of(SP500=INDEX, OTHER=INDEX))
    assert cli(f"{REPLAY} --symbols A --benchmark sp5000").refused("symbols: SP50.", "series: SP500.", "'equal'")


@pytest.mark.parametrize("name", ["equal", "idx"])
def test_a_symbol_wins_over_a_series_and_over_equal_weights(cli, name):
    save(bars_of(walks(0, 30, ["A", name.upper()])), series=series_of(IDX=INDEX))
    assert cli(f"{REPLAY} --symbols A --benchmark {name} --json").json["benchmark"]["name"] == f"hold {name.upper()}"


def test_one_bar_has_no_figures_and_the_benchmark_itself_no_excess(cli):
    save_market()
    assert figures(cli(f"{REPLAY} --to 2016-01-04 --benchmark equal --json --out out").json) == [None] * 3
    assert figures(cli("replay hold --data data --market us --cash 1e11 --costs none --json").json) == [0, 0, 0]


class TestDividends:
    @pytest.mark.parametrize(
        ("name", "expected"),
        {"CSI500_TOTAL_RETURN": True, "sp500tr": True, "World Net Return": True, "CSI500": False, "SP500": False,
         "MINE": False, "CENTRI": None, "DAX": None}.items(),
    )  # fmt: skip
    def test_the_name_tells(self, name, expected):
        assert includes_dividends(name, [name, "MINE_TR"]) is expected

    def test_the_total_return_series_shows_how_much_a_price_index_leaves_out(self, cli):
        with_dividends = (1 + INDEX.pct_change().fillna(0) + 0.02 / 252).cumprod()
        save_market(I=INDEX, I_TOTAL_RETURN=with_dividends, J=INDEX)
        price, total, unknown = (
            cli(f"{REPLAY} --json --benchmark {name}").json for name in ("i", "i_total_return", "j")
        )
        assert [each["benchmark"]["includes_dividends"] for each in (price, total, unknown)] == [False, True, None]
        assert price["benchmark"]["total_return_series"] == "I_TOTAL_RETURN"
        assert [price["benchmark"]["omitted_dividends"], price["excess_return"] - total["excess_return"]] == (
            pytest.approx([0.02, 0.02])
        )
        sentence = "does not include dividends, which are about 2.0% a year of the excess. I_TOTAL_RETURN includes"
        screen = cli(f"{REPLAY} --benchmark I --out out")
        assert sentence in words(screen) and sentence in Path("out/report.html").read_text()
        assert max(map(len, screen.out.splitlines()[:-2])) <= 80
        assert "Whether J includes dividends is unknown" in words(cli(f"{REPLAY} --benchmark J"))

    def test_without_that_series_the_universes_own_dividends_show_it(self, cli):
        actions = pd.DataFrame({"symbol": ["A"], "date": DAYS[100:101], "dividend": [3.0]})
        closes = {"A": [100] * 100 + [97] * 153, "B": [50] * 253}
        save(bars_of(closes, times=DAYS[:253]), actions=actions, series=series_of(SP500=INDEX))
        assert cli(f"{REPLAY} --benchmark SP500 --json").json["benchmark"]["omitted_dividends"] == pytest.approx(0.015)


class TestAttribution:
    """Sixty stocks in three industries, of which the first rises by 0.1% a day more than the others."""

    @pytest.fixture
    def history(self):
        random = np.random.default_rng(0)
        market, industries = random.normal(0.001, 0.01, (300, 1)), random.normal(0, 0.006, (300, 3))
        industries += [0.001, 0, 0] - industries.mean(axis=0)
        noise = random.normal(0, 0.002, (300, 60))
        noise[:, 30] += 0.002
        symbols = [f"S{number:02}" for number in range(60)]
        closes = dict(zip(symbols, 50 * (1 + market + industries.repeat(20, axis=1) + noise).cumprod(0).T, strict=True))
        securities = pd.DataFrame({"symbol": symbols, "industry": np.repeat(["oil", "tech", "food"], 20)})
        save(bars_of(closes, times=DAYS), securities=securities)
        return api.load("data", "us")

    def sources(self, history, weights, terms=FREE):
        class Fixed(Agent):
            def decide(self, market, account):
                return Weights({f"S{number:02}": weight for number, weight in weights.items()})

        result = api.replay(Fixed, history, benchmark="equal", terms=terms)
        sources = result.summary()["excess"]["attribution"]
        assert sum(sources.values()) == pytest.approx(result.excess.excess_return)
        return result, sources

    def test_an_industry(self, history):
        result, sources = self.sources(history, dict.fromkeys(range(20), 0.05))
        assert sources["industries"] == pytest.approx(result.excess.excess_return, rel=0.15)

    def test_a_stock(self, history):
        result, sources = self.sources(history, {30: 1.0})
        peers = history.closes.iloc[:, 20:40].pct_change().mean(axis=1)
        assert sources["selection"] == pytest.approx((result.equity.pct_change() - peers).mean() * 252, rel=0.1)

    def test_cash_and_costs(self, history):
        result, sources = self.sources(history, dict.fromkeys(range(60), 0.01), Terms(cash=1e8, slippage=100))
        mean_return = result.benchmark.equity.pct_change().mean()
        assert sources["cash"] == pytest.approx(-0.4 * 252 * mean_return, rel=0.02)
        paid = (
            result.result.orders.eval("fee + abs(quantity) * price / 101").groupby(result.result.orders["time"]).sum()
        )
        assert sources["costs"] == pytest.approx(-(paid / result.equity.shift()).sum() * 252 / 299, rel=0.02)
        assert abs(sources["selection"]) < 0.002


class Tracker(LearningAgent):
    """Each seed holds its own share of A, and the benchmark that it was given is kept for the test to see."""

    history = 1
    given: list[str] = []  # noqa: RUF012

    class Params(LearningAgent.Params):
        free = ("seed", "benchmark")
        benchmark: str = "own"

    @classmethod
    def train(cls, params, training):
        return training.model(
            params, range(0), {"shares": np.array([0.2, 0.8])}, features=[], steps=1, metrics={}, facts={}
        )

    def decide(self, market, account):
        self.given[:] = [self.params.benchmark]
        shares = self.model.tensors["shares"]
        return Weights({"A": float(shares.mean() if self.params.seed is None else shares[self.params.seed])})


def test_each_seed_has_its_figures_and_the_agent_learns_of_the_benchmark():
    save_market(Broad=INDEX)
    history = api.load("data", "us")
    model = api.train(Tracker, history, last="2016-06-01", seeds=2)
    seeds = api.replay(Tracker, history, model=model, benchmark="broad").summary()["seeds"]
    assert Tracker.given == ["Broad"]
    alone = api.replay(Tracker, history, model=model, benchmark="broad", params={"seed": 1, "benchmark": "mine"})
    assert Tracker.given == ["mine"]
    assert figures(seeds[1]) == plain_figures(alone.equity, INDEX) != figures(seeds[0])
    api.replay(Tracker, history, model=model)
    assert Tracker.given == ["own"]


def test_evaluate_gives_the_figures_and_the_same_verdict():
    save_market(I=INDEX, SHORT=INDEX[:100])
    history = api.load("data", "us")
    plain, chosen = (api.evaluate("sma-cross", history, folds=2, benchmark=name) for name in (None, "I"))
    growth = pd.concat([pd.DataFrame(0.0, DAYS[:1], plain.returns.columns), plain.returns]).add(1).cumprod()
    assert figures(plain.summary()) == plain_figures(growth["sma-cross"], growth["buy and hold"])
    assert figures(chosen.summary()) == plain_figures(growth["sma-cross"], INDEX)
    assert chosen.p_value == plain.p_value
    with pytest.raises(InputError, match="SHORT has values only"):
        api.evaluate("sma-cross", history, benchmark="SHORT")
