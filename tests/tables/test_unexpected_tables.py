"""Tables that differ from the training table in ways that would otherwise go unnoticed."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

from gbdt_gpu import GBDTRegressor


@pytest.fixture(scope="module")
def towns():
    X = pd.DataFrame({"town": ["Ayr", "Ely"] * 100, "id": list(map(str, range(200))), "area": 1.0})
    return GBDTRegressor(n_estimators=5).fit(X, 99 * (X.town == "Ely")), X


@pytest.mark.parametrize("rows", [30, 200])
def test_a_column_of_nothing_but_new_values_is_reported(towns, rows):
    model, X = towns
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.warns(UserWarning, match="values of 'town' were not .* holds 'AYR'"):
            each.predict(X.assign(town=X.town.str.upper())[:rows])


@pytest.mark.parametrize("rows", [30, 200])
def test_new_ids_gaps_and_some_new_values_are_not(towns, rows):
    model, X = towns
    with warnings.catch_warnings(action="error"):
        for change in ({"id": X.id + "x"}, {"town": None}, {"town": ["Ayr", "Rye"] * 100}):
            assert len(model.predict(X.assign(**change)[:rows])) == rows
        retrained = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, n_estimators=6)
        retrained.fit(X.assign(town=X.town.str.upper()), np.arange(200))


def test_an_array_for_a_model_with_names_is_reported(towns):
    model, X = towns
    with pytest.warns(UserWarning, match="no column names"):
        assert (model.predict(X.to_numpy()) == model.predict(X)).all()
