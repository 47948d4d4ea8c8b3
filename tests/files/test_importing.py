"""`data import`: all or nothing, nothing twice, nothing lost."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from paperdesk import load_panel
from paperdesk.files import imported_layout
from tests.markets import bars_of

IMPORT = "data import --market us --out data --json"


def write(name, closes, start="2016-01-04", **columns):
    Path(name).parent.mkdir(exist_ok=True)
    bars_of({"": closes}, start, **columns).drop(columns="symbol").to_csv(name, index=False)


def closes():
    return {symbol: own.tolist() for symbol, own in pd.read_parquet("data/bars.parquet").groupby("symbol")["close"]}


def on_disk():
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("data").glob("[!.]*")}


def test_importing_twice_changes_nothing_and_more_files_lose_nothing(cli, monkeypatch):
    monkeypatch.setattr(imported_layout, "_GROUP_ROWS", 2)
    write("first/A.csv", [10, 11, 12], volume=5)
    write("first/B.csv", [20, 21])
    Path("first/actions.csv").write_text("symbol,date,dividend\nA,2016-01-05,0.5\n")
    Path("first/news.csv").write_text("symbol,time,headline\nA,2016-01-04 09:00 EST,Up\n")
    outcome = cli(IMPORT, "first")
    assert (outcome.json["added"], "Importing: 2 of" in outcome.err) == (5, True)
    before = on_disk()
    assert (cli(IMPORT, "first").json["added"], on_disk()) == (0, before)

    write("later/A.csv", [12, 6.5], "2016-01-06", amount=7)
    write("later/C.csv", [30])
    Path("later/actions.csv").write_text("symbol,date,split\nA,2016-01-07,2\n")
    assert cli(IMPORT, "later").json["added"] == 2
    assert closes() == {"A": [10, 11, 12, 6.5], "B": [20, 21], "C": [30]}
    panel = load_panel("data", "us", ["A"], news=True)
    assert [panel.bars[name][:3, 0].tolist() for name in ("volume", "dividend")] == [[5, 5, 5], [0, 0.5, 0]]
    assert (panel.bars["split"][3, 0], panel.news.rows[0][0].headline) == (2, "Up")
    assert panel.news.rows[0][0].published == pd.Timestamp("2016-01-04 14:00Z").timestamp()


def test_a_bar_that_differs_is_replaced_only_on_request_and_then_kept_beside(cli):
    write("A.csv", [10, 11])
    cli(IMPORT, "A.csv")
    write("A.csv", [10, 11.5, 12])
    assert (cli(IMPORT, "A.csv").json["differing"], closes()) == (1, {"A": [10, 11, 12]})
    assert (cli(IMPORT, "A.csv", "--replace").json["replaced"], closes()) == (1, {"A": [10, 11.5, 12]})
    assert pd.read_parquet("data/replaced.parquet")["close"].tolist() == [11]


def test_a_rescaled_adj_close_and_a_finished_last_bar_make_no_false_step(cli):
    write("A.csv", [10, 10, 9.5], adj_close=[10, 10, 9.5])
    cli(IMPORT, "A.csv")
    write("A.csv", [10, 10, 5], "2016-01-05", adj_close=[5, 5, 5])
    cli(IMPORT, "A.csv")
    assert load_panel("data", "us").bars["split"][:, 0].tolist() == [1, 1, 1, 2]


def test_a_refusal_leaves_the_dataset_as_it_was(cli):
    write("A.csv", [40, 41, 42])
    Path("bad.csv").write_text("nothing,here\n")
    assert cli(IMPORT, "A.csv", "bad.csv").refused("bad.csv has no column")
    assert not Path("data").exists()
    cli(IMPORT, "A.csv")
    before = on_disk()
    write("scaled/A.csv", [10, 10.25, 10.5, 11])
    write("apart/A.csv", [10], "2016-02-01")
    write("H.csv", [1, 2], times=pd.date_range("2016-01-04 14:30Z", periods=2, freq="h"))
    assert cli(IMPORT, "scaled").refused("3 of 3 shared closes differ", "--replace")
    assert cli(IMPORT, "apart", "--prices", "adjusted").refused("raw and adjusted")
    assert cli(IMPORT, "H.csv").refused("holds 1d bars, not 1h")
    assert cli(IMPORT.replace("us", "cn"), "A.csv").refused("holds us bars")
    assert cli(IMPORT, "A.csv", "--zone", "Asia/Shangai").refused("Did you mean 'Asia/Shanghai'")
    assert cli("data import A.csv --market us --out scaled").refused("did not write")
    with FileLock("data/.import.lock"):
        assert cli(IMPORT, "A.csv").refused("Another `data import`")
    assert on_disk() == before


def test_a_full_disk_leaves_the_dataset_as_it_was(cli, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    write("A.csv", [10])
    write("B.csv", [20])
    cli(IMPORT, "A.csv")
    monkeypatch.setattr(imported_layout.os, "fsync", fail)
    assert cli(IMPORT, "B.csv").refused("No space")
    assert (closes(), list(Path("data").glob("*.partial"))) == ({"A": [10]}, [])


def test_a_table_of_the_users_own_is_not_rewritten(cli):
    write("new/A.csv", [10, 9])
    cli(IMPORT, "new")
    for folder, day in (("data", 4), ("new", 5)):
        Path(folder, "actions.csv").write_text(f"symbol,date,dividend,note\nA,2016-01-0{day},1,mine\n")
    assert cli(IMPORT, "new").refused("actions.csv is your own")


@pytest.mark.parametrize("command", ["data show data --market us", f"{IMPORT} A.csv"])
def test_a_newer_format_is_refused(cli, command):
    write("A.csv", [10])
    cli(IMPORT, "A.csv")
    newer = pq.read_table("data/bars.parquet").replace_schema_metadata({"paperdesk": json.dumps({"format": 2})})
    pq.write_table(newer, "data/bars.parquet")
    assert cli(command).refused("format 2", "Upgrade")
