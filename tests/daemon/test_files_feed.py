"""A live desk on a CSV file that another program writes. New York closes at 21:00 UTC in January."""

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
