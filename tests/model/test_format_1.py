"""Model files that the first release wrote load whole, and predict what they did then."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gbdt_gpu import load

FOLDER = Path(__file__).parents[1] / "format_1"
each_file = pytest.mark.parametrize("name", ["numbers", "encodings", "multiclass", "ranker"])


def arrays(name):
    with np.load(FOLDER / f"{name}.npz") as archive:
        return dict(archive)


@each_file
def test_it_predicts_the_same(name):
    model, rows, expected = load(FOLDER / f"{name}.gbdt"), arrays("rows"), arrays("expected")
    assert_array_equal(model.predict(rows), expected[f"{name}_predict"])
    assert_array_equal(model.apply(rows), expected[f"{name}_apply"])
    assert_allclose(model.shap_values(rows), expected[f"{name}_shap_values"], atol=1e-12)
    few = {column: values[:2] for column, values in rows.items()}  # these take another path
    assert_array_equal(model.predict(few), expected[f"{name}_predict"][:2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_of_that_release_predicts_the_same():
    model = pickle.loads((FOLDER / "encodings.pickle").read_bytes())
    assert_array_equal(model.predict(arrays("rows")), arrays("expected")["encodings_predict"])


def assert_holds(new, old):
    """A later release may add keys."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key])
    else:
        assert new == old


@each_file
def test_saving_it_again_loses_nothing(name, tmp_path):
    load(FOLDER / f"{name}.gbdt").save(tmp_path / "again")
    with (
        zipfile.ZipFile(FOLDER / f"{name}.gbdt") as old,
        zipfile.ZipFile(tmp_path / "again") as new,
    ):
        header, old_header = (json.loads(archive.read("model.json")) for archive in (new, old))
    for key in ("format", "library_version", "schema", "derived"):  # a file keeps only those in use
        del old_header[key]
    assert_holds(header, old_header)
    before, after, rows = load(FOLDER / f"{name}.gbdt"), load(tmp_path / "again"), arrays("rows")
    for method in ("predict", "apply", "shap_values"):
        assert_array_equal(getattr(after, method)(rows), getattr(before, method)(rows))
    assert_array_equal(after.feature_importances_, before.feature_importances_)
