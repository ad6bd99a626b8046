"""Sampling by gradient: the share that it draws, its weights, and the trees that come of it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gbdt_gpu import GBDTRanker, GBDTRegressor
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.collectives.partition import WholeTable
from gbdt_gpu.training.gradient_sampling import GradientSampler
from support import problem, saved_bytes, table, trees, weights_for

GRADIENT = {"sampling_method": "gradient", "subsample": 0.3}


def samples(g, h, share, trees):
    """What the search sees [tree, row, gradient or hessian], with zeros for the rows left out."""
    words = np.stack([g, h], axis=1).astype(np.float32).view(np.int64).T.repeat(trees, axis=0)
    words = np.pad(words, [(0, 0), (0, padded(len(g)) - len(g))])
    with CpuBackend(1) as backend:
        sampler = GradientSampler(backend, words, WholeTable(len(g)), share)
        sampler.step(np.arange(trees))()
    return sampler.searched.clip(0).view(np.float32).reshape(trees, -1, 2)[:, : len(g)]


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_share_is_drawn_even_if_the_rows_follow_a_pattern(share, scale):
    rows = np.arange(1 << 16)
    g = np.random.default_rng(0).standard_cauchy(len(rows)) * np.where(rows % 16, 1, 100) * scale
    drawn = samples(g, np.ones(len(g)), share, 2)[..., 1] > 0
    assert drawn.mean() == pytest.approx(share, rel=0.1, abs=0.005)
    assert drawn[:, np.argsort(abs(g))[-20:]].all()
    assert (drawn[0] != drawn[1]).any()


def test_each_row_is_right_on_average():
    rng = np.random.default_rng(0)
    g, h = rng.normal(size=256) * (rng.random(256) < 0.9), rng.uniform(0.5, 2, 256)
    assert_allclose(samples(g, h, 0.4, 4000).mean(axis=0, dtype=float).T, [g, h], rtol=0.2)


@pytest.mark.parametrize(
    ("loss", "best"), [("squared_error", np.mean), ("absolute_error", np.median)]
)
@pytest.mark.parametrize("share", [0.3, 1e-9])
def test_a_leaf_has_the_value_and_count_of_all_its_rows(loss, best, share):
    model, X, y = problem(loss, 1001, n_estimators=1, learning_rate=1, **GRADIENT)
    leaves = model.set_params(subsample=share, max_leaf_nodes=5).fit(X, y).apply(X)[:, 0]
    assert_array_equal(trees(model)[0].counts, np.bincount(leaves))
    assert leaves.max() == (4 if share > 0.1 else 0)
    assert np.bincount(leaves).min() >= 20
    for leaf in range(leaves.max() + 1):
        assert model.predict(X[leaves == leaf])[0] == pytest.approx(
            best(y[leaves == leaf]), abs=0.02
        )


def test_it_finds_a_rare_class_that_a_uniform_sample_misses():
    X = np.random.default_rng(0).random((20_000, 3))
    y = (X[:, 0] > 0.96) & (X[:, 1] > 0.96)
    model = problem("binary", subsample=0.02, min_samples_leaf=5, n_estimators=30)[0]
    model.set_params(l2_regularization=1.0)
    assert (model.fit(X, y).predict(X) != y).sum() > y.sum() / 2
    assert (model.set_params(sampling_method="gradient").fit(X, y).predict(X) != y).sum() < 5


def test_threads_and_a_warm_start_change_nothing():
    model, X, y = problem("multiclass", 40_000, 3, n_estimators=2, warm_start=True, **GRADIENT)
    weights = weights_for(X)
    whole = saved_bytes(type(model)(**model.get_params() | {"n_jobs": 1}).fit(X, y, weights))
    model.set_params(n_estimators=1, n_jobs=3).fit(X, y, weights)
    assert saved_bytes(model.set_params(n_estimators=2).fit(X, y, weights)) == whole


def test_a_ranker_learns_though_most_queries_have_no_pairs():
    X, y = table(3000, 3, "classes")
    qid = np.arange(len(y)) // 10
    model = GBDTRanker(n_estimators=10, device="cpu", **GRADIENT).fit(X, y * (qid % 5 == 0), qid)
    assert model.score(X, y, qid) > 0.93


def test_a_gradient_that_overflows_is_reported():
    model, X, y = problem("squared_error", learning_rate=1e30, **GRADIENT)
    with pytest.raises(ValueError, match="not finite"):
        model.fit(X, y)


def test_auto_draws_a_sample():
    model = GBDTRegressor(n_estimators=1, sampling_method="gradient", device="cpu")
    assert model.fit(*table(300)).chosen_params_["subsample"] == 0.9
    assert model.fit(*table(200_000, 3)).chosen_params_["subsample"] == 0.5
