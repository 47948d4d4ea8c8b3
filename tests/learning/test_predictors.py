"""Other libraries' models, stored as arrays, against those libraries' own predictions."""

from datetime import date

import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from sklearn import decomposition, ensemble, impute, linear_model, neighbors, neural_network, preprocessing, svm, tree
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from paperdesk import InputError, LearningAgent
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training
from tests.markets import panel_of, walks

pytestmark = pytest.mark.filterwarnings("ignore")

GENERATOR = np.random.default_rng(0)
X, UNSEEN = GENERATOR.normal(2, 3, (2, 300, 4)).round(1)  # rounded, so that values fall on thresholds
Y = X[:, 0] * X[:, 1] / 10 + X[:, 2] + GENERATOR.normal(size=300)
TARGETS = {"number": Y, "size": np.abs(Y), "two": Y > 2, "three": np.digitize(Y, [0, 4]) - 1}
LIGHT, SMALL = {"n_estimators": 5, "verbose": -1, "n_jobs": 1}, {"n_estimators": 5}


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < [0.2, 0, 0.2, 0], np.nan, x)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Stores what was learned through `training.model`, and returns the model as loaded from its folder."""
    training, folder = Training("mine", panel_of(walks(0, 5)), 0), tmp_path_factory.mktemp("model")

    def store(learned):
        training.model(LearningAgent.Params(), range(0), learned).save(folder)
        return Model.load(folder)

    return store


@pytest.mark.parametrize(
    ("model", "target", "gaps"),
    [
        (linear_model.Ridge(), "number", False),
        (linear_model.PoissonRegressor(), "size", False),
        (linear_model.LogisticRegression(), "two", False),
        (make_pipeline(preprocessing.RobustScaler(), linear_model.LogisticRegression()), "three", False),
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), svm.LinearSVR()), "number", True),
        (make_pipeline(decomposition.PCA(2, whiten=True), linear_model.Lasso(0.1)), "number", False),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), lightgbm.LGBMRegressor(**LIGHT)), "number", False),
        (GridSearchCV(linear_model.Ridge(), {"alpha": [1, 9]}, cv=2), "number", False),
        (tree.DecisionTreeClassifier(max_depth=4), "three", True),
        (ensemble.RandomForestRegressor(3), "number", True),
        (ensemble.ExtraTreesClassifier(3), "two", False),
        (ensemble.GradientBoostingRegressor(**SMALL), "number", False),
        (ensemble.GradientBoostingClassifier(**SMALL), "three", False),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), "number", True),
        (ensemble.HistGradientBoostingClassifier(max_iter=5), "two", True),
        (neural_network.MLPRegressor(hidden_layer_sizes=(5, 3), max_iter=5), "number", False),
        (neural_network.MLPClassifier((5,), "tanh", max_iter=5), "three", False),
        (lightgbm.LGBMRegressor(**LIGHT), "number", True),
        (lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.5, subsample_freq=1, **LIGHT), "number", False),
        (lightgbm.LGBMClassifier(**LIGHT), "two", True),
        (lightgbm.LGBMClassifier(**LIGHT), "three", False),
        (xgboost.XGBRegressor(**SMALL), "number", True),
        (xgboost.XGBRegressor(tree_method="exact", gamma=30, **SMALL), "number", False),
        (xgboost.XGBRegressor(booster="dart", rate_drop=0.5, **SMALL), "number", False),
        (xgboost.XGBRegressor(objective="count:poisson", **SMALL), "size", False),
        (xgboost.XGBClassifier(**SMALL), "two", True),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else str(value),
)
def test_a_stored_model_predicts_as_its_library_does_in_any_batch(stored, model, target, gaps):
    model.fit(with_gaps(X) if gaps else X, TARGETS[target])
    unseen = with_gaps(UNSEEN[:, ::-1])[:, ::-1] if gaps else UNSEEN  # with gaps where training had none
    unseen = np.vstack([unseen, with_gaps(UNSEEN) if gaps else X])
    is_classifier = target in ("two", "three")
    expected = model.predict_proba(unseen) @ model.classes_.astype(float) if is_classifier else model.predict(unseen)
    predictor = stored({"mine": model}).predictor("mine")
    predicted = predictor.predict(unseen)
    np.testing.assert_allclose(predicted, expected, atol=1e-5 if "XGB" in repr(model) else 1e-11)
    assert [predictor.predict(row[None]).item() for row in unseen[:20]] == predicted[:20].tolist()


def test_bare_boosters_are_stored(stored):
    light = lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, Y), 5)
    np.testing.assert_allclose(stored(light).predictor().predict(UNSEEN), light.predict(UNSEEN))
    classes = xgboost.DMatrix(X, TARGETS["three"] + 1)
    booster = xgboost.train({"objective": "multi:softprob", "num_class": 3}, classes, 5)
    expected = booster.inplace_predict(UNSEEN) @ [0, 1, 2]
    np.testing.assert_allclose(stored(booster).predictor().predict(UNSEEN), expected, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: net.state_dict(), lambda net: {"model": net}])
def test_a_torch_module_is_stored_as_its_weights(stored, wrap):
    def network(width=3):
        return torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout())

    trained, x = network(), torch.tensor(X).float()
    trained(x)
    model = stored(wrap(trained))
    assert torch.equal(model.load_module(network())(x), trained.eval()(x))
    with pytest.raises(InputError, match=r"0\.weight is missing or has another shape"):
        model.load_module(network(5))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "SAC", "TD3"])
@pytest.mark.parametrize("shorts", [False, True])
def test_a_stored_policy_acts_as_stable_baselines3_does(stored, algorithm, shorts):
    import stable_baselines3

    from paperdesk.gym import TradingEnv

    env = TradingEnv(panel_of(walks(0, 30)), date(2016, 1, 8), history=2, shorts=shorts)
    options = {"buffer_size": 10} if algorithm in ("SAC", "TD3") else {}
    learner = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0, device="cpu", **options)
    expected = learner.predict(UNSEEN, deterministic=True)[0]
    np.testing.assert_allclose(stored(learner).predictor().predict(UNSEEN), expected, atol=1e-5)


class Doubled(linear_model.Ridge):
    def predict(self, x):
        return 2 * super().predict(x)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: neighbors.KNeighborsRegressor().fit(X, Y), "KNeighborsRegressor cannot be stored, since nothing"),
        (lambda: svm.SVR().fit(X, Y), "SVR cannot be stored, since"),
        (lambda: make_pipeline(preprocessing.Normalizer(), linear_model.Ridge()).fit(X, Y), "with Normalizer"),
        (lambda: linear_model.Ridge(), "has been fitted"),
        (lambda: lightgbm.LGBMRegressor(), "has been fitted"),
        (lambda: lightgbm.LGBMRegressor(linear_tree=True, **LIGHT).fit(X, Y), "linear trees"),
        (lambda: Doubled().fit(X, Y), "would predict other values"),
        (lambda: {"names": ["a"]}, "'names' is a list .* Text belongs in `facts`"),
        (lambda: {"rule": print}, "nothing is pickled"),
    ],
)
def test_what_cannot_be_stored_is_refused(stored, make, words):
    with pytest.raises(InputError, match=words):
        stored(make())


def test_no_damaged_array_reaches_the_trees(stored):
    model = stored(xgboost.XGBClassifier(n_estimators=2, max_depth=2).fit(X, Y > 2))
    changes = [lambda array: array[1:], lambda array: array.astype(np.float16), lambda array: array[None]]
    damages = [(key, change) for key in model.tensors for change in changes]
    for field in ("roots", "feature", "left", "right"):
        damages += [(f"model/1/trees/{field}", lambda array, n=n: np.full_like(array, n)) for n in (-5, 99)]
    damages += [(f"model/1/trees/{side}", np.zeros_like) for side in ("left", "right")]  # a loop
    infinite = [key for key in model.tensors if key.endswith(("/value", "/shift", "/weights", "/bias"))]
    damages += [(key, lambda array: array + np.inf) for key in infinite]
    for key, change in damages:
        with pytest.raises(InputError, match="no sound predictor"):
            Model(model.manifest, model.tensors | {key: change(model.tensors[key])}).predictor()
    for key in model.tensors:
        with pytest.raises(InputError, match="no sound predictor"):
            Model(model.manifest, {name: array for name, array in model.tensors.items() if name != key}).predictor()
