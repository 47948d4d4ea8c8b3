import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from paperdesk.storage.database import engine_for
from paperdesk.storage.format8.blocks import STORED_BAR
from paperdesk.storage.tables import REVISION, Position
from sqlmodel import SQLModel

from paperdesk.broker.dtypes import POSITION_STATE
from paperdesk.market.bars import BAR
from tests.daemon.helpers import configure, query, run_live, save, whole_record
from tests.markets import bars_of, walks

RUN = "run --from 2016-01-04 --to 2016-02-29"
HOLD = 'agent = "hold", market = "us"'


@pytest.fixture(autouse=True)
def data(cli):
    save(bars_of(walks(0, 60), volume=1e6))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (f"{HOLD}, cahs = 5", ["accounts.one", "'cahs'", "Did you mean 'cash'"]),
        ('agent = "hlod", market = "us"', ["accounts.one", "Did you mean 'hold'"]),
        ('agent = "hold"', ["accounts.one.market is missing"]),
        ('agent = "hold", market = "uk"', ["market = 'uk'", "'us'"]),
        (f'{HOLD}, symbols = ["AA"]', ["'AA'", "Did you mean 'A'"]),
        (f'{HOLD}, interval = "1h"', ["1d, not 1h"]),
        (f'{HOLD}, interval = "daily"', ["'daily'", "1d"]),
        (f'{HOLD}, benchmark = "SPY"', ["'SPY'"]),
        (f"{HOLD}, params.symbl = 1", ["Did you mean 'symbol'"]),
        (f"{HOLD}, rates.taker = 0.1", ["no rate 'taker'"]),
        (f'{HOLD}, model = "nowhere"', ["nowhere"]),
        ('agent = "pairs", market = "us", params.preset = "papr"', ["Did you mean 'paper'"]),
        (f'{HOLD}, params.symbol = "Z"', ["'Z'"]),
        (f"{HOLD}, cash = 0.001", ["smallest unit"]),
        ('agent = "pairs", market = "cn"', ["sells short"]),
        ('agent = "pairs", market = "us", symbols = "A"', ["two symbols"]),
        ("agent = hold", ["not valid TOML", "line 2"]),
    ],
)
def test_a_mistake_is_refused_before_any_state_exists(cli, keys, words):
    configure(one=keys)
    assert cli(RUN).refused("config.toml", *words)
    assert not Path("state").exists()


def test_a_missing_config_or_dataset_or_an_empty_span_is_refused(cli):
    assert cli(RUN).refused("config.toml", "--config")
    configure("elsewhere", one=HOLD)
    assert cli(RUN).refused("feeds.history", "elsewhere")
    configure(one=HOLD)
    assert cli("run --from 2020-01-01 --to 2020-02-01").refused("no bars from 2020-01-01")
    assert cli("run --from 2016-01-04").refused("both --from and --to")
    assert cli("status --json").json["accounts"] == {}
    assert not Path("state").exists()


@pytest.mark.parametrize(
    "keys", [f"{HOLD}, cash = 5000", 'agent = "random", market = "us"', HOLD.replace("us", "crypto")]
)
def test_an_edit_that_would_falsify_history_is_refused(cli, keys):
    configure(one=HOLD)
    assert cli(RUN).code == 0
    before = whole_record(), query("SELECT * FROM account")
    configure(new=HOLD, one=keys)
    assert cli(RUN).refused("accounts.one", "falsify", "new name")
    assert (whole_record(), query("SELECT * FROM account")) == before


def test_an_account_that_has_not_stepped_may_change_in_any_way(cli):
    configure(one=HOLD)
    run_live("2016-01-04 15:00")
    configure(one=f"{HOLD}, cash = 5000")
    run_live("2016-01-04 16:00")
    assert [account["cash"] for account in cli("status --json").json["accounts"].values()] == [5_000]


def test_a_dropped_symbol_is_still_priced_so_that_it_can_be_sold(cli):
    momentum = 'agent = "momentum", market = "us", params = { window = 1, every = 1 }'
    configure(one=momentum)
    assert list(cli("run --from 2016-01-04 --to 2016-01-29 --json").json["accounts"]["one"]["positions"]) == ["A", "B"]
    configure(one=f'{momentum}, symbols = ["B"]')
    assert list(cli(RUN, "--json").json["accounts"]["one"]["positions"]) == ["B"]


def test_live_desks_and_rehearsals_keep_to_their_own_folders(cli, monkeypatch):
    configure(one=HOLD)
    run_live("2016-01-04 15:00")
    assert cli(RUN).refused("holds a live desk", "state_dir")
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "trial")
    assert cli(RUN).code == 0
    assert cli("run").refused("holds a rehearsal from 2016-01-04")
    assert cli("run --from 2016-01-05 --to 2016-02-29").refused("--from 2016-01-04")


def test_paths_are_relative_to_the_config_and_variables_override_it(cli, monkeypatch, tmp_path):
    configure(one=HOLD)
    monkeypatch.chdir(tmp_path / "data")
    monkeypatch.setenv("PAPERDESK_ACCOUNTS__ONE__CASH", "500")
    assert (
        cli("run --config ../config.toml --from 2016-01-04 --to 2016-01-04 --json").json["accounts"]["one"]["cash"]
        == 500
    )
    assert (tmp_path / "state").is_dir()


def test_a_damaged_or_newer_ledger_is_refused_and_left_alone(cli):
    configure(one=HOLD)
    assert cli(RUN).code == 0
    with engine_for(Path("state/desk.sqlite"), writes=True).begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    assert cli("status").refused("Upgrade paperdesk")
    Path("state/desk.sqlite").write_text("junk" * 500)
    assert cli("status").refused("damaged")
    assert cli(RUN).refused("damaged")
    assert Path("state/desk.sqlite").read_text() == "junk" * 500


def test_the_migrations_give_the_tables_and_the_tables_hold_the_brokers_records(cli):
    configure(one=HOLD)
    assert cli(RUN).code == 0
    with engine_for(Path("state/desk.sqlite"), writes=False).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []
    assert query("SELECT * FROM alembic_version") + query("PRAGMA journal_mode") == [(REVISION,), ("wal",)]
    assert STORED_BAR == BAR
    assert list(Position.model_fields)[3:-1] == list(POSITION_STATE)


def test_the_views_fit_80_columns_and_explain_a_cut_and_a_lack_of_trade(cli):
    Path("orders.csv").write_text("time,symbol,quantity\n2016-01-05,A,300000\n2016-02-29,B,-5\n")
    name = "[red]a-very-long-account-name"
    configure(**{f'"{name}"': 'agent = "scripted", market = "us", cash = 1e9, params.file = "orders.csv"'})
    assert cli(RUN).code == 0
    views = {view: cli(view).out for view in ("status", "positions", "orders", "fills", "log", f"why {name}")}
    assert max(len(line) for view in views.values() for line in view.splitlines()) <= 80
    assert all(word in views["status"] for word in ("[red]a", "Bench", "Drawdn", "Data", "Model", "fill 1 at open"))
    assert ["sell", "5", "B"] in [line.split()[1:4] for line in views["orders"].splitlines()]
    assert "250,000" in views["positions"]
    trade = cli(f"why {name} --at 2016-01-05").out
    assert all(word in trade for word in ("buy 300,000", "+300,000", "+250,000", "cut: volume"))
    assert "the script has nothing for this bar" in cli(f"why {name} --at 2016/1/20").out
    assert cli(f"why {name} --at 2015-01-01").refused("no decision by")
    assert cli("why a-very-long-acount-name").refused(f"Did you mean '{name}'")


@pytest.mark.slow
def test_the_example_config_works_as_it_is(cli):
    Path("config.toml").write_text((Path(__file__).parents[2] / "config.example.toml").read_text())
    accounts = cli("run --from 2024-03-04 --to 2024-03-04 --json").json["accounts"]
    assert [account["state"] for account in accounts.values()] == ["trading", "trading"]
    assert accounts["coins"]["fills"] > 0


def test_status_loads_none_of_the_heavy_libraries(cli):
    configure(one=HOLD)
    assert cli(RUN).code == 0
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "paperdesk.cli", "status"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "sqlmodel" in loaded
    assert not loaded & {"numpy", "pandas", "numba", "torch", "alembic"}
