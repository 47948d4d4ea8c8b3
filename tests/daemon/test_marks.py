"""What is in-sample or stale is said to be."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from tests.daemon.helpers import configure, configure_echo, save, write_model
from tests.markets import bars_of, walks
from tests.plugins.factors.markets import stocks

MACRO = """
from paperdesk import Agent

class Macro(Agent):
    series = ("RATE", "GDP")

    def decide(self, market, account):
        return None
"""


def test_dates_before_a_models_training_are_in_sample(cli):
    configure_echo()
    write_model("model", 1.0)  # on 2021
    save(bars_of(walks(0, 30)))
    assert cli("replay echo.py:Echo --model model --data data --market us --out out --json").json["in_sample"]
    assert "In-sample" in Path("out/report.html").read_text()


def test_a_file_of_scores_says_whether_they_are_in_sample(cli):
    save(stocks(0, 300, 30, strength=0.1))
    data = "--data data --market cn"
    quick = "--seeds 1 --set steps=200 --set pool=2 --set library=false"
    assert cli(f"train factors {data} --to 2015-12-31 --out model {quick}").code == 0
    for first, mark in ("2015-12-01", b"true"), ("2016-01-04", b"false"):
        assert cli(f"factor {data} --from {first} --model model --out f.parquet").code == 0
        schema = pq.read_schema("f.parquet")
        assert (schema.names, schema.metadata[b"in_sample"]) == (["date", "symbol", "score"], mark)


def test_status_names_a_series_that_has_ended(cli):
    Path("macro.py").write_text(MACRO)
    days = pd.date_range("2016-01-01", periods=60)
    released = (pd.DataFrame({"series": name, "date": days[:n]}) for name, n in [("RATE", 10), ("GDP", 60)])
    save(bars_of(walks(0, 30)), series=pd.concat(released).assign(value=1.0, known_at=lambda rows: rows["date"]))
    configure(one='agent = "macro.py:Macro", market = "us"')
    for last, stale in ("01-15", []), ("02-10", ["RATE"]):
        assert cli(f"run --from 2016-01-05 --to 2016-{last} --json").json["accounts"]["one"]["stale_series"] == stale
    assert "The series RATE is stale" in cli("status").out
