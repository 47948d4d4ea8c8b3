"""The tests that may be repeated every day. benchmarks/live_verdicts.py measures their errors on many more records."""

import numpy as np
import pandas as pd
import pytest

from paperdesk.metrics.sequential import EProcess
from paperdesk.metrics.tracking import Tracking
from tests.no_skill import NO_SKILL, World
from tests.watched import days_of, ever_shows_skill, off_track_days, with_edge


def noise(seed, days=1_008):
    return np.random.default_rng(seed).normal(0, 0.01, days)


def test_a_p_value_depends_on_neither_later_gains_nor_their_scale():
    gains = noise(0) + 0.0015
    whole = EProcess(gains, 252).p_values()
    assert whole[-1] < 0.01
    assert EProcess(gains[:400], 252).p_values().tolist() == whole[:400].tolist()
    assert EProcess(gains / 1_000, 252).p_values() == pytest.approx(whole)


def test_the_evidence_is_the_likelihood_ratio_of_normal_gains():
    gains = noise(1, 5_040) + 0.01 / 252**0.5
    ratio = gains.sum() / (0.01 * 252**0.5) - 20 / 2  # of a Sharpe ratio of 1 against 0, over twenty years
    assert np.log(EProcess(gains, 252).odds_of_usual_edge) == pytest.approx(ratio, abs=1.5)


def test_luck_is_seldom_called_skill_at_any_look_and_an_edge_mostly_is():
    assert sum(ever_shows_skill(make(World(seed, 1_008))) for make in NO_SKILL.values() for seed in range(5)) <= 3
    assert sum(ever_shows_skill(with_edge(World(seed, 1_008))) for seed in range(20)) >= 16


def test_stale_prices_are_no_evidence():
    def is_found(seed):
        return EProcess(np.convolve(noise(seed), np.ones(5))[:1_008], 252).p_values(59).min() < 0.05

    assert sum(map(is_found, range(60))) <= 3


def test_a_finding_lasts_until_all_its_evidence_is_gone():
    p_values = EProcess(np.append(noise(2, 300) + 0.003, noise(3, 600) - 0.003), 252).p_values()
    assert np.count_nonzero(np.diff(p_values < 0.05)) == 2
    assert p_values[-1] == 1


def test_the_projection_is_when_such_an_edge_is_usually_found():
    years = EProcess(noise(0, 6), 252).years_to_reach(0.05, sharpe=2)
    found = [(EProcess(noise(seed, 2_000) + 0.02 / 252**0.5, 252).p_values() < 0.05).argmax() for seed in range(40)]
    assert np.median(found) == pytest.approx(years * 252, rel=0.25)


def test_a_sound_account_seldom_goes_off_track_and_one_whose_edge_died_does():
    assert sum(off_track_days(seed, with_edge, with_edge).any() for seed in range(20)) <= 3

    def strong(dies_after):
        return lambda world: with_edge(world, 5, dies_after)

    for seed in range(5):
        is_off = off_track_days(seed, strong(np.inf), strong(1), years=2)
        assert is_off[-1]
        assert np.count_nonzero(np.diff(is_off[252:])) <= 1


@pytest.mark.parametrize(
    ("change", "failing"),
    [
        ({}, []),
        ({"turnover": 6}, ["turnover"]),
        ({"turnover": 0, "costs": 0}, ["turnover"]),
        ({"costs": 6}, ["costs"]),
        ({"turnover": 1.5, "costs": 1.5}, []),
        ({"return": -8}, ["drawdown"]),
    ],
)
def test_each_figure_is_checked_by_itself(change, failing):
    promised = days_of(with_edge(World(0, 1_008)))
    actual = promised[:300] * pd.Series(change, dtype=float).reindex(promised.columns, fill_value=1)
    assert [name for name, check in Tracking(promised, actual, 252).checks.items() if not check.on_track] == failing


def test_the_expected_range_holds_most_sound_records_even_with_a_short_promise():
    def is_inside(seed):
        edge = pd.DataFrame({"edge": noise(seed, 600) + 0.001})
        end = Tracking(edge[:100], edge[100:], 252).expected_range().iloc[-1]
        return end["low"] < end["actual"] < end["high"]

    assert 0.9 < np.mean([is_inside(seed) for seed in range(200)]) < 0.99
