"""Trading with the minute network. Each symbol has an equal part of the account."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from paperdesk import AccountView, Decision, LearningAgent, MarketView, Panel, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.learning.model import Model
from paperdesk.learning.model_validation import Facts, Rate, Scale, read_facts, require_features
from paperdesk.learning.networks import for_inference, load_network
from paperdesk.learning.training import Training
from paperdesk.market.indicator_chunks import CHUNK_HISTORY, require_volume
from paperdesk.market.venues import Market
from paperdesk.replay import Replay
from paperdesk.reporting.finding import Finding

from .features import Windows, input_names
from .indicators import WARM_UP_BARS
from .network import MinuteNetwork
from .params import MinuteParams
from .rules import Action, asks, must_be_flat, require_intraday, targets_of
from .train import train_minute

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SIDES = ("flat", "long", "short")  # by 0, 1 and -1
_WINDOWS_AT_ONCE = 1_024  # more would not fit the processor's cache
_MIN_POINTS = 10
# A row of the plan: the symbol's share of the account, which is zero when it must be flat; its price;
# and the Q-values for each side.
_SHARE, _PRICE, _VALUES = range(3)


class _Facts(Facts):
    cost: Rate
    reward_unit: Scale


class Minute(LearningAgent):
    Params = MinuteParams
    params: MinuteParams
    baselines = ("sma-cross",)

    @classmethod
    def check_training(cls, params: MinuteParams, market: Market, symbols: tuple[str, ...]) -> None:
        require_intraday(market)

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        require_intraday(market, interval)

    @classmethod
    def train(cls, params: MinuteParams, training: Training) -> Model:
        require_intraday(training.panel.market, training.panel.interval)
        return train_minute(params, training)

    @property
    def history(self) -> int:
        return CHUNK_HISTORY

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        require_intraday(market, interval)
        super().prepare(market, interval, symbols)
        params, manifest = self.params, self.model.manifest
        require_features(self.model, input_names(volume="volume" in manifest.features))
        facts = read_facts(self.model, _Facts)
        build = partial(MinuteNetwork, params, len(manifest.features), facts.cost / facts.reward_unit)
        self._network = for_inference(load_network(self.model, build, params.seed))
        self._targets = targets_of(params, market)[0]
        self._sides_after = self._targets.astype(int).tolist()
        self._actions = ["buy", "sell", "hold" if params.hold == "keep" else "flat"]

    def describe(self) -> str:
        return self.model.manifest.facts.get("warning", "")

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        """The LSTM does not see the position, so it reads the whole span first."""
        names, network = self.model.manifest.features, self._network
        if "volume" in names:
            require_volume(panel)
        windows = Windows(panel, names, self.params.window)
        members, sees_cash = panel.bars["member"], self.params.head == "plain"
        shares = members / members.sum(axis=1, keepdims=True).clip(1) * ~must_be_flat(panel, self.params.bell)[:, None]
        plan = np.full((*members.shape, _VALUES + len(_SIDES) * len(Action)), np.nan)
        plan[..., _SHARE], plan[..., _PRICE] = shares, panel.bars["mark"]
        memory = np.full((*members.shape, network.seeds * sees_cash, self.params.cells), np.nan)
        cells = np.argwhere(windows.ready & (shares > 0))
        for start in range(0, len(cells), _WINDOWS_AT_ONCE):
            rows, columns = cells[start : start + _WINDOWS_AT_ONCE].T
            read = network.read(self._each_seed(windows.at(rows, columns)))
            plan[rows, columns, _VALUES:] = np.hstack([self._values(read, side, 1 - side) for side in (0, 1, -1)])
            if sees_cash:
                memory[rows, columns] = read.transpose(0, 1)
        return {"_plan": plan, "_memory": memory}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        aims, equity, requests, notes, because = self.state.setdefault("aims", {}), account.equity, {}, [], {}
        rows = zip(market.symbols, market.feature("_plan").tolist(), account.quantities.tolist(), strict=True)
        for column, (symbol, plan, quantity) in enumerate(rows):
            budget, value = equity * plan[_SHARE], quantity * plan[_PRICE] if quantity else 0.0
            side = (value > 0) - (value < 0)
            values = plan[_VALUES + side % len(_SIDES) * len(Action) :][: len(Action)]
            if not budget > 0:
                action, target, reason = Action.HOLD, 0, ", outside its hours or its universe"
            elif math.isnan(values[0]):
                notes.append(f"{symbol} needs {WARM_UP_BARS + self.params.window} bars of prices and volume first")
                continue
            else:
                if self.params.head == "plain":  # it sees the cash, which the plan could only assume
                    read = torch.from_numpy(market.feature("_memory")[column, :, None])
                    values = self._values(read, side, 1 - value / budget)[0].tolist()
                values = [round(worth, 9) for worth in values]
                action = values.index(max(values))
                target, reason = self._sides_after[side][action], ""
                because[f"Q of {symbol}"] = dict(zip(self._actions, values, strict=True))

            least = (self.params.min_order or math.inf) * plan[_PRICE]
            if asks(action != Action.HOLD, target, aims.get(symbol, 0), value, budget, least):
                requests[symbol], aims[symbol] = Request(RequestKind.WEIGHT, target * plan[_SHARE]), target
            notes.append(f"{'stay' if target == side else 'go'} {_SIDES[target]} in {symbol}{reason}")
        return Decision(requests, "; ".join(notes), because) if requests else Wait("; ".join(notes), because)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        values = replay.features["_plan"][WARM_UP_BARS + self.params.window :, :, _VALUES]
        if np.isfinite(values).sum() < _MIN_POINTS:
            return []
        text = (
            "Each point is one decision, placed by t-SNE so that like outputs of the LSTM lie together, and "
            "coloured by the action. Colours that part show what it has learned to tell apart, not that it pays."
        )
        return [Finding("The LSTM's states", text, chart=partial(self._picture, replay))]

    def _picture(self, replay: Replay) -> "Figure":
        from .tsne import draw_states  # scikit-learn is slow to import

        plan, panel = replay.features["_plan"], replay.panel
        windows = Windows(panel, self.model.manifest.features, self.params.window)
        rows, columns = np.nonzero(np.isfinite(plan[..., _VALUES]) & windows.ready)

        def points(which: np.ndarray) -> tuple[np.ndarray, list[str]]:
            read = self._network.lstm.forward(self._each_seed(windows.at(rows[which], columns[which])))
            labels = [f"{panel.symbols[columns[n]]} {panel.label(rows.item(n))}" for n in which]
            return read.transpose(0, 1).flatten(1).numpy(), labels

        return draw_states(self._actions_of(plan)[rows, columns], self._actions, points)

    def _actions_of(self, plan: np.ndarray) -> np.ndarray:
        """What an account that follows the plan does at each bar, if all its requests fill."""
        best = plan[..., _VALUES:].reshape(*plan.shape[:2], len(_SIDES), -1).argmax(axis=-1)
        actions, sides, symbols = np.zeros(plan.shape[:2], int), np.zeros(plan.shape[1], int), np.arange(plan.shape[1])
        for row, decides in enumerate(np.isfinite(plan[..., _VALUES])):
            actions[row] = best[row, symbols, sides]
            sides = self._targets[sides, actions[row]].astype(int) * decides
        return actions

    def _values(self, read: torch.Tensor, side: int, cash: float) -> np.ndarray:
        """The seeds' mean Q-values, for an account on this side."""
        sides, cashes = (read.new_full((*read.shape[:2], 1), figure) for figure in (side, cash))
        return self._network.values(read, sides, cashes, torch.from_numpy(self._targets[side])).numpy().mean(axis=0)

    def _each_seed(self, inputs: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(inputs).double().expand(self._network.seeds, *inputs.shape)
