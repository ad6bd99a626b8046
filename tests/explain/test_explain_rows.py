"""Explanations of single rows: their top reasons, and the `shap` package's Explanation."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, import_model
from gbdt_gpu.cli import main
from gbdt_gpu.explain import reasons
from support import derivable

matplotlib.use("agg")
SMALL = {"n_estimators": 8, "learning_rate": 0.5, "max_leaf_nodes": 8, "device": "cpu"}


@pytest.fixture(scope="module")
def table():
    X, y = derivable(300)
    days = np.arange(300) % 7
    X["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).where(days > 0)
    X["color"], X["size"] = X["color"].where(np.arange(300) % 9 > 0), pd.Categorical(days % 3)
    return X, y + 3 * X["color"].isna() + days / 2 + 2 * (days % 3)


@pytest.fixture(scope="module")
def model(table):
    return GBDTRegressor(**SMALL, derived_features=["projections", "pairs"]).fit(*table)


@pytest.mark.parametrize(("direction", "sign"), [("both", None), ("up", 1), ("down", -1)])
def test_reasons_are_the_largest_shap_values(table, model, direction, sign, monkeypatch):
    X = table[0]
    monkeypatch.setattr(reasons, "VALUES_AT_ONCE", 1300)  # so that the rows come in parts
    found, values = model.reasons(X, 7, direction), model.shap_values(X)[:, :-1]
    strengths = np.abs(values) if sign is None else (sign * values).clip(min=0)
    assert_array_equal(found.filter(like="shap_").abs(), -np.sort(-strengths)[:, :7])
    for rank in 1, 7:
        named = found[f"reason_{rank}"].notna()
        assert_array_equal(named, found[f"shap_{rank}"] != 0)
        columns = X.columns.get_indexer(found[f"reason_{rank}"][named])
        assert_array_equal(values[named, columns], found[f"shap_{rank}"][named])


def test_reasons_show_each_cell_as_it_was_given(table, model):
    X = table[0].iloc[:3, ::-1].assign(color=[None, "violet", "r"], a=[1.25, np.nan, -3e-7])
    rows = model.reasons(X, top=99, backend="polars").rows()
    shown = [dict(zip(row[::3], row[1::3], strict=True)) for row in rows]
    assert [[own[name] for own in shown] for name in ("color", "a", "day", "size")] == [
        ["(missing)", "violet", "r"],
        ["1.25", "(missing)", "-3e-07"],
        ["(missing)", "2024-01-02", "2024-01-03"],
        ["0", "1", "2"],
    ]


def test_a_float32_is_shown_with_its_own_digits():
    X = np.array([[0.1], [16_777_215]] * 30, np.float32)
    model = GBDTRegressor(**SMALL).fit(X, X[:, 0])
    assert [*map(float, model.reasons(X[:2]).value_1)] == [0.1, 16_777_215]


def test_a_classifiers_reasons_are_for_the_predicted_class(table):
    X, y = sparse.csr_array(table[0].iloc[:, :6].fillna(0)), np.digitize(table[1], [2, 5])
    model = GBDTClassifier(**SMALL, multi_strategy="multi_output_tree").fit(X, y)
    values = model.shap_values(X)[:, :-1].max(axis=1).clip(min=0)
    assert_array_equal(model.reasons(X, 1, "up").shap_1, values[np.arange(300), model.predict(X)])
    assert_array_equal(model.reasons(X, 1, "up", output=2).shap_1, values[:, 2])


@pytest.mark.parametrize("cuts", [[3], [2, 5]])
def test_an_imported_forests_reasons_are_for_the_same_class(table, cuts):
    X, y = table[0][["a", "b"]], np.digitize(table[1], cuts)
    model = import_model(RandomForestClassifier(2, max_depth=3, random_state=0).fit(X, y))
    values = model.shap_values(X)[:, :-1].max(axis=1).clip(min=0)
    explained = model.predict(X) if len(cuts) > 1 else 1
    assert_array_equal(model.reasons(X, 1, "up").shap_1, values[np.arange(300), explained])


def test_the_command_writes_reasons(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, offset = table[0].drop(columns="size"), np.linspace(0, 1, 300)
    model = GBDTRegressor(**SMALL).fit(X, table[1], offset=offset)
    model.save("model.gbdt")
    X.assign(base=offset).to_csv("rows.csv", index=False)
    command = ["predict", "model.gbdt", "rows.csv", "--offset=base", "--direction=down"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--reasons=5"])
    wanted = model.reasons(X, 5, "down", offset=offset)
    written = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=dict(wanted.dtypes))
    pd.testing.assert_frame_equal(written.iloc[:, 1:], wanted)
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--reasons=9", "-o", "out.parquet"])
    assert_array_equal(pd.read_parquet("out.parquet").reason_5.isna(), wanted.reason_5.isna())
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "only with --reasons" in capsys.readouterr().err


def test_bad_requests_name_their_cause(table, model, monkeypatch):
    for options in {"top": 0}, {"direction": "left"}, {"output": 1}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            model.reasons(table[0], **options)
    with pytest.raises(TypeError, match="not a Dataset"):
        model.reasons(Dataset(table[0], device="cpu"))
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        model.explain(table[0])


def labels_of(plot, *arguments, **options):
    """Draw one of shap's plots, and return its text."""
    plot(*arguments, **options, show=False)
    pyplot.gcf().draw_without_rendering()
    texts = [text.get_text() for text in pyplot.gcf().findobj(matplotlib.text.Text)]
    pyplot.close("all")
    return "\n".join(texts)


def test_shaps_plots_take_an_explanation_with_text_dates_and_missing_values(table, model):
    shap = pytest.importorskip("shap")
    X, plots = table[0][:40], shap.plots
    whole = model.explain(X)
    assert_allclose(whole.values.sum(axis=1) + whole.base_values, model.predict(X))
    for plot in plots.beeswarm, plots.bar, plots.violin, plots.heatmap, shap.summary_plot:
        assert "color" in labels_of(plot, whole)
    for plot in plots.waterfall, plots.bar:
        assert "(missing) = color" in labels_of(plot, whole[0], max_display=11)
    assert "color = (missing)" in labels_of(plots.force, whole[0], matplotlib=True)
    assert "(missing)" in plots.force(whole).html()
    assert "(missing)" in labels_of(plots.scatter, whole[:, "color"], color=whole)
    assert "2024-01-02" in labels_of(plots.scatter, whole[:, "day"], color=whole[:, "color"])
    assert "2024-01-02" in labels_of(plots.scatter, whole[:, "c"], color=whole[:, "day"])
    arrays = whole.base_values[0], whole.values, whole.display_data, whole.feature_names
    assert "color" in labels_of(plots.decision, *arrays)
    priced = model.explain(X[:1].assign(color="$5_ or #$"))[0]
    assert "5_ or #" in labels_of(plots.waterfall, priced, max_display=11)
    pairs = model.shap_interaction_values(X)[:, :-1, :-1]
    assert "interaction" in labels_of(shap.summary_plot, pairs, whole.data, max_display=2)


def test_an_explanation_of_several_classes_is_indexed_by_their_names(table):
    shap = pytest.importorskip("shap")
    X, y = table[0], np.array(["low", "mid", "top"])[np.digitize(table[1], [2, 5])]
    model = GBDTClassifier(**SMALL, multi_strategy="multi_output_tree").fit(X, y)
    for rows in 1, 3, 10, 40:  # shap tells some axes apart by their lengths
        own = model.explain(X[:rows])[:, :, "class mid"]
        scores = model.decision_function(X[:rows])[:, 1]
        assert_allclose(own.values.sum(axis=1) + own.base_values, scores)
    assert "(missing) = color" in labels_of(shap.plots.waterfall, own[0], max_display=11)
    assert "color" in labels_of(shap.plots.beeswarm, own, max_display=11)
