"""Ordered categories, as columns and as classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, load
from support import saved_bytes

LEVELS = list("TSRQPONMLKJIHGFEDCBA")


def grades():
    rng = np.random.default_rng(0)
    grade = pd.Categorical.from_codes(rng.integers(20, size=1000), LEVELS, ordered=True)
    X = pd.DataFrame({"grade": grade, "x": rng.random(1000)})
    return X, grade.codes + 4 * np.sin(grade.codes.astype(float)) + rng.normal(size=1000)


@pytest.mark.parametrize("rounds", ["auto", 20])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_monotone_constraint_follows_the_levels(rounds, direction, tmp_path):
    X, y = grades()
    model = GBDTRegressor(n_estimators=rounds, monotonic_cst={"grade": direction})
    model.fit(X, direction * y).save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        rising = direction * each.predict(pd.DataFrame({"grade": LEVELS, "x": 0.5}))
        assert (np.diff(rising) >= 0).all()
        assert rising[-1] - rising[0] > 10


def test_every_container_gives_the_order():
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    X, y = grades()
    model = GBDTRegressor(n_estimators=3, monotonic_cst=[1, 0])
    polars = pl.DataFrame({"grade": pl.Series(list(X.grade), dtype=pl.Enum(LEVELS)), "x": X.x})
    tables = X, polars, pa.Table.from_pandas(X), Dataset.from_batches([X[:300], X[300:]])
    assert len({saved_bytes(clone(model).fit(each, y)) for each in tables}) == 1


def test_intervals_may_be_classes(tmp_path):
    X, y = grades()
    model = GBDTClassifier(n_estimators=2).fit(X, pd.cut(y, 3))
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
