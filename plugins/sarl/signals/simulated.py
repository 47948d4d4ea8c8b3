"""The source's experiment: true labels, thinned and spoiled. They read the future, so the daemon refuses them."""

import numpy as np

from paperdesk import Panel

from ..inputs import next_moves
from .contract import Signal


class SimulatedLabels(Signal):
    def read(self, panel: Panel) -> np.ndarray:
        truth = np.sign(next_moves(panel, self.params.labels))
        kept, right = np.random.default_rng(abs(panel.clock["time"][0])).random((2, *truth.shape))
        labels = np.where(right < self.params.accuracy, truth, -truth)
        return np.where((kept < self.params.density) & (truth != 0), labels, np.nan)[..., None]
