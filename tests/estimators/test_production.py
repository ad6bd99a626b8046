"""What pipelines and services ask of a model: rounds, offsets, empty batches, unseen categories."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, RankNet, runtime
from support import outputs, problem, saved_bytes, table


def served(model):
    return runtime.load(saved_bytes(model))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("poisson", {}), ("multiclass", {}), ("multiclass", {"multi_strategy": "multi_output_tree"})],
)
def test_a_number_of_rounds_gives_that_stage(name, parameters):
    model, X, y = problem(name, **parameters)
    model.fit(X, y)
    stages = list(getattr(model, "staged_predict_proba", model.staged_predict)(X))
    for each in (model, served(model)):
        for rounds in (1, 3, 3, 5):
            assert_array_equal(outputs(each, X, n_rounds=rounds), stages[rounds - 1])
            assert_array_equal(outputs(each, X[:2], n_rounds=rounds), stages[rounds - 1][:2])
        assert_array_equal(outputs(each, X), stages[-1])
        for rounds in (0, 6, 1.5):
            with pytest.raises(ValueError, match="n_rounds must be None or an integer from 1 to 5"):
                each.predict(X, n_rounds=rounds)


def test_a_raw_score_is_before_the_link():
    model, X, y = problem("poisson")
    raw = model.fit(X, y).predict_raw(X)
    assert_allclose(np.exp(raw), model.predict(X))
    assert_array_equal(raw, served(model).decision_function(X))


@pytest.mark.parametrize("name", ["poisson", "quantiles", "normal", "binary", "multiclass"])
def test_one_number_is_every_rows_offset(name):
    model, X, y = problem(name)
    shape = (len(X), 3) if name == "multiclass" else len(X)
    model.fit(X, y, offset=np.random.default_rng(0).normal(0, 0.1, shape))
    for offset in (0, 0.5):
        wanted = outputs(model, X, offset=np.full(shape, offset))
        assert_array_equal(outputs(model, X, offset=offset), wanted)
        assert_array_equal(outputs(served(model), X, offset=offset), wanted)
        assert_array_equal(outputs(served(model.with_offset(offset)), X), wanted)
    with pytest.raises(ValueError, match=r"with_offset\(0\)"):
        model.predict(X)


def test_an_offset_model_works_with_scikit_learns_inspection():
    rng = np.random.default_rng(0)
    X, exposure = rng.random((2000, 2)), rng.uniform(1, 9, 2000)
    claims = rng.poisson(exposure * np.where(X[:, 0] > 0.5, 3, 1))
    model = GBDTRegressor(loss="poisson", n_estimators=12, learning_rate=0.5, max_leaf_nodes=2)
    rates = model.fit(X, claims, offset=np.log(exposure)).with_offset(0)
    assert_allclose(partial_dependence(rates, X, [0], grid_resolution=2).average, [[1, 3]], 0.1)
    found = permutation_importance(
        rates, X, claims / exposure, sample_weight=exposure, n_repeats=1, random_state=0
    )
    assert found.importances_mean[0] > 1 > 0.01 > found.importances_mean[1]


@pytest.mark.parametrize("name", ["squared_error", "quantiles", "multiclass", "multilabel"])
def test_an_empty_batch_gives_an_empty_result(name):
    model, X, y = problem(name)
    model.fit(X, y.astype(str) if name == "multiclass" else y)
    for each in (model, served(model)):
        for empty in (X[:0], [], pd.DataFrame(), pl.DataFrame(X)[:0], csr_array(X)[:0]):
            assert_array_equal(each.predict(empty), model.predict(X)[:0], strict=True)
            assert_array_equal(outputs(each, empty, offset=[]), outputs(model, X)[:0], strict=True)


def test_the_network_takes_an_empty_batch():
    X, y = table(40, kind="classes")
    assert RankNet(epochs=1).fit(X, y, np.arange(40) // 10).predict(X[:0]).shape == (0,)


def shops(first, rows=400):
    """A column that the trees ignore and that has too many categories for a file to keep."""
    X = pd.DataFrame({"x": np.arange(rows) % 2, "shop": first + np.arange(rows) // 4})
    return X.assign(shop="shop " + X.shop.astype(str)), X.x


def test_an_unseen_category_can_be_an_error():
    (X, y), (new, _) = shops(0), shops(1)
    model = GBDTRegressor(n_estimators=2, handle_unknown="error").fit(X, y, eval_set=[(new, y)])
    wanted = GBDTRegressor(n_estimators=2).fit(X, y).predict(X)
    for each in (model, served(model), pickle.loads(pickle.dumps(model))):
        assert_array_equal(each.predict(X), wanted)
        assert_array_equal(each.predict(X.assign(shop=None)), wanted)
        for rows in (new, new[-1:], new[-1:].to_dict("records")):
            with pytest.raises(ValueError, match="'shop' holds the category 'shop 100'"):
                each.predict(rows)
    with pytest.raises(ValueError, match="shop 100"):
        model.predict(Dataset(new))

    model.set_params(warm_start=True, n_estimators=4).fit(*shops(50))
    assert len(served(model).predict(shops(0, 600)[0])) == 600
    with pytest.raises(ValueError, match="shop 150"):
        served(model).predict(shops(51)[0])


def test_a_default_fit_keeps_every_category_that_it_must_know():
    X, y = shops(0, 280)
    assert len(served(GBDTRegressor(handle_unknown="error").fit(X, y)).predict(X)) == len(X)


@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_an_unseen_code_in_a_matrix_can_be_an_error(container):
    X = np.zeros((300, 30))
    X[::2, 1] = 3
    model = GBDTRegressor(n_estimators=2, categorical_features=[1], handle_unknown="error")
    model.fit(container(X), X[:, 1])
    X[7, 1] = 9
    for each in (model, served(model)):
        with pytest.raises(ValueError, match="Column 1 holds the category 9"):
            each.predict(container(X))


def test_a_pipeline_transforms_the_validation_rows():
    (X, y), (X_val, y_val) = table(), table(seed=1)
    X, X_val, weights = 50 + X, 50 + X_val, np.linspace(1, 2, len(X_val))
    settings = {"n_estimators": 200, "learning_rate": 0.5}
    steps = [("scale", StandardScaler()), ("trees", GBDTRegressor(**settings))]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    scale = pipeline[0].transform
    by_hand = GBDTRegressor(**settings, early_stopping=True)
    by_hand.fit(scale(X), y, eval_set=[Dataset(scale(X_val), y_val, sample_weight=weights)])
    assert pipeline[-1].history_ == by_hand.history_
    assert pipeline[-1].n_iter_ == by_hand.n_iter_ < 200


def test_a_ranker_takes_validation_rows_with_their_queries():
    (X, y), (X_val, y_val) = table(kind="classes"), table(kind="classes", seed=1)
    qid, model = np.arange(len(X)) // 10, GBDTRanker(n_estimators=3, early_stopping=False)
    wanted = model.fit(X, y, qid, eval_set=[(X_val, y_val, qid)]).history_
    assert model.fit(X, y, qid, X_val=X_val, y_val=y_val, qid_val=qid).history_ == wanted
    requests = model.get_metadata_routing().fit.requests
    assert all(requests[name] for name in ("qid", "groups", "qid_val", "X_val"))


def test_half_a_validation_set_is_refused():
    model, X, y = problem("binary")
    with pytest.raises(ValueError, match="X_val was given without y_val"):
        model.fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="y_val was given without X_val"):
        model.fit(X, y, y_val=y)


def test_a_generator_gives_the_seed():
    def fitted(random_state):
        model, X, y = problem("squared_error", subsample=0.5, random_state=random_state)
        return model.fit(X, y), served(model).predict(X)

    (model, first), (_, same), (_, other) = (fitted(np.random.default_rng(s)) for s in (1, 1, 2))
    assert_array_equal(first, same)
    assert_array_equal(first, fitted(model.chosen_params_["random_state"])[1])
    assert (first != other).any()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda X, y: GBDTRegressor().fit(X, y, init_score=y), "'init_score': use offset"),
        (lambda X, y: GBDTRegressor().fit(X, y, verbose=0, xgb_model=1), "constructor.*warm_start"),
        (lambda X, y: GBDTRanker().fit(X, y, group=[300]), "'group': use a ranker's qid"),
        (lambda X, y: GBDTClassifier().predict_proba(X, num_iteration=3), "use n_rounds"),
        (lambda X, y: Dataset(X, label=y), "Dataset has no argument 'label': use y"),
        (lambda X, y: Dataset.from_batches([(X, y, {"weight": y})]), "use sample_weight"),
        (lambda X, y: Dataset(X, nonsense=y), "unexpected keyword argument 'nonsense'"),
    ],
)
def test_a_peers_argument_gets_our_name(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(*table())


def test_the_network_names_a_bad_argument():
    (X, y), qid = table(40, kind="classes"), np.arange(40) // 10
    network = RankNet(epochs=1).fit(X, y, qid)
    with pytest.raises(ValueError, match="requires y"):
        network.fit(X, None, qid)
    with pytest.raises(ValueError, match="offset has 4 values a row"):
        network.predict(X, X)
    with pytest.raises(TypeError, match="the table and not a Dataset"):
        network.predict(Dataset(X))
