"""A live desk on a CSV file that another program writes. New York closes at 21:00 UTC in January."""

from itertools import chain
from pathlib import Path

import pytest

from tests.daemon.helpers import configure, query, run_live

HEADER = "symbol,date,open,high,low,close,volume\n"


def row(symbol, day, close):
    return f"{symbol},2016-01-{day:02},{close},{close},{close},{close},{1_000_000 + day}\n"


def write(text):
    return lambda: Path("data/bars.csv").write_text(text)


def append(text):
    return lambda: write(Path("data/bars.csv").read_text() + text)()


def history(a=100, b=120, days=(4, 5, 6)):
    return HEADER + "".join(row("AAA", day, a) + row("BBB", day, b) for day in days)


def closes(day):
    return dict(query("SELECT symbol, close FROM bar WHERE bar = unixepoch(?)", f"2016-01-{day:02}"))


@pytest.fixture(autouse=True)
def desk(cli):
    Path("data").mkdir()
    write(history())()
    configure(one='agent = "hold", market = "us", costs = "none", cash = 12_000')
    run_live("2016-01-04 15:00", "2016-01-06 21:00")


@pytest.mark.parametrize("hour", ["21", "23"])
def test_a_symbol_that_is_written_seconds_later_is_waited_for(hour):
    run_live(
        "2016-01-07 20:00", append(row("AAA", 7, 101)), f"2016-01-07 {hour}:00:02",
        append(row("BBB", 7, 121)), f"2016-01-07 {hour}:00:09",
    )  # fmt: skip
    assert closes(7) == {"AAA": 101, "BBB": 121}


def test_the_wait_for_a_symbol_ends_with_the_patience():
    seen = []
    run_live(
        "2016-01-07 20:00", append(row("AAA", 7, 101)), "2016-01-07 21:00:02", "2016-01-07 21:59:59",
        lambda: seen.append(closes(7)), "2016-01-07 22:00",
    )  # fmt: skip
    assert (seen, closes(7)) == ([{}], {"AAA": 101, "BBB": None})


@pytest.mark.parametrize("restarts", [False, True])
def test_half_a_line_is_not_read(cli, restarts):
    half = append(row("AAA", 7, 101) + "BBB,2016-01-07,122.1,123,121,122")
    before = [] if restarts else ["2016-01-07 20:00", half]
    if restarts:
        half()
    run_live(*before, "2016-01-07 21:00:02", append(".47,1000\n"), "2016-01-07 21:00:09")
    assert closes(7) == {"AAA": 101, "BBB": 122.47}
    assert not [line for line in cli("log --json").json if line["level"] == "error"]


def test_a_line_that_stays_open_is_named_once_the_bar_is_overdue():
    run_live("2016-01-07 20:00", append("AAA,2016-01-07,101,101,101,10"), "2016-01-07 21:01", "2016-01-08 02:00")
    assert "stops in the middle of a line" in query("SELECT waiting_for FROM account")[0][0]


@pytest.mark.parametrize(("price", "shares"), [(60, 100), (17.14, 350), (1200, 5)])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_download_that_is_adjusted_for_a_split_keeps_the_holding_whole(cli, price, shares, is_listed):
    def replace():
        write(history(b=price, days=(4, 5, 6, 7, 8)))()
        if is_listed:
            Path("data/actions.csv").write_text(f"symbol,date,split\nBBB,2016-01-07,{shares / 50}\n")

    run_live("2016-01-07 20:00", replace, "2016-01-07 21:00", "2016-01-08 21:00")
    account = cli("status --json").json["accounts"]["one"]
    assert account["positions"] == {"AAA": 60, "BBB": shares}
    assert account["equity"] == pytest.approx(12_000, abs=1.01)
    assert sum("of BBB" in line["message"] for line in cli("log --json").json) == 1
    assert cli("verify").code == 0


def test_one_corrected_close_is_told_of_and_is_no_split(cli):
    write(history(days=(4, 5)) + row("AAA", 6, 100) + row("BBB", 6, 60) + history(days=(7,)).removeprefix(HEADER))()
    run_live("2016-01-07 21:00")
    assert cli("status --json").json["accounts"]["one"]["positions"] == {"AAA": 60, "BBB": 50}
    assert sum("changed bars of BBB" in line["message"] for line in cli("log --json").json) == 1


def status(cli):
    return cli("status --json").json["accounts"]["one"]


def told(cli, words):
    return sum(words in line["message"] for line in cli("log --json").json)


def actions(*rows):
    return lambda: Path("data/actions.csv").write_text("symbol,date,split,dividend\n" + "\n".join(rows) + "\n")


def days(*numbers, b=None):
    """Returns the rows of AAA at 100, and of BBB if it has a price."""
    return "".join(row("AAA", day, 100) + (row("BBB", day, b) if b else "") for day in numbers)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("wrong", "right", "price", "shares"),
    [("20,0", "2,0", 60, 100), ("0.01,0", "0.1,0", 1200, 5), ("1,200", "1,20", 100, 50)],
)
def test_a_refused_action_suspends_its_symbol_alone_and_is_booked_once_corrected(
    cli, wrong, right, price, shares, restarts
):
    seen = []
    script = [
        ["2016-01-07 20:00", append(days(7, 8, b=price)), actions(f"BBB,2016-01-07,{wrong}"), "2016-01-07 21:00"],
        ["2016-01-08 21:00", lambda: seen.append(status(cli))],
        ["2016-01-11 20:00", append(days(11, 12, b=price)), actions(f"BBB,2016-01-07,{right}"), "2016-01-11 21:00"],
        ["2016-01-12 21:00"],
    ]
    for part in script if restarts else [list(chain(*script))]:
        run_live(*part)
    assert (closes(8), list(seen[0]["waiting_symbols"])) == ({"AAA": 100, "BBB": None}, ["BBB"])
    assert query("SELECT DISTINCT equity, member FROM step JOIN bar USING (bar)") == [(12_000, 1)]
    assert (status(cli)["positions"], status(cli)["waiting_symbols"]) == ({"AAA": 60, "BBB": shares}, {})
    assert (told(cli, "BBB will not trade"), told(cli, "BBB can trade again"), cli("verify").code) == (1, 1, 0)


def test_a_refused_row_of_securities_suspends_its_symbol_alone(cli):
    append(days(7, b=120))()
    Path("data/securities.csv").write_text("symbol,borrow_fee\nBBB,500\n")
    run_live("2016-01-07 21:00")
    assert (closes(7), cli("verify").code) == ({"AAA": 100, "BBB": None}, 0)
    shown = cli("status").out
    assert "one: BBB is waiting. securities, BBB: borrow_fee is 500" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_a_later_refusal_changes_no_earlier_decision_of_a_rehearsal(cli, monkeypatch):
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "other")
    append(days(7, 8, b=60))()
    actions("BBB,2016-01-07,20,0")()
    assert cli("run --from 2016-01-04 --to 2016-01-08").code == 0
    assert (status(cli)["positions"], status(cli)["equity"]) == ({"AAA": 60, "BBB": 50}, 12_000)


@pytest.mark.parametrize("symbols", ["", ', symbols = "AAA,BBB"'])
@pytest.mark.parametrize("returns", ["as traded", "adjusted"])
def test_a_symbol_whose_rows_have_gone_waits_alone_and_misses_no_split(cli, symbols, returns):
    configure(one=f'agent = "hold", market = "us", costs = "none", cash = 12_000{symbols}')
    run_live("2016-01-07 20:00", write(HEADER + days(4, 5, 6, 7)), "2016-01-07 21:00", "2016-01-07 22:00")
    append(days(8))()
    run_live("2016-01-08 21:00")
    assert (closes(8), told(cli, "BBB will not trade for now. Its bars have gone")) == ({"AAA": 100, "BBB": None}, 1)
    write(history(b=60 if returns == "adjusted" else 120) + days(7, 8, 11, b=60))()
    if returns == "as traded":
        actions("BBB,2016-01-07,2,0")()
    run_live("2016-01-11 21:00")
    assert (status(cli)["positions"], status(cli)["equity"]) == ({"AAA": 60, "BBB": 100}, 12_000)
    assert (told(cli, "BBB can trade again"), cli("verify").code) == (1, 0)


def test_a_symbol_whose_rows_are_being_replaced_is_waited_for():
    run_live(
        "2016-01-07 20:00", write(HEADER + days(4, 5, 6, 7)), "2016-01-07 21:00:02",
        write(history(days=(4, 5, 6, 7))), "2016-01-07 21:00:09",
    )  # fmt: skip
    assert closes(7) == {"AAA": 100, "BBB": 120}


def test_a_symbol_that_the_files_never_had_is_told_of_once_and_brings_its_history(cli):
    account = 'agent = "hold", market = "us", symbols = "AAA,CCC", benchmark = "CCC"'
    configure(one='agent = "hold", market = "us", costs = "none", cash = 12_000', two=account, three=account)
    late = append("".join(row("CCC", day, 10) for day in (6, 7, 8, 11)) + days(11, b=120))
    seen = []
    run_live(
        "2016-01-07 20:00", append(days(7, 8, b=120)), "2016-01-07 21:00", "2016-01-08 21:00",
        lambda: seen.append(cli("status --json").json["accounts"]["two"]), late, "2016-01-11 21:00",
    )  # fmt: skip
    assert (list(seen[0]["positions"]), seen[0]["benchmark_return"]) == (["AAA"], None)
    assert (told(cli, "CCC will not trade"), told(cli, "CCC can trade again"), cli("verify").code) == (1, 1, 0)
    # A restart would have given the agent these bars for its warm-up.
    assert query("SELECT count(*) FROM bar WHERE symbol = 'CCC' AND bar = unixepoch('2016-01-08')") == [(3,)]


def test_a_silent_symbol_is_paid_out_when_its_delisting_is_given_late(cli):
    configure(one='agent = "hold", market = "us", costs = "none", cash = 12_000, symbols = "AAA,BBB"')
    append(days(7, 8, 11))()
    run_live("2016-01-07 12:00", "2016-01-08 23:00")
    assert status(cli)["waiting_symbols"] == {"BBB": "It has had no bar since 2016-01-06."}
    Path("data/securities.csv").write_text("symbol,delisted,merged_into\nBBB,2016-01-07,cash\n")
    run_live("2016-01-11 23:00")
    assert (status(cli)["positions"], status(cli)["cash"], status(cli)["waiting_symbols"]) == ({"AAA": 60}, 6_000, {})


def test_a_split_that_is_listed_after_its_bar_was_used_is_told_of_once(cli):
    run_live(
        "2016-01-07 20:00", append(days(7, b=60)), "2016-01-07 21:00", actions("BBB,2016-01-07,2,0"),
        append(days(8, b=60)), "2016-01-08 21:00", append(days(11, b=60)), "2016-01-11 21:00",
    )  # fmt: skip
    assert told(cli, "of BBB was listed after its bar had been used") == 1


def test_a_dividend_on_the_next_bar_does_not_hide_an_adjustment_for_a_split(cli):
    write(history(b=60) + days(7, b=59))()
    actions("BBB,2016-01-07,1,1")()
    run_live("2016-01-07 21:00")
    assert (status(cli)["positions"]["BBB"], status(cli)["equity"]) == (100, 12_000)


def test_an_agent_does_not_sell_a_named_symbol_because_its_rows_were_gone(cli):
    configure(two='agent = "crp", market = "us", costs = "none", cash = 12_000, symbols = "AAA,BBB"')
    run_live(
        "2016-01-06 15:00", append(days(7, b=120)), "2016-01-07 21:00", write(HEADER + days(4, 5, 6, 7, 8, 11)),
        "2016-01-08 23:00", "2016-01-11 23:00", write(history(days=(4, 5, 6, 7, 8, 11, 12))), "2016-01-12 21:00",
    )  # fmt: skip
    assert cli("status --json").json["accounts"]["two"]["positions"] == {"AAA": 60, "BBB": 50}
    assert cli("verify").code == 0
