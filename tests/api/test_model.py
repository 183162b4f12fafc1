"""`KMeansResult` as a model, and the scikit-learn estimator."""

import pickle

import numpy as np
import pytest
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from quantize import UsageError, kmeans
from quantize.sklearn import KMeans

IRIS, IRIS_SPECIES = datasets.load_iris(return_X_y=True)


@pytest.mark.parametrize("offset", [0, 1e12])
def test_predict_returns_the_nearest_center(offset):
    fit = kmeans(IRIS + offset, 7)
    queries = np.random.default_rng(0).uniform(0, 8, (500, 4)) + offset
    squared = np.square(queries[:, None] - fit.centers).sum(axis=2)
    assert np.array_equal(fit.predict(queries), squared.argmin(axis=1))
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(IRIS + offset), fit.labels)


@pytest.mark.parametrize("method", ["kernel", "spectral"])
def test_predict_follows_clusters_that_centers_do_not_define(method):
    points, _ = datasets.make_circles(400, factor=0.5, noise=0.05, random_state=0)
    fit = kmeans(points, 2, method=method)
    assert np.array_equal(fit.predict(points), fit.labels)
    assert np.array_equal(fit.predict(points + 0.02), fit.labels)


@pytest.mark.parametrize("queries", [[1, 2, 3, 4], [[1, 2, 3]], [[1, 2, 3, np.nan]]])
def test_predict_rejects_invalid_points(queries):
    with pytest.raises(UsageError, match="points must"):
        kmeans(IRIS, 3).predict(queries)


def test_memberships_match_the_formula_and_ignore_later_edits():
    points = IRIS.copy()
    fit = kmeans(points, 3, method="fuzzy", fuzziness=3)
    points[:] = 0
    inverse = 1 / np.linalg.norm(IRIS[:, None] - fit.centers, axis=2)
    assert np.allclose(fit.memberships, inverse / inverse.sum(axis=1, keepdims=True))
    assert np.array_equal(fit.memberships.argmax(axis=1), fit.labels)
    assert kmeans(IRIS, 3).memberships is None


def test_a_small_dataset_ends_where_no_single_move_helps():
    points = np.random.default_rng(0).normal(size=(300, 20))
    fit = kmeans(points, 40, effort="best")
    sizes, squared = np.bincount(fit.labels), np.square(points[:, None] - fit.centers).sum(axis=2)
    own_sizes = sizes[fit.labels]
    gains = squared[np.arange(300), fit.labels] * own_sizes / np.maximum(own_sizes - 1, 1)
    costs = np.where(np.arange(40) == fit.labels[:, None], np.inf, squared * sizes / (sizes + 1))
    assert np.count_nonzero(costs.min(axis=1) < 0.999 * gains) <= 3


def test_the_default_is_near_the_optimum_of_iris():
    costs = [kmeans(IRIS, 10, seed=seed).cost for seed in range(10)]
    assert np.mean(costs) < 1.002 * 25.834055


def test_parallel_iterations_match_serial_ones_at_any_thread_count(monkeypatch):
    points = np.random.default_rng(0).normal(size=(5000, 7))
    serial = kmeans(points, 6, centers=points[:6], swaps=0, tol=0)
    monkeypatch.setattr("quantize.cluster.lloyd.MIN_PARALLEL_VALUES", 0)
    fits = []
    for count in (1, 3):
        monkeypatch.setattr("quantize.cluster.parallel_lloyd.count_usable_cores", lambda n=count: n)
        fits.append(kmeans(points, 6, centers=points[:6], swaps=0, tol=0))
    assert np.array_equal(fits[0].history, fits[1].history)
    assert np.array_equal(fits[0].labels, serial.labels)
    assert np.allclose(fits[0].history, serial.history, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_the_estimator_passes_every_check_that_the_original_passes():
    expected, actual = (
        {
            result["check_name"]
            for result in check_estimator(estimator, on_fail=None)
            if result["status"] != "passed"
        }
        for estimator in (cluster.KMeans(n_init=2), KMeans(n_init=2))
    )
    assert actual <= expected
    assert KMeans().get_params() == cluster.KMeans().get_params()


@pytest.mark.parametrize("max_iter", [1, 3, 300])
def test_from_given_centers_the_estimator_equals_the_original(max_iter):
    weights = np.random.default_rng(0).uniform(0, 2, len(IRIS))
    expected, actual = (
        estimator(3, init=IRIS[[0, 1, 60]], max_iter=max_iter, tol=0).fit(
            IRIS, sample_weight=weights
        )
        for estimator in (cluster.KMeans, KMeans)
    )
    assert np.array_equal(actual.labels_, expected.labels_)
    assert np.allclose(actual.transform(IRIS), expected.transform(IRIS), atol=1e-5)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual.score(IRIS, sample_weight=weights) == pytest.approx(-expected.inertia_)


def test_the_estimator_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 12]}, cv=3).fit(IRIS, IRIS_SPECIES)
    assert search.best_params_ == {"kmeans__n_clusters": 12}
    assert search.best_score_ > 0.9


def test_random_state_none_varies_and_an_integer_repeats():
    points = np.random.default_rng(0).normal(size=(200, 5))
    assert len({KMeans(20, random_state=3).fit(points).inertia_ for _ in range(3)}) == 1
    assert len({KMeans(20).fit(points).cluster_centers_.tobytes() for _ in range(3)}) == 3


def test_too_few_distinct_points_give_a_warning():
    with pytest.warns(ConvergenceWarning, match="only 2 distinct"):
        KMeans(3).fit([[0], [0], [1], [1]])
