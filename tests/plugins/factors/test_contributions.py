"""What the network says each formula adds to a score."""

import numpy as np
import pytest
from paperdesk.plugins.factors.network import Network


@pytest.mark.parametrize("shapes", [[(6, 4), (5, 1)], [(6, 4), (5, 3), (4, 1)]])
def test_a_contribution_is_the_fall_in_the_score_without_that_formula(shapes):
    generator = np.random.default_rng(0)
    network = Network([generator.normal(size=shape) for shape in shapes])
    inputs = generator.normal(size=(5, 30)).astype(np.float32)
    inputs[1, ::3] = np.nan
    contributions = network.contributions(inputs)
    assert contributions.any(axis=1).all()
    for formula, found in enumerate(contributions):
        without = inputs.copy()
        without[formula] = np.nan
        np.testing.assert_allclose(found, network.predict(inputs) - network.predict(without), atol=1e-12)
