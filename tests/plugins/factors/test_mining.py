import math
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from paperdesk.plugins.factors import mining, policy, train
from paperdesk.plugins.factors.agent import Factors
from paperdesk.plugins.factors.features import EvalSample
from paperdesk.plugins.factors.mining import Miner, Pool
from paperdesk.plugins.factors.params import FactorsParams
from paperdesk.plugins.factors.policy import FormulaPolicy, PolicySearch
from paperdesk.plugins.factors.ranker import Ranker
from paperdesk.plugins.factors.search import GeneticSearch
from paperdesk.plugins.factors.vocabulary import grammar_for
from sklearn.linear_model import Lasso

from paperdesk import InputError, threads
from paperdesk.factor_sheet.evaluator import FactorEvaluator
from paperdesk.formulas import engine
from paperdesk.formulas.grammar import Grammar
from paperdesk.formulas.parser import parse
from paperdesk.formulas.ranks import CorrelationTarget
from paperdesk.learning.training import Training

from .markets import PLANTED, by_pandas, computed, panel_from, stocks, wide

ENCODERS = ("lstm", "gru", "transformer", "linear")
LINEAR = {"combine": "linear", "library": False, "language": "paper", "stride": 6}
SMALL = {"width": 16, "layers": 1, "rollout": 48}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def bars():
    return stocks(0, 900, 80, strength=0.1, gaps=0.005)


@pytest.fixture(scope="module")
def panel(bars):
    return panel_from(bars)


def mined(panel, seeds=(0,), folder=None, deadline=math.inf, **settings):
    params = FactorsParams(**settings)
    model = Factors.train(params, Training("factors", panel, 60, seeds=seeds, folder=folder, deadline=deadline))
    return model, Ranker(model, params)


def unseen(panel, ranker):
    evaluator = FactorEvaluator(panel, range(620, len(panel)))
    return evaluator, ranker.scores(panel, evaluator.rows)[0]


def test_the_papers_pool_is_a_lasso_on_z_scores(bars, panel):
    params = FactorsParams(preset="paper", pool=4)
    texts = [PLANTED, "Std(volume, 30)", "Corr(close, volume, 10)", "Delta(close, 20)", "Mad(volume, 10)", "high / low"]
    formulas, sample = list(map(parse, texts)), EvalSample(panel, range(60, 400), params, stride=1)
    pool = Pool(params, [], sample.stats([]))
    rewards = pool.offer(formulas, sample.stats(formulas))

    features = wide(bars)
    traded, close = features["close"].notna(), features["close"].ffill()

    def column(values):
        values = values.where(traded).iloc[60:380]
        scores = values.sub(values.mean(axis=1), axis=0).div(values.std(axis=1, ddof=0), axis=0).fillna(0)
        return scores.div(traded.iloc[60:380].sum(axis=1) ** 0.5, axis=0).to_numpy().ravel() * 80**0.5

    columns, label = {f: column(by_pandas(f, features)) for f in formulas}, column(close.shift(-20) / close - 1)

    def fitted(members):
        inputs = np.column_stack([columns[member] for member in members])
        return inputs, Lasso(0.005 / 2, fit_intercept=False, tol=1e-10).fit(inputs, label).coef_

    members = []
    for formula in formulas:
        members.append(formula)
        if len(members) > 4:
            del members[4 - abs(fitted(members)[1])[::-1].argmin()]
    assert set(members) == set(pool.formulas) != set(formulas[:4])
    inputs, weights = fitted(pool.formulas)
    assert_allclose(pool.weights, weights / (inputs @ weights).std(), atol=1e-3)
    assert rewards[-1] == pytest.approx(np.corrcoef(inputs @ weights, label)[0, 1], abs=1e-4)


def test_a_pool_that_was_updated_equals_one_built_afresh(panel):
    params = FactorsParams(pool=8)
    sample = EvalSample(panel, range(60, 500), params, stride=6)
    drafts = Grammar().sample(150, np.random.default_rng(0)).formulas
    formulas, pool = [formula for formula in drafts if formula.lookback <= 100], Pool(params, [], sample.stats([]))
    for part in (formulas[:50], formulas[50:]):
        pool.offer(part, sample.stats(part))
    stats = sample.stats(pool.formulas)
    values = stats.values.reshape(8, -1)
    assert_allclose(stats.variances, np.square(values).sum(axis=1), rtol=1e-5)
    system = values @ values.T + 100 * stats.short_horizon_ics @ stats.short_horizon_ics.T + 0.05 * np.eye(8)
    assert_allclose(np.corrcoef(pool.weights, np.linalg.solve(system, stats.ics))[0, 1], 1, atol=1e-8)
    assert set(pool.formulas) & set(formulas[50:])
    useless = [parse(f"-2 * {pool.formulas[0]}"), parse("close / close")]
    assert np.isnan(pool.offer(useless, sample.stats(useless))).all()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({"search": "trees"}, marks=pytest.mark.slow),
        {"combine": "linear"},
        {"library": False, "steps": 30_000},
    ],
    ids=["default", "trees", "linear", "without the library"],
)
def test_it_recovers_a_planted_formula(panel, settings):
    settings = {"steps": 3_000} | settings
    if "search" in settings:
        pytest.importorskip("xgboost")
    model, ranker = mined(panel[:620], **settings)
    (evaluator, scores), truth = unseen(panel, ranker), computed(panel, PLANTED, lenient=True)[0, 620:]
    assert (
        evaluator.evaluate("", scores).headline["rank_ic"]
        > 0.7 * evaluator.evaluate("", truth).headline["rank_ic"]
        > 0.15
    )
    assert CorrelationTarget(truth).spearman(scores).mean() > 0.65
    assert "holds up" in model.manifest.facts["summary"]


def test_it_finds_nothing_that_holds_up_in_noise():
    noise = panel_from(stocks(1, 900, 80))
    model, ranker = mined(noise[:620], steps=5_000)
    evaluator, scores = unseen(noise, ranker)
    assert model.manifest.metrics["train rank IC, %"][0] > 12  # it did fit the noise
    assert abs(evaluator.evaluate("", scores).headline["rank_ic"]) < 0.06
    assert "no evidence" in model.manifest.facts["summary"]


def test_validation_never_reaches_the_search(bars, panel):
    later = bars["time"] > panel.clock["time"][314].astype("datetime64[s]")
    changed = panel_from(
        pd.concat([bars[~later], stocks(9, 900, 80).loc[lambda b: b["time"] > bars["time"][~later].max()]])
    )
    first, second = (mined(each[:400], steps=3_000, refit=False)[0] for each in (panel, changed))
    assert first.manifest.features == second.manifest.features
    assert all((tensor == second.tensors[name]).all() for name, tensor in first.tensors.items())
    assert first.manifest.metrics["validation ICIR"] != second.manifest.metrics["validation ICIR"]


@pytest.mark.parametrize("search", ["random", "genetic", "trpo", "sac"])
def test_a_run_that_the_budget_cut_resumes_to_the_same_model(panel, tmp_path, search):
    settings = {"search": search, "steps": 2_000, "pool": 6, "population": 20, "seeds": (3, 4), **SMALL}
    settings |= {} if search == "random" else LINEAR  # the default's network is resumed once, since it takes longer
    cut, _ = mined(panel[:300], folder=tmp_path, deadline=0, **settings)
    resumed, whole = mined(panel[:300], folder=tmp_path, **settings)[0], mined(panel[:300], **settings)[0]
    assert "budget ran out" in cut.manifest.facts["summary"] and cut.manifest.steps < whole.manifest.steps
    assert resumed.digest == whole.digest


@pytest.mark.parametrize(
    "settings",
    [{"passes": 0.1}, pytest.param({"combine": "linear", "search": "trpo"}, marks=pytest.mark.slow)],
    ids=["ppo", "trpo"],
)
def test_a_model_does_not_depend_on_the_number_of_threads(panel, monkeypatch, settings):
    monkeypatch.setattr(engine, "_MIN_BLOCK_CELLS", 1_000)
    monkeypatch.setattr(mining, "_PRODUCT_CELLS", 1_000)
    settings = {"steps": 300, "pool": 4, "stride": 6, "library": False, **SMALL, "rollout": 12} | settings
    digests = set()
    for count in (1, 3):
        for module in (threads, engine, train):
            monkeypatch.setattr(module, "thread_count", lambda count=count: count)
        digests.add(mined(panel[:400], seeds=(0, 1), **settings)[0].digest)
    assert len(digests) == 1


@pytest.mark.parametrize(("stored", "penalty"), [(False, -1), (True, 0)])
def test_under_paper_every_invalid_formula_earns_minus_one_but_not_in_an_older_model(panel, stored, penalty):
    settings = {"preset": "paper", "search": "random", "combine": "linear"}
    params = FactorsParams(**FactorsParams.migrated(settings) if stored else settings)
    miner = Miner(EvalSample(panel, range(100, 200), params, stride=5), Grammar(), params, 0)
    invalid = ["close / close", f"-2 * ({PLANTED})", PLANTED, "Ref(Ref(Ref(close, 50), 50), 50)"]
    earned = []
    miner.search = SimpleNamespace(
        propose=lambda _: [parse(PLANTED), *map(parse, invalid), None],
        learn=lambda _, rewards, *__: earned.extend(rewards),
    )
    miner.play_round()
    assert earned == [miner.pool.ic, *[penalty] * 4, -1] and miner.pool.ic > 0


def test_the_policy_goes_to_the_device_that_was_named(panel):
    training = Training("factors", panel[:300], 60, seeds=(0,), device="cuda:99")
    with pytest.raises(InputError, match="--device cuda:99"):
        Factors.train(FactorsParams(**LINEAR), training)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("search", "encoder"), [("ppo", "gru"), ("a2c", "transformer"), ("sac", "linear"), ("a2c", "lstm")]
)
def test_an_update_stays_on_its_device(monkeypatch, search, encoder):
    """Torch's meta device holds no values, so it refuses both a tensor of the CPU and any reading back."""
    monkeypatch.setattr(policy, "choose_device", lambda *_: torch.device("meta"))
    stepped = []
    monkeypatch.setattr("paperdesk.learning.policy_gradient.adam_step", lambda _, grads, *__: stepped.extend(grads))
    params = FactorsParams(search=search, encoder=encoder, epochs=1, **SMALL | {"rollout": 4})
    searcher, generator = PolicySearch(Grammar(), params, 0), np.random.default_rng(0)
    searcher._batch = Grammar().sample(4, generator)
    searcher.learn(searcher._batch.formulas, np.ones(4), np.ones(4), generator)
    assert stepped and all(gradient.is_meta for gradient in stepped)


def test_a_network_is_still_fitted_once_the_budget_has_run_out(panel):
    model, _ = mined(panel[:620], deadline=0, **SMALL)
    assert "budget ran out" in model.manifest.facts["summary"]
    assert model.manifest.metrics["validation rank IC, %"][0] > 12


@pytest.mark.parametrize("library", [True, False])
def test_mining_leaves_time_for_combining_when_it_resumes(panel, tmp_path, monkeypatch, library):
    settings = {"folder": tmp_path, "library": library, "search": "random", "pool": 3, **SMALL}
    mined(panel[:300], deadline=0, **settings)
    rounds, play_round = [], Miner.play_round
    monkeypatch.setattr(Miner, "play_round", lambda miner: rounds.append(play_round(miner)))
    monkeypatch.setattr(train, "time", SimpleNamespace(monotonic=lambda: len(rounds)))  # a round takes a second
    mined(panel[:300], deadline=6, **settings)
    assert len(rounds) == 3


def success_rates(search, rounds, wanted):
    rates = []
    for number in range(rounds):
        generator = np.random.default_rng(number)
        proposals = search.propose(generator)
        rewards = np.array([float(wanted(formula)) for formula in proposals])
        search.learn(proposals, rewards, rewards + 0.01, generator)
        rates.append(rewards.mean())
        if rates[-1] > 0.6:
            break
    return rates


@pytest.mark.parametrize(("search", "encoder"), list(product(("trpo", "ppo", "a2c", "sac"), ENCODERS)))
def test_every_pairing_learns_what_is_rewarded(search, encoder):
    params = FactorsParams(search=search, encoder=encoder, learning_rate=0.01, kl_limit=0.05, epochs=2, **SMALL)
    rates = success_rates(PolicySearch(Grammar(), params, 0), 40, lambda formula: formula.features == {"volume"})
    assert rates[0] < 0.2 and rates[-1] > 0.6


def test_a_search_writes_only_the_chosen_operators():
    grammar = grammar_for(FactorsParams(language="paper", operators="Div,Mean"), ["open", "close"])
    drafts = grammar.sample(200, np.random.default_rng(0))
    assert drafts.legal.any(axis=2).all() and all(drafts.formulas)
    assert {part.head for formula in drafts.formulas for part in formula.parts() if part.operands} == {"Div", "Mean"}


@pytest.mark.parametrize(("names", "problem"), [("Div,Mean,If", "cannot write 'If'"), ("Greater,Mean", "such as Div")])
def test_operators_that_a_search_cannot_write_with_are_refused(names, problem):
    with pytest.raises(ValueError, match=problem):
        FactorsParams(operators=names)


def test_the_genetic_search_breeds_what_is_fit():
    search = GeneticSearch(Grammar(), FactorsParams(population=40, rollout=48), 0)
    rates = success_rates(search, 12, lambda formula: formula.features == {"volume"} and formula.lookback > 0)
    assert rates[0] < 0.2 and rates[-1] > 0.6


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_policy_that_learns_is_the_one_that_wrote(encoder):
    grammar = Grammar()
    network, drafts = (
        FormulaPolicy(grammar, FactorsParams(encoder=encoder, **SMALL)),
        grammar.sample(6, np.random.default_rng(0)),
    )
    torch.nn.init.normal_(network.actor[-1].weight)
    tokens, legal = torch.from_numpy(drafts.tokens), torch.from_numpy(drafts.legal)
    learned = network(torch.cat([tokens[..., None], legal], dim=-1))[0].probs
    for step in (0, 1, 7):
        logits = network.next_logits(tokens[:, :step]) + torch.from_numpy(grammar.prior)
        torch.testing.assert_close(learned[:, step], logits.masked_fill(~legal[:, step], -math.inf).softmax(-1))


def test_a_refit_that_leaves_no_weight_is_refused():
    noise = panel_from(stocks(1, 700, 300))
    with pytest.raises(InputError, match="Lower sparsity"):
        mined(noise, seeds=(1,), steps=1, rollout=24, sparsity=0.1, validation_share=0.8, **LINEAR)


def test_trees_without_inputs_are_refused(panel):
    pytest.importorskip("xgboost")
    with pytest.raises(InputError, match="reach = 2"):
        mined(panel[:300], search="trees", library=False, reach=2, windows=[1])


def test_a_damaged_model_is_refused(panel):
    model, _ = mined(panel[:300], steps=1)
    changes = {"weights": model.tensors["weights"] * np.nan}, {"layer1.0": model.tensors["layer1.0"][1:]}
    for damaged in (replace(model, tensors={}), *(replace(model, tensors=model.tensors | each) for each in changes)):
        with pytest.raises(InputError, match="do not fit"):
            Ranker(damaged, FactorsParams())
