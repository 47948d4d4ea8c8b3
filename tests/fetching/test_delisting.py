"""Which symbols lose the haircut when a source drops them without a word."""

import numpy as np
import pytest

from paperdesk.fetching.symbol_update import looks_like_a_failure
from paperdesk.market.venues import VENUES

STORIES = {
    "bought at a premium": ([40] * 200 + [51.8, 51.9] * 20, False),
    "bought after a bad year": ([90] * 100 + [20] * 120 + [27.8, 27.9] * 10, False),
    "a penny stock that is bought": ([2] * 220 + [2.95, 2.96] * 10, False),
    "renamed after a small fall": ([50] * 235 + [47, 46, 45], False),
    "a bank that is closed after a sharp fall": ([115] * 235 + [103, 91, 70], True),
    "halted after a fall of a quarter": ([25] * 230 + [22, 21, 20, 19, 18.9], True),
    "flat after a collapse": ([80] * 100 + [20] * 140, True),
    "a penny stock that no longer moves": ([0.4] * 240, True),
    "a penny stock that jumps on its last day": ([0.4] * 239 + [0.9], True),
}


@pytest.mark.parametrize("story", STORIES)
def test_only_prices_that_rule_out_a_failure_waive_the_haircut(story):
    closes, is_failure = STORIES[story]
    assert looks_like_a_failure(np.array(closes), np.array(closes[-63:]), VENUES["us"].currency) == is_failure
