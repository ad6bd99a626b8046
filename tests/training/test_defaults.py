import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, cross_validate, load
from gbdt_gpu.training.target_encoding import learn_encodings


def shops(rows, seed, count=300):
    """Each shop has its own effect, and each pair of a town and a product."""
    effects, rng = np.random.default_rng(0), np.random.default_rng(seed)
    by_shop, by_pair = effects.normal(size=count), effects.normal(size=(20, 20))
    shop, town, product = (rng.integers(0, size, rows) for size in (count, 20, 20))
    by_pair -= by_pair.mean(axis=0) + by_pair.mean(axis=1)[:, None]
    X = pd.DataFrame(
        {"size": rng.normal(size=rows), "shop": shop, "town": town, "product": product}
    )
    y = X["size"].to_numpy() + by_shop[shop] + by_pair[town, product] + rng.normal(size=rows) / 2
    return X.astype(dict.fromkeys(["shop", "town", "product"], str)), y


def error(model, X, y):
    return root_mean_squared_error(y, model.predict(X))


def test_the_defaults_beat_the_textbook_and_can_be_passed_back():
    (X, y), test = (
        make_friedman1(1000, noise=1, random_state=0),
        make_friedman1(2000, random_state=1),
    )
    model = GBDTRegressor().fit(X, y)
    assert error(model, *test) < error(GBDTRegressor(n_estimators=100).fit(X, y), *test)
    assert model.best_iteration_ == model.chosen_params_["n_estimators"]
    assert list(model.history_) == ["held_out"]
    assert model._fit.model.base_scores[0] == pytest.approx(y.mean())  # all the rows were used
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    np.testing.assert_array_equal(again.predict(test[0]), model.predict(test[0]))


def test_an_eval_set_decides_the_rounds_and_is_not_learned_from():
    (X, y), held = shops(3000, 1), shops(1000, 2)
    model = GBDTRegressor(learning_rate=0.2).fit(X, y, eval_set=[held])
    assert model.best_iteration_ == np.argmin(model.history_["validation_0"]["rmse"]) + 1
    alone = GBDTRegressor(**model.chosen_params_).fit(X, y)
    np.testing.assert_array_equal(alone.predict(held[0]), model.predict(held[0]))


def test_groups_and_cv_keep_the_search_from_memorising():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 10)
    X, y = rng.normal(size=(100, 4))[groups], rng.normal(size=100)[groups]
    model, y = GBDTRegressor(learning_rate=0.2), y + rng.normal(size=1000) / 10
    with pytest.warns(UserWarning, match="pass groups"):
        memorised = clone(model).fit(X, y).n_iter_
    assert clone(model).fit(X, y, groups=groups).n_iter_ < memorised / 5
    assert model.set_params(cv=TimeSeriesSplit(3)).fit(X, y).n_iter_ < memorised / 5


@pytest.mark.parametrize("rows", [20, 70])
def test_small_tables_with_a_class_of_one(rows):
    X = np.random.default_rng(0).normal(size=(rows + 500, 3))
    y = (X[:, 0] > 0).astype(int)
    y[0] = 2
    model = GBDTClassifier().fit(X[:rows], y[:rows])
    assert log_loss(y[rows:], model.predict_proba(X[rows:]), labels=[0, 1, 2]) < 0.45


def test_a_single_query_or_group_still_fits():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y, one = (X[:, 0] > 0).astype(int), np.zeros(200)
    with pytest.warns(UserWarning, match="without validation"):
        assert GBDTRanker().fit(X, y, one).score(X, y, one) == pytest.approx(1)
    with pytest.warns(UserWarning, match="without validation"):
        assert GBDTClassifier().fit(X, y, groups=one).score(X, y) == 1


def test_encodings_find_large_columns_and_pairs(tmp_path):
    (X, y), test = shops(8000, 1, count=1000), shops(3000, 2, count=1000)
    model = GBDTRegressor(n_estimators=100, target_encoding=True).fit(X, y)
    assert error(model, *test) < 0.8 * error(GBDTRegressor(n_estimators=100).fit(X, y), *test)
    assert {(1,), (2, 3)} <= {derived.columns for derived in model._fit.model.derived}
    assert model.feature_importances_.shape == (4,)
    assert model.feature_importances_.min() > 0.05
    model.save(tmp_path / "model")
    predictions = load(tmp_path / "model").predict(test[0])
    np.testing.assert_array_equal(predictions, model.predict(test[0]))
    np.testing.assert_array_equal(predictions[:1], model.predict(test[0][:1]))
    np.testing.assert_allclose(model.shap_values(test[0][:9]).sum(axis=1), predictions[:9])


@pytest.mark.parametrize("levels", [None, 500], ids=["unique ids", "random categories"])
def test_a_meaningless_column_changes_nothing(levels):
    def with_noise(X):
        ids = (
            np.arange(len(X))
            if levels is None
            else np.random.default_rng(3).integers(0, levels, len(X))
        )
        return X.assign(noise=ids.astype(str))

    (X, y), (X_test, _) = shops(3000, 1), shops(500, 2)
    model = GBDTRegressor(n_estimators=20, target_encoding=True)
    expected = clone(model).fit(X, y).predict(X_test)
    np.testing.assert_array_equal(model.fit(with_noise(X), y).predict(with_noise(X_test)), expected)


def test_no_target_of_a_rows_own_group_enters_its_encoding():
    X, y = shops(3000, 1)
    data, units = Dataset(X), np.arange(3000) // 3

    def encoded(y):
        derivatives = (y.mean() - y)[None], np.ones((1, len(y)))
        return learn_encodings(data, units, 0, *derivatives).values[0]

    for unit in (0, 17, 999):
        own, before = units == unit, encoded(y)
        after = encoded(y + 5 * own)
        np.testing.assert_allclose(after[own], before[own], atol=1e-12)
        assert not np.allclose(after, before)


def test_encodings_follow_weights_and_offsets():
    X, y = shops(4000, 1, count=100)
    X, effect = X[["size", "shop"]], y - X["size"].to_numpy()

    def encoding(y, **labels):
        model = GBDTRegressor(n_estimators=1, target_encoding=True).fit(X, y, **labels)
        return model._fit.model.derived[0].values

    expected, shift = encoding(effect), X["shop"].astype(float).to_numpy()
    assert np.corrcoef(encoding(effect + shift, offset=shift), expected)[0, 1] > 0.9999
    light = np.arange(4000) % 2 == 0
    weighted = encoding(np.where(light, -effect, effect), sample_weight=np.where(light, 1e-3, 1))
    assert np.corrcoef(weighted, expected)[0, 1] > 0.9


def test_constraints_hold_on_the_users_columns_with_encodings():
    X, y = shops(6000, 1)
    model = GBDTRegressor(
        n_estimators=30, target_encoding=True, monotonic_cst={"size": -1},
        interaction_cst=[["size", "town"], ["shop", "product"]],
    ).fit(X, y)  # fmt: skip
    assert (model.predict(X.assign(size=X["size"] + 0.5)) <= model.predict(X)).all()
    other_town = X.assign(town="3")
    effects = [
        model.predict(rows.assign(product="1", shop="2")) - model.predict(rows)
        for rows in (X, other_town)
    ]
    np.testing.assert_allclose(*effects, atol=1e-12)


def test_each_fold_has_its_own_encodings():
    X, y = shops(3000, 1)
    result = cross_validate(GBDTRegressor(n_estimators=60, target_encoding=True), X, y, cv=3)
    first, second, _ = (model._fit.model.derived[0] for model in result.models)
    assert first != second
    honest = error(result.models[0], *shops(3000, 2))
    assert root_mean_squared_error(y, result.predictions) == pytest.approx(honest, rel=0.08)


def test_a_warm_start_with_encodings_equals_one_fit():
    X, y = shops(2000, 1)
    model = GBDTRegressor(n_estimators=5, target_encoding=True, warm_start=True).fit(X, y)
    whole = GBDTRegressor(n_estimators=10, target_encoding=True).fit(X, y)
    np.testing.assert_array_equal(
        model.set_params(n_estimators=10).fit(X, y).predict(X), whole.predict(X)
    )


def test_encodings_are_the_same_on_both_devices(gpu):
    X, y = shops(gpu.size(400, 100_000), 1, count=20)
    settings = {"n_estimators": 2, "max_leaf_nodes": 3, "max_bins": 16, "target_encoding": True}
    cpu, cuda = (GBDTRegressor(device=device, **settings).fit(X, y) for device in ("cpu", "cuda"))
    assert cpu._fit.model.derived
    assert cpu._fit.model.derived == cuda._fit.model.derived
    np.testing.assert_array_equal(cpu.predict(X), cuda.predict(X))


@pytest.mark.parametrize("loss", ["normal", "lognormal"])
def test_a_spread_is_calibrated_on_held_out_rows_and_can_be_passed_back(loss):
    (X, y), (X_test, y_test) = (make_friedman1(n, noise=1, random_state=n) for n in (2000, 4000))
    model = GBDTRegressor(loss=loss, learning_rate=0.1).fit(X, y + 20)
    low, high = model.predict_interval(X_test).T
    assert 0.87 < np.mean((low <= y_test + 20) & (y_test + 20 <= high)) < 0.93
    assert model.chosen_params_["spread_factor"] > 1
    again = clone(model).set_params(**model.chosen_params_).fit(X, y + 20)
    np.testing.assert_array_equal(again.predict_interval(X_test)[:, 0], low)
