"""A forest with vector leaves acts as one with a copy of each such tree for every output."""

import copy
import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

import gbdt_gpu
from gbdt_gpu import GBDTClassifier, runtime
from gbdt_kernels.rules.records import EVERY_OUTPUT
from support import saved_bytes, table

CLASSES, ROUNDS, VECTOR_ROUNDS = 6, 5, (0, 2, 3)
X, NUMBERS = table(400, missing=0.05)


def with_model(estimator, model):
    estimator = copy.copy(estimator)
    estimator._fit = replace(estimator._fit, model=model)
    return estimator


@pytest.fixture(scope="module")
def mixed():
    y = NUMBERS.argsort().argsort() * CLASSES // len(X)
    fitted = GBDTClassifier(n_estimators=ROUNDS, max_leaf_nodes=7, device="cpu").fit(X, y)
    model, rng, trees = fitted._fit.model, np.random.default_rng(0), []
    for round_ in range(ROUNDS):
        own = model.trees(round_, round_ + 1)
        if round_ in VECTOR_ROUNDS:
            values = rng.normal(size=(len(own[round_].values), CLASSES))
            own = [own[round_]._replace(output=EVERY_OUTPUT, values=values)]
        trees += own
    return with_model(fitted, model.with_trees(trees))


@pytest.fixture(scope="module")
def plain(mixed):
    return with_model(mixed, mixed._fit.model.by_output())


def test_rounds_may_be_of_both_kinds(mixed, plain):
    assert mixed.n_iter_ == plain.n_iter_ == ROUNDS
    assert len(mixed._fit.model.trees()) == 3 + 2 * CLASSES
    assert len(plain._fit.model.trees()) == ROUNDS * CLASSES
    np.testing.assert_allclose(mixed.importance(), plain.importance())


@pytest.mark.parametrize("rows", [1, 3, 30, 70, 400])
def test_every_size_of_batch_gives_the_same_bits(mixed, plain, rows, tmp_path):
    expected = plain.decision_function(X[:rows])
    assert (mixed.decision_function(X[:rows]) == expected).all()
    assert (mixed.decision_function(csr_array(X[:rows])) == expected).all()
    mixed.save(tmp_path / "model")
    assert (runtime.load(tmp_path / "model").decision_function(X[:rows]) == expected).all()


def test_the_runtime_gives_the_same_bits_for_many_rows(mixed, tmp_path):
    mixed.save(tmp_path / "model")
    many = np.tile(X, (6, 1))
    assert (runtime.load(tmp_path / "model").predict_proba(many) == mixed.predict_proba(many)).all()


def test_a_forest_may_be_run_in_turns(mixed, monkeypatch):
    expected = mixed.decision_function(X), mixed.apply(X), mixed.shap_values(X)
    monkeypatch.setattr("gbdt_gpu.backends.cpu.backend.WORK_PER_CALL", 5000)
    monkeypatch.setattr("gbdt_gpu.backends.cpu.explainer.LEAVES_PER_TURN", 20)
    found = mixed.decision_function(X), mixed.apply(X), mixed.shap_values(X)
    assert all(map(np.array_equal, found, expected))


@pytest.mark.parametrize(
    "method", ["predict_proba", "apply", "shap_values", "shap_interaction_values"]
)
def test_each_device_gives_the_same_bits(mixed, plain, device, method):
    found = getattr(copy.copy(mixed).set_params(device=device), method)(X[:20])
    assert np.array_equal(found, getattr(mixed, method)(X[:20]))
    rounding = 1e-13 * method.startswith("shap")  # which add in another order
    np.testing.assert_allclose(found, getattr(plain, method)(X[:20]), rtol=0, atol=rounding)


def test_a_stage_is_a_round(mixed, plain):
    stages = [list(model.staged_predict_proba(X)) for model in (mixed, plain)]
    assert np.array_equal(*stages)


def test_only_vector_leaves_need_format_2(mixed, plain):
    for model, version in ((mixed, 2), (plain, 1)):
        header = zipfile.ZipFile(io.BytesIO(saved_bytes(model))).read("model.json")
        assert json.loads(header)["format"] == version
    assert saved_bytes(pickle.loads(pickle.dumps(mixed))) == saved_bytes(mixed)


@pytest.mark.parametrize("outputs", [(0, -1), (-1, -1), (-2, 0)])
def test_a_file_with_a_broken_round_is_refused(mixed, outputs, tmp_path):
    model = mixed._fit.model
    with zipfile.ZipFile(io.BytesIO(saved_bytes(mixed))) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    np.save(buffer := io.BytesIO(), np.append(outputs, model.forest.outputs[2:]))
    with zipfile.ZipFile(tmp_path / "model", "w") as broken:
        for name, content in (members | {"tree_output.npy": buffer.getvalue()}).items():
            broken.writestr(name, content)
    with pytest.raises(ValueError, match=r"incomplete|wrong score"):
        gbdt_gpu.load(tmp_path / "model")


def test_the_table_lists_a_vector_leaf_for_each_output(mixed):
    nodes, tree = mixed.trees_to_dataframe().query("tree == 0"), mixed._fit.model.tree(0)
    assert nodes[nodes["leaf"].isna()]["output"].tolist() == [-1] * len(tree.splits)
    values = nodes.dropna(subset="leaf").pivot(index="leaf", columns="output", values="value")
    assert np.array_equal(values, tree.values)


def test_the_plot_shows_a_vector_leafs_largest_values(mixed):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ax, values = mixed.plot_tree(0, max_depth=None), mixed._fit.model.tree(0).values[0]
    largest = np.abs(values).argmax()
    start = f"[{largest}] {values[largest]:+.3g}"
    assert any(t.get_text().startswith(start) and "3 more" in t.get_text() for t in ax.texts)
    pyplot.close(ax.figure)


def test_lightgbm_scores_the_export_alike(mixed, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    mixed.to_lightgbm(tmp_path / "model.txt")
    found = lightgbm.Booster(model_file=tmp_path / "model.txt").predict(X)
    np.testing.assert_allclose(found, mixed.predict_proba(X), atol=1e-12)


def test_onnx_scores_the_export_alike(mixed, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    mixed.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["scores"], {session.get_inputs()[0].name: X})
    np.testing.assert_allclose(found, mixed.decision_function(X), atol=1e-12)
