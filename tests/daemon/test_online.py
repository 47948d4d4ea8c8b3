"""What an agent learns while trading lasts as long as its model."""

import numpy as np
from paperdesk.storage.books import unpack_state

from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.daemon.helpers import configure, query, save
from tests.markets import bars_of, panel_of, reverting_pair, walks
from tests.plugins.pairs import test_pairs as pairs
from tests.plugins.sarl.test_trading import QUICK


def test_sarl_keeps_what_it_has_learned_when_its_symbols_change(cli):
    def learned():
        return unpack_state(*query("SELECT agent_state, agent_arrays FROM books WHERE NOT is_benchmark")[0])["learned"]

    save(bars_of(walks(0, 200, "ABC")))
    assert cli(f"train sarl --data data --market us --to 2016-06-30 --out model {QUICK} --set signal=none").code == 0
    keys = 'agent = "sarl", market = "us", model = "model", params.online_bars = 16, params.online_steps = 1'
    configure(one=f'{keys}, params.online_rate = 0.01, symbols = "A,B"')
    assert cli("run --from 2016-07-01 --to 2016-08-31").code == 0
    before = learned()
    configure(one=f'{keys}, params.online_rate = 1e-12, symbols = "C,B,A"')
    assert cli("run --from 2016-07-01 --to 2016-09-01").code == cli("verify").code == 0
    after = learned()
    weights = [name for name in before if name.startswith("network")]
    assert weights
    for name in weights:
        np.testing.assert_allclose(after[name], before[name], atol=1e-9)
    np.testing.assert_array_equal(after["memory"][:, 0, [0, 3, 2]], before["memory"][:, 1])


def test_pairs_learns_afresh_after_a_promotion():
    panel = panel_of(reverting_pair(0, 360)[0])
    old, new = (pairs.train(panel[:bars], **pairs.PAPER | pairs.QUICK) for bars in (250, 300))

    def traded(model, state):
        agent = make_agent("pairs", {"learn_daily": True}, model)
        agent.state = state
        replay(agent, panel, first=pairs.day(panel, 300))
        return agent.state

    np.testing.assert_equal(traded(new, traded(old, {}) | {"cooling": 0}), traded(new, {}))
