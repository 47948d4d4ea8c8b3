"""What the user is told where a market allows no shorts or leverage."""

from pathlib import Path

import numpy as np
import pytest

from paperdesk import Agent, InputError, Orders, Terms, Weights, api
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.daemon.helpers import configure, save
from tests.markets import bars_of, panel_of, walks

A, B, C = "600001.SH", "600002.SH", "600003.SH"
REASON = ["sells short, which the cn market does not allow", "cannot borrow", "Use the us market"]


@pytest.mark.parametrize(
    "command",
    [
        "train pairs --out out",
        "replay pairs",
        "replay pairs --model missing --benchmark missing",
        "replay ggr --each",
        "evaluate ggr --benchmark missing",
        "tune pairs",
        "study pairs --out out",
        "check pairs --model missing",
        "check ggr",
    ],
)
def test_the_refusal_comes_before_the_data_and_the_model(cli, command):
    assert cli(command, "--data", "missing", "--market", "cn").refused(*REASON)


def test_the_api_gives_each_markets_reason():
    with pytest.raises(InputError, match="crypto market does not allow: it is a spot market"):
        api.replay("pairs", api.load("missing", "crypto"))


def test_a_desk_refuses_first_too_and_doctor_fetches_nothing_for_it(cli, monkeypatch):
    probed = []
    monkeypatch.setattr("paperdesk.daemon.doctor._check_feed", lambda config, adapter: probed.append(adapter.name))
    account = 'agent = "pairs", feed = "coins", market = "crypto", model = "missing", symbols = ["A/USDT", "B/USDT"]'
    Path("config.toml").write_text(f'feeds.coins = {{ plugin = "ccxt" }}\naccounts.one = {{ {account} }}')
    assert "spot market" in " ".join(cli("doctor").out.split())
    assert not probed
    configure("missing", one='agent = "pairs", market = "cn", model = "missing"')
    assert cli("run --from 2016-06-01 --to 2016-06-03").refused("accounts.one", *REASON)


class Script(Agent):
    def __init__(self, *decisions):
        super().__init__()
        self._decisions = decisions

    def decide(self, market, account):
        return self._decisions[account.age] if account.age < len(self._decisions) else None


@pytest.mark.parametrize(
    ("market", "decisions", "expected"),
    [
        ("cn", [Weights({A: 0.5, B: -0.5})], ["shorts"]),
        ("cn", [Weights({A: 1.5, B: 1.5}), Weights({})], ["leverage"]),
        ("cn", [Weights({A: 2, B: -1})], ["shorts", "leverage"]),
        ("cn", [Orders({A: 4_000})] * 3 + [Orders({B: 4_000})], ["leverage"]),
        ("cn", [Weights({A: 1}), Weights({B: 1})], []),
        # C is suspended while it is held, so the purchases that its sale should pay for are cut.
        ("cn", [Orders({C: 9_000}), None, Weights({A: 1}), Weights({B: 1})], []),
        ("us", [Weights({A: 1, B: -0.9})], []),
        ("us", [Weights({A: 3})], ["leverage"]),
    ],
)
def test_only_real_shorts_and_leverage_count(market, decisions, expected):
    closes = {A: [10] * 6, B: [10] * 6, C: [10, 10, 10, np.nan, np.nan, np.nan]}
    panel = panel_of(closes, market, volume=1e9)
    assert replay(Script(*decisions), panel, Terms(cash=100_000)).forbidden == expected


def test_selling_the_coins_that_were_bought_or_running_out_of_cash_is_neither():
    panel = panel_of({"A/USDT": [10] * 4}, "crypto")
    result = replay(Script(Orders({"A/USDT": 5}), Orders({"A/USDT": -5})), panel)
    assert (result.orders["reason"].iloc[-1], result.forbidden) == ("no shorting", [])
    result = replay(make_agent("ev_hold", {}), panel_of(walks(0, 4, [A, B, C]), "cn"), Terms(cash=6_000))
    assert (result.orders["reason"].iloc[-1], result.forbidden) == ("cash", [])


def test_it_is_the_first_thing_that_each_result_says(cli):
    save(bars_of(walks(0, 150, [A, B]), volume=1e9))
    Path("bold.py").write_text(
        "from paperdesk import Agent, Weights\n"
        "class Bold(Agent):\n"
        "    baselines = ()\n"
        f"    def decide(self, market, account): return Weights({{'{A}': 3, '{B}': -1}})\n"
    )
    warning = "Its shorts and leverage were refused: the cn market allows no short sales and lends no money."
    for command in ("replay", "replay --each", "evaluate"):
        line = f"{command} bold.py:Bold --data data --market cn"
        if command == "replay --each":
            Path("each.py").write_text(
                Path("bold.py")
                .read_text()
                .replace(f"'{A}': 3, '{B}': -1", "market.symbols[0]: 3 - account.age % 2 * 4")
            )
            line = line.replace("bold.py", "each.py")
        assert " ".join(cli(line, "--out", "out").out.split()).startswith(warning)
        page = Path("out/report.html").read_text()
        assert page.index(warning) < page.index("<table")
        summary = cli(line, "--json").json
        assert next(iter(summary.values())).startswith(warning)
        assert summary["forbidden"] == ["shorts", "leverage"]

    configure(bold='agent = "bold.py:Bold", market = "cn"', plain='agent = "hold", market = "cn"')
    assert cli("run --from 2016-06-01 --to 2016-06-07").code == 0
    for command in ("status", "report", "today"):
        screen = " ".join(cli(command).out.split())
        assert screen.count(warning) == 1
        assert command == "today" or screen.index(warning) < screen.index("Account")
    accounts = cli("status --json").json["accounts"]
    assert [accounts[name]["forbidden"] for name in ("bold", "plain")] == [["shorts", "leverage"], []]
