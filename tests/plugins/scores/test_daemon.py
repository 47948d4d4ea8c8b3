"""The scores agent in the daemon: its books, and a file that grows, breaks and is rewritten."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.daemon.helpers import assert_same_books, configure, query, run_live, save
from tests.markets import bars_of, walks
from tests.plugins.scores.markets import DAYS, random_scores, save_market

ACCOUNT = 'agent = "scores", market = "us"'
FORMULA = "IndNeutralize(Rank(SMA(returns,3,1)))+(mood>0?Rank(cap):Corr(close,INDEX500,5))"
REPLAY = "scores --data data --market us --from 2016-02-01 --to 2016-02-19"
HEADER = "date,symbol,score\n"


@pytest.fixture(autouse=True)
def market(cli):
    save_market()


def append(text):
    def write():
        with Path("scores.csv").open("a") as file:
            file.write(text)

    return write


def scores_of(day, seed=0):
    return random_scores([day], seed).to_csv(header=False, index=False)


def steps():
    """Each step's bar, the time at which it was taken, and the date of the scores that it saw."""
    rows = query("SELECT date(bar, 'unixepoch'), datetime(decided_at, 'unixepoch'), detail FROM step ORDER BY bar")
    return [(bar[5:], at[5:16], json.loads(detail)["because"]["scores of"][5:]) for bar, at, detail in rows]


@pytest.mark.parametrize(
    ("key", "value", "feeds"),
    [
        ("formula", FORMULA, ""),
        pytest.param("formula", FORMULA, ', series = "history"', marks=pytest.mark.slow),
        ("file", "scores.csv", ""),
    ],
    ids=["formula", "formula through a store", "file"],
)
def test_a_rehearsal_with_a_restart_equals_a_replay_and_verifies(cli, key, value, feeds):
    scores = random_scores(DAYS[::2]).sample(frac=0.9, random_state=0)
    scores.loc[scores["date"] <= "2016-02-08"].to_csv("scores.csv", index=False)
    configure(one=f'{ACCOUNT}, params = {{ {key} = "{value}", neutral = "industry,size", half_life = 2 }}{feeds}')
    assert cli("run --from 2016-02-01 --to 2016-02-08").code == 0
    scores.loc[scores["date"] > "2016-02-08"].to_csv("scores.csv", index=False, header=False, mode="a")
    assert cli("run --from 2016-02-01 --to 2016-02-19").code == 0
    assert_same_books(cli, "one", f"{REPLAY} --set {key}={value} --set neutral=industry,size --set half_life=2")
    report = cli("verify --json").json["accounts"]["one"]
    assert (report["ok"], report["decisions"], report["scores"]) == (True, 14, None)


def test_a_live_step_waits_for_the_evenings_scores_until_the_next_open(cli):
    Path("scores.csv").write_text(HEADER + scores_of("2016-01-28") + scores_of("2016-01-29"))
    configure(one=f'{ACCOUNT}, params.file = "scores.csv"')
    first, second = scores_of("2016-02-01").split("2016-02-01,S12")
    run_live("2016-02-01 15:00", "2016-02-01 21:00", "2016-02-01 22:00")
    assert "the scores of 2016-02-01 in scores.csv" in query("SELECT waiting_for FROM account")[0][0]
    run_live(
        "2016-02-01 22:30", append(first), "2016-02-01 23:00:00", append("2016-02-01,S12" + second),
        "2016-02-01 23:00:05", "2016-02-01 23:01", "2016-02-02 21:00", "2016-02-03 14:29", "2016-02-03 14:30",
    )  # fmt: skip
    assert steps() == [("02-01", "02-01 23:01", "02-01"), ("02-02", "02-03 14:30", "02-01")]
    status = cli("status --json").json["accounts"]["one"]["agent_status"]
    assert status["text"].startswith("The scores of 2016-02-01 cover 23 symbols.")
    assert_same_books(
        cli, "one", "scores --data data --market us --from 2016-02-01 --to 2016-02-02 --set file=scores.csv"
    )


@pytest.mark.slow
def test_a_weekly_file_is_not_waited_for_between_its_dates():
    Path("scores.csv").write_text(HEADER + scores_of("2016-01-22") + scores_of("2016-01-29"))
    configure(one=f'{ACCOUNT}, params.file = "scores.csv"')
    run_live("2016-02-01 15:00", "2016-02-01 21:00", "2016-02-01 21:01")
    assert steps() == [("02-01", "02-01 21:01", "01-29")]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [("2016-02-01,S00,0.", "middle of a line"), pytest.param("x,S00,1\n", "not a date", marks=pytest.mark.slow)],
)
def test_a_broken_file_holds_the_account_up_only_until_it_is_mended(cli, broken, cause):
    earlier = HEADER + scores_of("2016-01-29")
    Path("scores.csv").write_text(earlier)
    configure(one=f'{ACCOUNT}, params.file = "scores.csv"')

    def mend():
        assert cause in query("SELECT waiting_for FROM account")[0][0]
        Path("scores.csv").write_text(earlier + scores_of("2016-02-01"))

    run_live("2016-02-01 15:00", append(broken), "2016-02-01 21:00", "2016-02-02 15:00", mend, "2016-02-02 15:01")
    assert steps() == [("02-01", "02-02 15:01", "02-01")]
    assert cli("verify").code == 0


def test_a_rewritten_past_is_reported_and_changes_no_step(cli):
    scores = random_scores(DAYS)
    scores.to_csv("scores.csv")
    configure(one=f'{ACCOUNT}, params.file = "scores.csv"')
    assert cli("run --from 2016-02-01 --to 2016-02-04").code == 0
    scores.loc[scores["date"].between("2016-02-02", "2016-02-03"), "score"] *= -1
    scores.to_csv("scores.csv")
    assert cli("run --from 2016-02-01 --to 2016-02-05").code == 0
    warning = "scores.csv now has other scores than were recorded for 2 bars, the first on 2016-02-02"
    assert sum(warning in entry["message"] for entry in cli("log --json").json) == 1
    assert warning in cli("verify --json").json["accounts"]["one"]["scores"]
    Path("scores.csv").unlink()
    assert "could not be compared" in cli("verify --json").json["accounts"]["one"]["scores"]


@pytest.mark.slow
def test_status_says_why_it_is_idle_and_why_gives_the_score(cli):
    scores = random_scores(["2016-02-01"])
    scores.to_csv("scores.csv")
    configure(
        old=f'{ACCOUNT}, params = {{ file = "scores.csv", valid_days = 1 }}',
        early=f'{ACCOUNT}, params.formula = "Mean(close, 200)"',
    )
    assert cli("run --from 2016-02-01 --to 2016-02-03").code == 0
    texts = {name: account["agent_status"]["text"] for name, account in cli("status --json").json["accounts"].items()}
    assert texts["old"].startswith("Idle: the newest scores, of 2016-02-01, are over valid_days = 1 old.")
    assert texts["early"] == "Idle: the formula gives no symbol a value: it needs 200 bars of history without gaps."
    because = cli("why old --at 2016-02-01 --json").json["because"]
    assert because["trades"].keys() == because["score"].keys() != set()
    assert pd.Series(because["score"]).equals(scores.set_index("symbol")["score"][list(because["score"])])


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ('formula = "Mean(mod, 5)"', "Did you mean 'mood'"),
        ('file = "missing.csv"', "does not exist"),
        ('file = "scores.csv"', "no scores for the bars"),
    ],
)
def test_a_mistake_is_refused_before_the_desk_starts(cli, params, cause):
    Path("scores.csv").write_text(HEADER + scores_of("2015-10-01"))
    configure(one=f"{ACCOUNT}, params.{params}")
    assert cli("run --from 2016-02-01 --to 2016-02-03").refused("accounts.one", cause)


@pytest.mark.slow
def test_on_intraday_bars_a_formula_and_the_file_of_its_values_equal_their_replay(cli):
    times = pd.date_range("2024-01-01", periods=400, freq="30min", tz="UTC")
    save(bars_of(walks(0, 400, [f"C{number}/USDT" for number in range(6)]), times=times, volume=1e6))
    for table in ("actions", "securities", "series"):
        Path(f"data/{table}.parquet").unlink()
    data, formula = "--data data --market crypto", "Rank(-Sum(returns,3))"
    assert cli(f"factor {formula} {data} --out scores.parquet").code == 0
    account = 'agent = "scores", market = "crypto", interval = "30m"'
    configure(formula=f'{account}, params.formula = "{formula}"', file=f'{account}, params.file = "scores.parquet"')
    assert cli("run --from 2024-01-08 --to 2024-01-08").code == 0
    for name in ("formula", "file"):
        assert_same_books(cli, name, f"scores {data} --from 2024-01-08 --to 2024-01-08 --set formula={formula}")
    assert cli("verify").code == 0
