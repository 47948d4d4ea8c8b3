"""Trading with the minute network. Each symbol has an equal part of the account."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from paperdesk import AccountView, Decision, LearningAgent, MarketView, Panel, Wait
from paperdesk.broker.codes import Request
from paperdesk.learning.model import Model
from paperdesk.learning.policy import require_features, trained_network
from paperdesk.learning.scaling import rescale
from paperdesk.learning.training import Training
from paperdesk.market.stretches import STRETCH_HISTORY, require_volume
from paperdesk.market.venues import Market
from paperdesk.replay import Replay
from paperdesk.research.finding import Finding

from .indicators import USUAL_BARS
from .network import MinuteNetwork
from .params import MinuteParams
from .rules import Action, asks, require_intraday, targets_of
from .session import past_the_bell
from .train import train_minute
from .windows import Windows, input_names

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SIDES = ("flat", "long", "short")  # by 0, 1 and -1
_WINDOWS_AT_ONCE = 1_024  # more would not fit the processor's cache
_FEWEST_POINTS = 10
_RUNG, _PRICE, _VALUES = 0, 1, 2  # where they are in a row of the plan


class Minute(LearningAgent):
    Params = MinuteParams
    params: MinuteParams

    @classmethod
    def check_training(cls, params: MinuteParams, market: Market, symbols: tuple[str, ...]) -> None:
        require_intraday(market)

    @classmethod
    def train(cls, params: MinuteParams, training: Training) -> Model:
        require_intraday(training.panel.market, training.panel.interval)
        return train_minute(params, training)

    @property
    def history(self) -> int:
        return STRETCH_HISTORY

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        require_intraday(market, interval)
        super().prepare(market, interval, symbols)
        params, manifest = self.params, self.model.manifest
        require_features(self.model, input_names(params, volume="volume" in manifest.features))
        self._unit = manifest.facts["reward_unit"]
        build = partial(MinuteNetwork, params, len(manifest.features), manifest.facts["cost"] / self._unit)
        self._network = trained_network(build, self.model, params.seed)
        self._symbols, self._targets = set(symbols), targets_of(params, market)
        self._sides_after = self._targets.astype(int).tolist()
        self._actions = ["buy", "sell", "hold" if params.hold == "keep" else "flat"]

    def describe(self) -> str:
        return self.model.manifest.facts["warning"]

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        """The LSTM does not see the position, so it reads the whole span first."""
        names, network = self.model.manifest.features, self._network
        if "volume" in names:
            require_volume(panel)
        windows = Windows(panel, names, self.params)
        if "scale" in self.model.tensors:
            rescale(windows.table, self.model.tensors["scale"])

        rung, shape = past_the_bell(panel, self.params.bell).astype(int), panel.bars.shape
        memory = np.full((*shape, network.seeds, self.params.cells), np.nan)
        plan = np.full((*shape, _VALUES + len(_SIDES) * len(Action)), np.nan)
        plan[..., _RUNG], plan[..., _PRICE] = rung[:, None], panel.bars["mark"]
        cells = np.argwhere(windows.ready)
        for start in range(0, len(cells), _WINDOWS_AT_ONCE):
            rows, columns = cells[start : start + _WINDOWS_AT_ONCE].T
            read = network.lstm.forward(self._each_seed(windows.at(rows, columns)))
            memory[rows, columns] = read.transpose(0, 1)
            values = [self._values(read, side, 1 - side, rung[rows]) for side in (0, 1, -1)]
            plan[rows, columns, _VALUES:] = np.concatenate(values, axis=1)
        return {"_plan": plan, "_memory": memory}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        aims, equity = self.state.setdefault("aims", {}), account.equity
        budget, requests, notes, because = equity / len(self._symbols), {}, [], {}
        rows = zip(market.symbols, market.feature("_plan").tolist(), account.quantities.tolist(), strict=True)
        for column, (symbol, plan, quantity) in enumerate(rows):
            side, rung, value = (quantity > 0) - (quantity < 0), int(plan[_RUNG]), quantity * plan[_PRICE]
            values = plan[_VALUES + side % len(_SIDES) * len(Action) :][: len(Action)]
            if symbol not in self._symbols or rung or not budget > 0:
                action, target, reason = Action.HOLD, 0, " outside its hours" if rung else ""
            elif values[0] != values[0]:
                notes.append(f"{symbol} needs {USUAL_BARS + self.params.window} bars first")
                continue
            else:
                if self.params.head == "plain":  # it sees the cash, which the plan could only assume
                    read = torch.from_numpy(market.feature("_memory")[column, :, None])
                    values = self._values(read, side, 1 - value / budget, np.zeros(1, int))[0].tolist()
                values = [round(worth, 9) for worth in values]
                action = values.index(max(values))
                target, reason = self._sides_after[0][side][action], ""
                because[f"Q of {symbol}"] = dict(zip(self._actions, values, strict=True))

            least = self.params.min_order * plan[_PRICE]
            if asks(action != Action.HOLD, target, aims.get(symbol, 0), value if quantity else 0.0, budget, least):
                requests[symbol], aims[symbol] = (Request.WEIGHT, target / len(self._symbols)), target
            notes.append(f"{'stay' if target == side else 'go'} {_SIDES[target]} in {symbol}{reason}")
        return Decision(requests, "; ".join(notes), because) if requests else Wait("; ".join(notes), because)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        if np.isfinite(replay.features["_plan"][..., _VALUES]).sum() < _FEWEST_POINTS:
            return []
        text = (
            "Each point is one decision, placed by t-SNE so that like outputs of the LSTM lie together, and "
            "coloured by the action. Colours that part show what it has learned to tell apart, not that it pays."
        )
        return [Finding("The LSTM's states", text, chart=partial(self._picture, replay))]

    def _picture(self, replay: Replay) -> "Figure":
        from .picture import draw_states  # scikit-learn is slow to import

        plan, journal, panel = replay.features["_plan"], replay.journal, replay.panel
        changes = np.zeros(plan.shape[:2])
        np.add.at(changes, (journal["row"], journal["column"]), journal["quantity"])
        rows, columns = np.nonzero(np.isfinite(plan[..., _VALUES]))
        sides = np.sign(changes.cumsum(axis=0).round(6)).astype(int)[rows, columns]
        values = plan[rows, columns, _VALUES:].reshape(len(rows), len(_SIDES), -1)[np.arange(len(rows)), sides]
        actions = np.where(plan[rows, columns, _RUNG], Action.HOLD, values.argmax(axis=1))
        labels = np.datetime_as_string(panel.clock["time"][rows].astype("datetime64[s]"), "m", "UTC")
        states = replay.features["_memory"][rows, columns].reshape(len(rows), -1)
        return draw_states(states, actions, self._actions, np.array(panel.symbols)[columns] + " " + labels)

    def _values(self, read: torch.Tensor, side: int, cash: float, rung: np.ndarray) -> np.ndarray:
        """The seeds' mean Q-values, for an account on this side."""
        position = (read.new_full((*read.shape[:2], 1), figure) for figure in (side, cash))
        return self._network.values(read, *position, self._each_seed(self._targets[rung, side])).numpy().mean(axis=0)

    def _each_seed(self, inputs: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(inputs).double().expand(self._network.seeds, *inputs.shape)
