"""Settings by round, the starting score, and the settings of category splits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from gbdt_gpu import GBDTRegressor
from support import outputs, problem, saved_bytes, trees


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "multiclass"])
def test_a_schedule_acts_as_changing_the_rate_between_rounds(name):
    model, X, y = problem(name, learning_rate=0.5, n_estimators=4)
    model.set_params(learning_rate_schedule=[1, 0.5, 0.25]).fit(X, y)
    stepwise = problem(name, warm_start=True)[0]
    for rounds, rate in enumerate([0.5, 0.25, 0.125, 0.125], 1):
        stepwise.set_params(n_estimators=rounds, learning_rate=rate).fit(X, y)
    assert_array_equal(model._fit.model.forest.values, stepwise._fit.model.forest.values)
    model.set_params(learning_rate_schedule=lambda round_: 0.5 ** min(round_, 2)).fit(X, y)
    assert_array_equal(model._fit.model.forest.values, stepwise._fit.model.forest.values)
    with pytest.raises(ValueError, match=r"learning_rate_schedule\(2\)"):
        model.set_params(learning_rate_schedule=lambda round_: 1 - round_).fit(X, y)


def test_boosting_starts_from_the_initial_score():
    model, X, y = problem("poisson", initial_score=2.0, learning_rate_schedule=[0])
    assert_allclose(model.fit(X, y).predict(X), np.exp(2))


def test_a_period_shares_its_rows_but_not_its_columns():
    for draw in ("max_features", "max_features_per_tree"):
        options = {"subsample": 0.5, "subsample_period": 6, "n_estimators": 12, draw: 1}
        model, X, y = problem("squared_error", 2000, **options)
        grown = trees(model.fit(X, y))
        rows = [tree.counts.sum() for tree in grown]
        assert rows == [rows[0]] * 6 + [rows[6]] * 6
        assert rows[0] != rows[6]
        assert len({tree.splits["feature"][0] for tree in grown[:6]}) > 1


@pytest.mark.parametrize(
    ("name", "options"),
    [("absolute_error", {}), ("multiclass", {"multi_strategy": "multi_output_tree"})],
)
def test_a_period_resumes_and_suits_a_sparse_table(name, options):
    model, X, y = problem(name, levels=6, subsample=0.6, subsample_period=3, **options)
    expected = outputs(model.set_params(max_features=2).fit(X, y), X)
    assert_array_equal(outputs(model.fit(csr_array(X), y), X), expected)
    model.set_params(n_estimators=2).fit(X, y).set_params(n_estimators=5, warm_start=True)
    assert_array_equal(outputs(model.fit(X, y), X), expected)


def test_each_category_setting_can_rule_out_a_rare_category():
    X = np.repeat(np.arange(7), [100] * 6 + [30])[:, None]
    y = 10.0 * (X[:, 0] == 6) + X[:, 0] / 10

    def split(**settings):
        model = GBDTRegressor(n_estimators=1, max_leaf_nodes=2, categorical_features=[0])
        return trees(model.set_params(**settings).fit(X, y))[0]

    assert split().counts.min() == split(category_smoothing=0).counts.min() == 30
    assert split(category_smoothing=31).counts.min() > 30
    assert split(min_samples_category_split=31).counts.min() > 30
    gains = [split(category_l2=penalty).splits["gain"][0] for penalty in (0, None, 10, 100)]
    assert gains[0] > gains[1] == gains[2] > gains[3]


def test_the_gpu_gives_the_same_model(gpu):
    model, X, y = problem(
        "squared_error", levels=8, n_estimators=3, max_leaf_nodes=3, subsample=0.7, max_features=2,
        subsample_period=2, learning_rate_schedule=[1, 3], categorical_features=[1],
        category_smoothing=2, category_l2=1, initial_score=1.0,
    )  # fmt: skip
    on_cpu = saved_bytes(model.fit(X, y))
    assert saved_bytes(model.set_params(device="cuda").fit(X, y)) == on_cpu
