"""Saving, loading and pickling, and files that are not what they should be."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from gbdt_gpu import load
from support import PROBLEMS, outputs, problem, saved_bytes


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_loaded_or_unpickled_model_is_the_same(name, tmp_path):
    model, X, y = problem(name, missing=0.1, levels=30, categorical_features=[1], device="auto")
    model.fit(X, y, eval_set=[(X, y)]).save(path := tmp_path / "model")
    for other in (load(path), pickle.loads(pickle.dumps(model))):
        assert (type(other), other.get_params()) == (type(model), model.get_params())
        assert other.history_ == model.history_
        assert_array_equal(outputs(other, X), outputs(model, X))
        assert_array_equal(other.apply(X), model.apply(X))
        assert_array_equal(other.shap_values(X[:20]), model.shap_values(X[:20]))
        assert saved_bytes(other) == path.read_bytes()


def test_a_pickle_holds_no_training_data():
    model, X, y = problem("squared_error", 20_000, n_estimators=1)
    assert len(pickle.dumps(model.fit(X, y))) < 20_000


def test_functions_are_left_out_of_the_file_and_must_be_set_again(tmp_path):
    model, X, y = problem("squared_error", loss=lambda y, score: (score - y, 1.0), cv=KFold(2))
    model.fit(X, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="unsaved"):
        loaded.fit(X, y)


@pytest.fixture(scope="module")
def fitted():
    model, X, y = problem("multiclass", missing=0.1, levels=30, categorical_features=[1])
    return model.set_params(n_estimators=2).fit(X, y), X


@pytest.fixture
def path(fitted, tmp_path):
    fitted[0].save(tmp_path / "model.gbdt")
    return tmp_path / "model.gbdt"


def rewrite(path, member, change):
    """Edit one member of the archive, and leave its checksums valid."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if member.endswith(".json"):
        members[member] = json.dumps(change(json.loads(members[member]))).encode()
    else:
        np.save(buffer := io.BytesIO(), change(np.load(io.BytesIO(members[member]))))
        members[member] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(fitted, path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted[0].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="does not exist"):
        fitted[0].save(path.parent / "absent" / "model")


def test_a_newer_file_says_to_upgrade(path):
    rewrite(path, "model.json", lambda header: {"format": 99, "library_version": "7.0"})
    with pytest.raises(ValueError, match=r"format 99, from gbdt_gpu 7\.0.*Upgrade"):
        load(path)


def test_a_cut_or_foreign_file_is_refused(fitted, path):
    whole = path.read_bytes()
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(fitted[0]), whole[:-30], whole[:300]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not a gbdt_gpu model"):
            load(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(fitted, path):
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(0), []
    for at in rng.integers(len(whole), size=300):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
        try:
            assert saved_bytes(load(path)) == whole
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 150
    assert all("damaged" in refusal for refusal in refusals)


def first_set_to(value):
    def change(array):
        array[0] = value
        return array

    return change


@pytest.mark.parametrize(
    ("member", "change"),
    [
        *(("split_feature", first_set_to(value)) for value in (-1, 4)),
        *(("split_leaf", first_set_to(value)) for value in (-1, 1)),
        *(("tree_splits", first_set_to(value)) for value in (-1, 0, 2**62)),
        *(("tree_output", first_set_to(value)) for value in (-1, 3)),
        *(("edge_counts", first_set_to(value)) for value in (-1, 255)),
        *(("edges", first_set_to(value)) for value in (np.nan, 1e9)),
        ("split_missing_right", first_set_to(2)),
        ("leaf_value", first_set_to(np.nan)),
        ("leaf_value", lambda values: values[:-1]),
        ("leaf_value", lambda values: values.astype(object)),  # only a pickle could read this
        ("split_categories", lambda sets: sets[:, :4]),
        ("split_feature", lambda features: features + 0.5),
        ("base_scores", lambda scores: scores[:2]),
        ("base_scores", lambda scores: scores[:0]),
    ],
)
def test_an_array_that_would_mislead_a_kernel_is_refused(path, member, change):
    rewrite(path, f"{member}.npy", change)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "Other"},
        {"estimator": "GBDTRegressor", "parameters": {}},
        {"link": "other"},
        {"link": "two_classes"},
        {"format": "one"},
        {"schema": []},
        {"task": {"classes": [0, 1], "dtype": "<i8"}},
        {"task": {"targets": 3}},
        {"parameters": {"unknown": 1}},
        {"resolved": None},
    ],
    ids=str,
)
def test_a_header_that_does_not_fit_its_arrays_is_refused(path, change):
    rewrite(path, "model.json", lambda header: header | change)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_file_from_a_big_endian_machine_loads(fitted, path):
    for member in ("leaf_value.npy", "split_feature.npy"):
        rewrite(path, member, lambda array: array.astype(array.dtype.newbyteorder(">")))
    model, X = fitted
    assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))
