"""The LSTM's states in two dimensions, coloured by the action taken."""

from collections.abc import Callable
from html import escape

import numpy as np
import plotly.graph_objects as go
from sklearn.manifold import TSNE

_MAX_POINTS = 1_500
_COLOURS = ("#199473", "#cf1124", "#9aa5b1")


def draw_states(
    actions: np.ndarray, names: list[str], describe: Callable[[np.ndarray], tuple[np.ndarray, list[str]]]
) -> go.Figure:
    """`describe` gives the states and labels of some decisions. Each action gets as many points, so rare ones show."""
    generator = np.random.default_rng(0)
    groups = [generator.permutation(np.flatnonzero(actions == action)) for action in range(len(names))]
    shown = np.concatenate([group[: _MAX_POINTS // sum(map(bool, map(len, groups)))] for group in groups])
    (states, labels), perplexity = describe(shown), min(30, (len(shown) - 1) / 3)
    points = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(states)

    figure = go.Figure()
    for action in reversed(range(len(names))):
        own = actions[shown] == action
        figure.add_scatter(
            x=points[own, 0],
            y=points[own, 1],
            text=[escape(label) for label in np.array(labels)[own]],
            name=f"{names[action]} ({len(groups[action]) / len(actions):.1%} of decisions)",
            mode="markers",
            hoverinfo="text",
            marker={"color": _COLOURS[action], "size": 5, "opacity": 0.7},
        )
    hidden = {"showticklabels": False, "zeroline": False}
    return figure.update_layout(height=560, xaxis=hidden, yaxis=hidden, legend={"orientation": "h", "y": 1.06})
