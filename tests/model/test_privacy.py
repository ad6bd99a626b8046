"""Files and pickles keep only the cells that some prediction needs."""

import io
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import GBDTRegressor, RankNet, load, runtime
from support import saved_bytes


def content(model):
    with zipfile.ZipFile(io.BytesIO(saved_bytes(model))) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def people(rows=600):
    rng = np.random.default_rng(0)
    notes = np.where(rng.random(rows) < 0.1, [f"secret{i}" for i in range(rows)], "none")
    X = pd.DataFrame(
        {
            "x": rng.integers(10, size=rows),
            "mail": [f"secret{i}@example.org" for i in range(rows)],
            "note": np.where(np.arange(rows) % 3, notes, "late"),
            "town": rng.choice(["Ayr", "Ely"], rows),
        }
    )
    return X, X.x + 5 * (X.note == "late") + 3 * (X.town == "Ely")


def test_cells_that_no_split_needs_are_left_out(tmp_path):
    X, y = people()
    model = GBDTRegressor().fit(X, y)
    model.save(path := tmp_path / "model")
    assert b"secret" not in content(model)
    for other in (load(path), reloaded(model), reloaded(runtime.load(path))):
        _, mail, note, town = (column.categories for column in other.schema_.columns)
        assert mail == ("(omitted)",)
        assert "late" in note
        assert set(town) == {"Ayr", "Ely"}
        assert_array_equal(other.predict(X), model.predict(X))
    assert model.schema_.columns[1].categories[0].startswith("secret")


def test_numbers_that_no_split_needs_are_left_out():
    long_ids = 7_000_000_000_000_000_123 + np.arange(300)
    X = pd.DataFrame({"x": np.arange(300) % 2, "phone": 5550000 + np.arange(300), "id": long_ids})
    model = reloaded(GBDTRegressor(n_estimators=1, max_leaf_nodes=2).fit(X, X.x))
    assert model._fit.model.bin_mapper.edges.tolist() == [0.5]
    assert model.schema_.columns[2].origin == 0


def test_an_encoding_keeps_only_the_categories_that_it_tells_from_an_unseen_one():
    rng = np.random.default_rng(0)
    shop = rng.integers(200, size=4000)
    X, y = pd.DataFrame({"shop": [f"shop{n}" for n in shop]}), 10.0 * (shop < 20)
    model = GBDTRegressor(n_estimators=1, max_leaf_nodes=2, target_encoding=True).fit(X, y)
    kept = set(re.findall(rb"shop(\d+)", content(model)))
    assert set(range(20)) <= set(map(int, kept))
    assert len(kept) < 30
    assert_array_equal(reloaded(model).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "cells",
    [[1, "a"], [2**60, 2**60 + 1], list(pd.to_datetime(["2020-01-01", "2021-01-01"]))],
    ids=["mixed", "long", "dates"],
)
def test_an_unused_column_accepts_and_refuses_what_it_did(cells):
    X = pd.DataFrame({"x": np.arange(200) // 100, "c": pd.Categorical(cells * 100)})
    model = GBDTRegressor(n_estimators=2, max_leaf_nodes=2).fit(X, X.x)
    other = reloaded(model)
    assert not set(other.schema_.columns[1].categories) & set(model.schema_.columns[1].categories)
    assert_array_equal(other.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="in training"):
        other.predict(X.assign(c=pd.Timedelta(1, "s")))


def test_a_warm_start_adds_no_unused_cells():
    X, y = people(1200)
    model = GBDTRegressor(warm_start=True).fit(X[:600], y[:600]).fit(X[600:], 2 * y[600:])
    assert b"secret" not in content(model)


@pytest.mark.parametrize("rounds", ["auto", 20])
def test_trees_do_not_learn_ids_by_heart(rounds):
    X, y = people()
    noisy = y + np.random.default_rng(1).normal(size=len(y))
    assert b"@example" not in content(GBDTRegressor(n_estimators=rounds).fit(X, noisy))


def test_ranknet_keeps_only_the_categories_that_are_inputs():
    X, y = people()
    model = RankNet(epochs=1).fit(X, y, qid=np.arange(600) // 10)
    assert pickle.dumps(model).count(b"@example") == 64
    assert_array_equal(reloaded(model).predict(X), model.predict(X))
