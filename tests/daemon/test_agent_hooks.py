"""What a learning agent is given of industries and optional fields, and the migration of its stored parameters."""

from pathlib import Path

import pandas as pd
import pytest

from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from tests.daemon.helpers import configure, query, save, write_model
from tests.markets import bars_of, walks

WITNESS = """
from paperdesk import LearningAgent, Weights

def seen(panel):
    return " ".join([*(str(security.industry) for security in panel.securities), *panel.fields])

class Witness(LearningAgent):
    history, optional_fields = 2, ("pe", "pb")

    class Params(LearningAgent.Params):
        count: int = 2

        @classmethod
        def migrated(cls, stored):
            stored.setdefault("count", 1)
            return stored

    @classmethod
    def train(cls, params, training):
        facts = {"summary": seen(training.panel)}
        return training.model(params, range(0), {}, features=[], steps=1, metrics={}, facts=facts)

    def decide(self, market, account):
        note = f"trained on {self.model.manifest.facts['summary']}, sees {seen(market.panel)}"
        return Weights.equal(market.symbols[: self.params.count], note=note)
"""


@pytest.fixture(autouse=True)
def agent_file(cli):
    Path("witness.py").write_text(WITNESS)


def save_market(*industries):
    securities = pd.DataFrame({"symbol": ["A", "B", "C"], "industry": industries})
    save(bars_of(walks(0, 60, "ABC"), "2015-11-16").assign(pe=7.0), securities=securities)


@pytest.mark.parametrize("keys", ["", ', series = "history"'])
@pytest.mark.slow
def test_the_daemon_trains_and_trades_with_industries_and_optional_fields(cli, keys):
    save_market("oil", "gas", None)
    configure(one=f'agent = "witness.py:Witness", market = "us", train_days = 20{keys}')
    assert cli("run --from 2016-01-05 --to 2016-01-06").code == 0
    assert query("SELECT DISTINCT note FROM step") == [("trained on oil gas None pe, sees oil gas None pe",)]


def test_verify_sees_the_industries_of_each_step_after_the_table_has_changed(cli):
    save_market("oil", "gas", None)
    configure(one='agent = "witness.py:Witness", market = "us", train_days = 20')
    assert cli("run --from 2016-01-05 --to 2016-01-05").code == 0
    save_market("coal", "gas", "gas")
    assert cli("run --from 2016-01-05 --to 2016-01-06").code == 0
    seen = [note.partition("sees ")[2] for (note,) in query("SELECT note FROM step ORDER BY bar")]
    assert seen == ["oil gas None pe", "coal gas gas pe"]
    save_market(None, None, None)
    assert cli("verify").code == 0


def test_a_migration_gives_an_earlier_model_the_old_value_and_keeps_its_digest():
    digest = write_model("old", 1.0, agent="Witness")
    write_model("new", 1.0, agent="Witness", params={"count": 2})
    old, new = (make_agent("witness.py:Witness", {}, Model.load(Path(name))) for name in ("old", "new"))
    assert (old.params.count, new.params.count) == (1, 2)
    assert old.model.digest == digest
