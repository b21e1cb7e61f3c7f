"""Models as scikit-learn's estimators."""

import runpy

import joblib
import numpy as np
import pytest
from helpers import ROOT, assert_same_bits
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import tinynet as tn
from tinynet import layers
from tinynet.wrappers import SKLearnClassifier, SKLearnRegressor

X = np.random.default_rng(0).normal(size=(60, 2))
NAMES = np.where(X[:, 0] > 0, "right", "left")
QUIET = {"verbose": 0}


def linear(X, y, loss="mse", activation=None):
    model = tn.Sequential([tn.Input(X.shape[1:]), layers.Dense(y.shape[1], activation)])
    model.compile(tn.optimizers.Adam(0.1), loss)
    return model


SOFTMAX = {"loss": "categorical_crossentropy", "activation": "softmax"}


@pytest.mark.parametrize(
    "estimator",
    [SKLearnClassifier(linear, False, SOFTMAX, QUIET), SKLearnRegressor(linear, fit_kwargs=QUIET)],
    ids=["classifier", "regressor"],
)
def test_the_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_labels_and_probabilities():
    settings = {"loss": tn.losses.CategoricalCrossentropy(from_logits=True)}
    classifier = clone(SKLearnClassifier(linear, False, settings, {"epochs": 20, **QUIET}))
    assert classifier.fit(X, NAMES).score(X, NAMES) > 0.9
    assert len(classifier.history_.epoch) == 20
    right = classifier.predict_proba(X)[:, 1]
    np.testing.assert_allclose(np.log(right / (1 - right)), classifier.decision_function(X), 1e-5)
    with pytest.raises(ValueError, match="no probabilities"):
        SKLearnClassifier(linear).fit(X, NAMES, **QUIET).predict_proba(X)


def test_a_given_model_is_trained_only_on_a_warm_start():
    model = linear(X, X)
    start, cold = model.get_weights(), SKLearnRegressor(model, fit_kwargs=QUIET)
    assert clone(cold).fit(X, X, epochs=30).score(X, X) > 0.9
    assert cold.fit(X, X).fit(X, X).model_.optimizer.iterations == 2
    assert_same_bits(model.get_weights(), start)
    warm = SKLearnClassifier(model, warm_start=True, fit_kwargs=QUIET)
    assert warm.fit(X, NAMES).fit(X[:1], NAMES[:1]).model_.optimizer.iterations == 3
    with pytest.raises(ValueError, match=r"without the classes \['up'\]"):
        warm.fit(X[:1], ["up"])


def test_a_model_must_be_compiled():
    with pytest.raises(ValueError, match="compiled model"):
        SKLearnRegressor(lambda X, y: tn.Sequential([layers.Dense(2)])).fit(X, X)


def search():
    return runpy.run_path(str(ROOT / "examples/grid_search.py"), run_name="__main__")["search"]


@pytest.mark.slow
def test_the_grid_search_gives_the_same_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    here = search()
    assert here.best_score_ > 0.9
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        there = search()
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_same_bits(*([each.cv_results_["mean_test_score"]] for each in (here, there)))


@pytest.mark.slow
def test_the_grid_search(capsys):
    with joblib.parallel_config(backend="sequential"):
        assert search().best_score_ > 0.9
    assert "Test accuracy: 9" in capsys.readouterr().out
