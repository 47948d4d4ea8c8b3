"""The minute agent, which trades with the model that `train.py` makes and by the rules in `env.py`."""

import math
from collections.abc import Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import torch

from paperdesk import AccountView, Decision, Finding, InputError, LearningAgent, MarketView, Order, Panel, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.learning.model import Model, read_facts, require_features
from paperdesk.learning.networks import for_inference, load_network
from paperdesk.learning.training import Training
from paperdesk.market.indicator_chunks import CHUNK_HISTORY, require_volume
from paperdesk.market.times import DAY, MINUTE, interval_name
from paperdesk.market.venues import VENUES, Market
from paperdesk.replay import Replay
from paperdesk.sharing import panel_key, shared_by_seed

from .costs import TradingCost
from .env import must_be_flat, needs_order, target_sides
from .features import WARM_UP_BARS, Windows, input_names
from .network import Action, MinuteNetwork
from .params import MinuteParams
from .train import train_minute

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SIDES = ("flat", "long", "short")  # indexed by 0, 1 and -1
_WINDOWS_AT_ONCE = 1_024  # more would not fit the processor's cache
_MIN_POINTS, _MAX_POINTS = 10, 1_500  # of the t-SNE chart
_COLOURS = ("#199473", "#cf1124", "#9aa5b1")  # for each action
# The columns of the precomputed plan: the symbol's share of the account, which is zero when it must be flat,
# its price, and from there on the Q-values for each side that it might hold.
_SHARE, _PRICE, _Q_VALUES = range(3)


class _Facts(TradingCost):
    validation_t: float | None = None


class Minute(LearningAgent):
    """An intraday Double DQN with an LSTM, which is long, short or flat in each symbol with an equal part of equity."""

    Params = MinuteParams
    params: MinuteParams
    baselines = ("sma-cross",)

    @classmethod
    def check_training(cls, params: MinuteParams, market: Market, symbols: tuple[str, ...]) -> None:
        cls.check_interval(market, MINUTE)  # the bars are not known yet, so this checks only the market

    @classmethod
    def check_interval(cls, market: Market, interval: int) -> None:
        venues = [name for name, venue in VENUES.items() if venue.allows_same_day_sales]
        if market not in venues:
            fix = f"Use {' or '.join(venues)}, or istg."
            raise InputError(f"minute sells what it bought that day, which {market} forbids (T+1). {fix}")
        if interval >= DAY:
            bars = interval_name(interval)
            raise InputError(f"minute needs intraday bars, and these are {bars}. Give 1m bars, or istg.")

    @classmethod
    def train(cls, params: MinuteParams, training: Training) -> Model:
        cls.check_interval(training.panel.market, training.panel.interval)
        return train_minute(params, training)

    @property
    def history(self) -> int:
        return CHUNK_HISTORY

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        self.check_interval(market, interval)
        super().prepare(market, interval, symbols)
        params, manifest = self.params, self.model.manifest
        require_features(self.model, input_names("volume" in manifest.features, params.drifts))
        self._facts = facts = read_facts(self.model, _Facts)
        build = partial(MinuteNetwork, params, len(manifest.features), facts.usual)
        self._network = for_inference(load_network(self.model, build, params.seed))
        self._targets = target_sides(params, market)[0]
        self._sides_after = self._targets.astype(int).tolist()  # a list is faster to index at every bar
        self._has_edge = params.accepts(facts.validation_t)
        self._actions = ["buy", "sell", "hold" if params.hold == "keep" else "flat"]

    def describe(self) -> str:
        return self.model.manifest.facts.get("warning", "")

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        """Return every bar's Q-values for each side held, computed in batches since the LSTM sees no position."""
        key = self.sharing_key, panel_key(panel)
        return shared_by_seed(key, self.params.seed, lambda: self._features_by_seed(panel))

    def _features_by_seed(self, panel: Panel) -> dict[int | None, dict[str, np.ndarray]]:
        seeds = self.model.manifest.seeds[self.model.select_seeds(self.params.seed)]
        names = self.model.manifest.features
        if "volume" in names:
            require_volume(panel)
        windows = Windows(panel, names, self.params.window, self.params.indicator_scale)
        extra_costs = self._facts.extra(panel)
        members = panel.bars["member"]
        shares = members / members.sum(axis=1, keepdims=True).clip(1) * ~must_be_flat(panel, self.params.bell)[:, None]
        # The first plan is the agent's own. An ensemble's seeds each have one too.
        alone = seeds if len(seeds) > 1 else []
        plans = np.full((1 + len(alone), *members.shape, _Q_VALUES + len(_SIDES) * len(Action)), np.nan)
        plans[..., _SHARE], plans[..., _PRICE] = shares, panel.bars["mark"]
        sees_cash = self.params.head == "plain"
        encodings = np.full((*members.shape, self._network.seeds if sees_cash else 0, self.params.cells), np.nan)
        tradable = np.argwhere(windows.ready & (shares > 0) & self._has_edge)
        for start in range(0, len(tradable), _WINDOWS_AT_ONCE):
            rows, columns = tradable[start : start + _WINDOWS_AT_ONCE].T
            batch = self._network.encode(self._for_each_seed(windows.at(rows, columns)))
            by_side = [self._q_values(batch, side, 1 - side, extra_costs[rows, columns]) for side in (0, 1, -1)]
            q_values = np.concatenate(by_side, axis=-1)
            plans[0, rows, columns, _Q_VALUES:] = q_values.mean(axis=0)
            plans[1:, rows, columns, _Q_VALUES:] = q_values[: len(alone)]
            if sees_cash:
                encodings[rows, columns] = batch.transpose(0, 1)
        by_seed = {
            seed: {"_plan": plans[1 + n], "_encodings": encodings[:, :, n : n + 1]} for n, seed in enumerate(alone)
        }
        return by_seed | {self.params.seed: {"_plan": plans[0], "_encodings": encodings}}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        last_targets = self.state.setdefault("aims", {})
        requests, orders, notes, because = {}, {}, [], {}
        rows = zip(market.symbols, market.feature("_plan").tolist(), account.quantities.tolist(), strict=True)
        for column, (symbol, plan, quantity) in enumerate(rows):
            budget = account.equity * plan[_SHARE]
            value = quantity * plan[_PRICE] if quantity else 0.0
            side = (value > 0) - (value < 0)
            q_values = plan[_Q_VALUES + side % len(_SIDES) * len(Action) :][: len(Action)]
            if not self._has_edge:
                action, target, reason = Action.HOLD, 0, ", as the model showed no edge in validation"
            elif not budget > 0:
                action, target, reason = Action.HOLD, 0, ", outside its hours or its universe"
            elif math.isnan(q_values[0]):
                notes.append(f"{symbol} needs {WARM_UP_BARS + self.params.window} bars of prices and volume first")
                continue
            else:
                if self.params.head == "plain":  # this head sees the cash, which the plan could only assume
                    encoding = torch.from_numpy(market.feature("_encodings")[column, :, None])
                    q_values = self._q_values(encoding, side, 1 - value / budget, np.zeros(1)).mean(axis=0)[0].tolist()
                q_values = [round(q, 9) for q in q_values]
                action = q_values.index(max(q_values))
                target, reason = self._sides_after[side][action], ""
                because[f"Q of {symbol}"] = dict(zip(self._actions, q_values, strict=True))

            min_value = (self.params.min_order or math.inf) * plan[_PRICE]
            if self.params.entry == "limit" and target not in (0, side):
                requests[symbol] = Request(RequestKind.WEIGHT, 0)
                orders[symbol] = Order(target * budget / plan[_PRICE], limit=plan[_PRICE], valid="bar")
                last_targets[symbol] = target
            elif needs_order(action != Action.HOLD, target, last_targets.get(symbol, 0), value, budget, min_value):
                requests[symbol] = Request(RequestKind.WEIGHT, target * plan[_SHARE])
                last_targets[symbol] = target
            notes.append(f"{'stay' if target == side else 'go'} {_SIDES[target]} in {symbol}{reason}")
        note = "; ".join(notes)
        return Decision(requests, note, because, orders=orders) if requests else Wait(note, because)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        values = replay.features["_plan"][WARM_UP_BARS + self.params.window :, :, _Q_VALUES]
        if np.isfinite(values).sum() < _MIN_POINTS:
            return []
        text = (
            "Each point is one decision, placed by t-SNE so that like outputs of the LSTM lie together, and "
            "coloured by the action. Colours that part show what it has learned to tell apart, not that it pays."
        )
        return [Finding("The LSTM's states", text, chart=partial(self._tsne_chart, replay))]

    def _tsne_chart(self, replay: Replay) -> "Figure":
        """Plot the LSTM's outputs by t-SNE, with the same cap on each action's points so that rare ones show."""
        from plotly.graph_objects import Figure
        from sklearn.manifold import TSNE  # slow to import

        plan, panel = replay.features["_plan"], replay.panel
        windows = Windows(panel, self.model.manifest.features, self.params.window, self.params.indicator_scale)
        rows, columns = np.nonzero(np.isfinite(plan[..., _Q_VALUES]) & windows.ready)
        actions = self._planned_actions(plan)[rows, columns]
        generator = np.random.default_rng(0)
        groups = [generator.permutation(np.flatnonzero(actions == action)) for action in Action]
        shown = np.concatenate([group[: _MAX_POINTS // len(np.unique(actions))] for group in groups])
        outputs = self._network.lstm.forward(self._for_each_seed(windows.at(rows[shown], columns[shown])))
        tsne = TSNE(perplexity=min(30, (len(shown) - 1) / 3), init="random", max_iter=500, random_state=0)
        points = tsne.fit_transform(outputs.transpose(0, 1).flatten(1).numpy())

        figure = Figure()
        for action in reversed(Action):
            chose = actions[shown] == action
            figure.add_scatter(
                x=points[chose, 0],
                y=points[chose, 1],
                text=[escape(f"{panel.symbols[columns[n]]} {panel.label(rows.item(n))}") for n in shown[chose]],
                name=f"{self._actions[action]} ({len(groups[action]) / len(actions):.1%} of decisions)",
                mode="markers",
                hoverinfo="text",
                marker={"color": _COLOURS[action], "size": 5, "opacity": 0.7},
            )
        hidden = {"showticklabels": False, "zeroline": False}
        return figure.update_layout(height=560, xaxis=hidden, yaxis=hidden, legend={"orientation": "h", "y": 1.06})

    def _planned_actions(self, plan: np.ndarray) -> np.ndarray:
        best = plan[..., _Q_VALUES:].reshape(*plan.shape[:2], len(_SIDES), -1).argmax(axis=-1)
        actions = np.zeros(plan.shape[:2], int)
        sides = np.zeros(plan.shape[1], int)
        for row, decides in enumerate(np.isfinite(plan[..., _Q_VALUES])):
            actions[row] = best[row, np.arange(len(sides)), sides]
            sides = self._targets[sides, actions[row]].astype(int) * decides
        return actions

    def _q_values(self, encodings: torch.Tensor, side: int, cash: float, extra_costs: np.ndarray) -> np.ndarray:
        """Return each seed's Q-values when long (`side` 1), short (-1) or flat, with a `cash` share of equity."""
        sides, cashes = (encodings.new_full((*encodings.shape[:2], 1), value) for value in (side, cash))
        targets, costs = torch.from_numpy(self._targets[side]), torch.from_numpy(extra_costs[:, None])
        return self._network.q_values(encodings, sides, cashes, targets, costs).numpy()

    def _for_each_seed(self, inputs: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(inputs).double().expand(self._network.seeds, *inputs.shape)
