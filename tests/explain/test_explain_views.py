"""Importance, the table of nodes, the plots and the report."""

import base64
import html
import re
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence, permutation_importance

from gbdt_gpu import (
    Dataset,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    __version__,
    import_model,
)
from gbdt_gpu.cli import main
from gbdt_gpu.explain import plots
from gbdt_gpu.explain.outcomes import Series, outcomes_of
from gbdt_gpu.explain.sample import Sample
from gbdt_gpu.explain.settings import settings_of
from support import censored

matplotlib.use("agg")
SMALL = {"n_estimators": 4, "learning_rate": 0.5, "max_leaf_nodes": 8, "device": "cpu"}
ODD = '<b>$\\frac$ & "日本"\x01'
SHOWN = ODD.replace("\x01", " ")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)),
            ODD: rng.choice(["<i>", "$a$", "c", None], 400),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, 400), "D"),
            "constant": 1.0,
        }
    )
    y = 2 * X["size"].fillna(2) + 3 * X[ODD].isin(["<i>", "$a$"]) + 2 * (X["day"] > "2024-02-10")
    return X, y.rename("<y>")


@pytest.fixture(scope="module")
def model(table):
    return GBDTRegressor(**SMALL).fit(*table, eval_set=[table])


def words_in_pictures(page):
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [list(ElementTree.fromstring(base64.b64decode(one)).itertext()) for one in pictures]


def test_importance_totals_the_splits_of_each_column(table, model):
    by_column = model.trees_to_dataframe().groupby("column")["gain"]
    for kind, totals in (("gain", by_column.sum()), ("split", by_column.count())):
        assert_allclose(model.importance(kind), totals.reindex(table[0].columns, fill_value=0))
    assert_allclose(model.feature_importances_, model.importance() / model.importance().sum())


def test_the_table_of_nodes_routes_rows_as_the_model_does(table, model):
    X = table[0].assign(day=(table[0]["day"] - pd.Timestamp(0)).dt.total_seconds())
    leaves, nodes = model.apply(table[0]), model.trees_to_dataframe("polars")
    for tree in range(model.n_iter_):
        own = nodes.filter(tree=tree).to_dicts()
        visits = np.zeros(len(own), int)
        for row, cells in enumerate(X.to_dict("records")):
            node = own[0]
            while node["leaf"] is None:
                visits[node["node"]] += 1
                if pd.isna(cell := cells[node["column"]]):
                    side = node["missing"]
                elif node["categories"] is None:
                    side = "left" if cell <= node["threshold"] else "right"
                else:
                    side = "left" if cell in node["categories"] else "right"
                child = own[node[side]]
                assert (child["parent"], child["depth"]) == (node["node"], node["depth"] + 1)
                node = child
            visits[node["node"]] += 1
            assert node["leaf"] == leaves[row, tree]
        assert_array_equal(visits, [node["rows"] for node in own])


def test_scikit_learn_inspects_a_model(table, model):
    X, y = table
    curve = partial_dependence(model, X.fillna({"size": 0}), ["size"], grid_resolution=4)
    wanted = [model.predict(X.assign(size=value)).mean() for value in curve["grid_values"][0]]
    assert_allclose(curve["average"][0], wanted)
    classifier = GBDTClassifier(**SMALL).fit(X, y > 3)
    levels = partial_dependence(classifier, X.dropna(), [ODD], categorical_features=[ODD])
    assert levels["grid_values"][0][levels["average"][0].argmin()] == "c"
    drops = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert drops[0] > drops[1] > drops[2] > drops[3] == 0


def test_plots_show_the_models_own_figures(table, model):
    (line,) = model.plot_learning_curve().lines
    assert_array_equal(line.get_ydata(), model.history_["validation_0"]["rmse"])
    bars = model.plot_importance("split", top=2).patches
    assert [bar.get_width() for bar in bars] == sorted(model.importance("split"))[-2:]
    _, own = pyplot.subplots()
    assert model.plot_shap(table[0], ax=own) is own
    assert own.get_yticklabels()[-1].get_text() == "size"
    assert_array_equal(own.collections[-1].get_offsets()[:, 0], model.shap_values(table[0])[:, 0])


def test_a_tree_is_drawn_in_the_users_words(table, model):
    def words(*arguments, **options):
        return "\n".join(text.get_text() for text in model.plot_tree(*arguments, **options).texts)

    whole = "\n".join(words(tree, max_depth=None) for tree in range(2))
    assert "day ≤ 2024-02-10 12:00:00" in whole
    assert re.search(r" in\n\{.*(<i>|c).*\}", whole)
    assert words(max_depth=1).count(" rows") == 3
    unsplit = GBDTRegressor(**SMALL, min_samples_leaf=1000).fit(*table)
    assert [text.get_text()[-8:] for text in unsplit.plot_tree().texts] == ["400 rows"]


def test_users_text_stays_text_in_a_report(table, model, tmp_path):
    report = model.report(*table)
    assert "GBDTRegressor of &lt;y&gt;" in report.html
    assert not re.search(r'<b>|<i>|<y>|<script|href=|src="(?!data:)', report.html)
    pictures = words_in_pictures(report.html)
    assert len(pictures) == 4 + 4
    assert any({SHOWN, "<i>", "$a$", "(missing)"} <= set(words) for words in pictures)
    assert html.unescape(re.search('srcdoc="([^"]*)"', report._repr_html_())[1]) == report.html
    report.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == report.html
    assert not pyplot.get_fignums()


def test_an_unseen_category_is_not_shown_as_missing(table, model):
    X, (_, ax) = table[0].fillna({ODD: "new"})[:40], pyplot.subplots()
    plots.dependence(ax, Sample(model._fit.model, X, 1), 1, 0, "")
    assert ax.get_xticklabels()[-1].get_text() == "(others)"
    assert len(ax.collections[-1].get_offsets()) == (X[ODD] == "new").sum()


WEIGHTS = np.arange(400) % 3


def weighted(metric, *arguments, **options):
    return pytest.approx(metric(*arguments, sample_weight=WEIGHTS, **options))


@pytest.mark.parametrize("kind", ["two classes", "three classes", "labels"])
def test_a_classifiers_report(table, kind):
    X, y = table[0][["size"]], table[1]
    y = {
        "two classes": np.where(y > 3, "yes", "no"),
        "three classes": np.digitize(y, [1, 4]),
        "labels": np.column_stack([y > 1, y > 4]),
    }[kind]
    model = GBDTClassifier(**SMALL).fit(X, y)
    found, chances = model.report(X, y, WEIGHTS).metrics, model.predict_proba(X)
    assert found["accuracy"] == weighted(model.score, X, y)
    if kind == "two classes":
        assert found["AUC"] == weighted(metrics.roc_auc_score, y, chances[:, 1])
    else:
        assert found["mean AUC"] == weighted(metrics.roc_auc_score, y, chances, multi_class="ovr")
    if kind != "labels":
        assert found["log loss"] == weighted(metrics.log_loss, y, chances)


def test_a_report_of_counts_with_an_offset(table):
    X, y, offset = table[0][["size"]], table[1].abs(), np.linspace(0, 1, 400)
    model = GBDTRegressor(**SMALL, loss="poisson").fit(X, y, offset=offset)
    found, expected = model.report(X, y, WEIGHTS, offset).metrics, model.predict(X, offset)
    assert found["deviance"] == weighted(metrics.mean_poisson_deviance, y, expected)
    assert found["actual / expected"] == pytest.approx((WEIGHTS @ y) / (WEIGHTS @ expected))
    assert found["R2"] == weighted(model.score, X, y, offset=offset)


def drawn(chart, model, X, y, weights=None, offset=None):
    _, ax = pyplot.subplots()
    chart(ax, outcomes_of(model, model._fit, X, y, weights, offset, None))
    return ax


def test_a_classifiers_curves_show_its_auc_precision_and_lift(table):
    X, y = table[0][["size"]], table[1] > 3
    model = GBDTClassifier(**SMALL).fit(X, y)
    chances = model.predict_proba(X)[:, 1]
    for chart, metric in [
        (plots.roc, metrics.roc_auc_score),
        (plots.precision_recall, metrics.average_precision_score),
    ]:
        label = drawn(chart, model, X, y, WEIGHTS).lines[0].get_label()
        assert label.endswith(f"{metric(y, chances, sample_weight=WEIGHTS):.3f}")
    lifts, best = drawn(plots.lift, model, X, y).lines[0].get_ydata(), chances == chances.max()
    assert_allclose(lifts[[0, -1]], [y[best].mean() / y.mean(), 1])
    assert len(re.findall("<h2>(ROC|Precision|Lift)", model.report(X, y).html)) == 3
    assert "<h2>ROC" not in model.report(X[y], y[y]).html


def test_an_offset_models_rows_are_grouped_by_rate():
    rng = np.random.default_rng(0)
    X, years = rng.integers(2, size=(400, 1)), rng.lognormal(0, 2, 400)
    y, offset = rng.poisson(years * (1 + X[:, 0])), np.log(years)
    model = GBDTRegressor(**SMALL, loss="poisson").fit(X, y, offset=offset)
    points = drawn(plots.actual_against_expected, model, X, y, None, offset).lines[0].get_xydata()
    assert_allclose(points[:, 0], model.predict([[0], [1]], np.zeros(2)))
    assert_allclose(points[:, 1], np.bincount(X[:, 0], y) / np.bincount(X[:, 0], years))


def test_a_report_states_how_the_model_was_fitted(table):
    rules = {"monotonic_cst": {"size": 1, "day": -1}, "interaction_cst": [["size", ODD]]}
    model = GBDTRegressor(**SMALL, loss="expectile", quantile=0.7, **rules).fit(*table)
    report = model.report(*table)
    stated = dict(re.findall("<th>(.*?)</th><td>(.*?)</td>", report.html))
    assert stated["Loss"] == "expectile, quantile=0.7"
    assert {"n_estimators=4", "min_samples_leaf=20", "subsample=1.0"} <= set(
        stated["Parameters"].split(", ")
    )
    assert stated["Constraints"].startswith("Never falls with size. Never rises with day. Inter")
    assert "&lt;b&gt;" in stated["Constraints"]
    assert stated["Version"].endswith(__version__)
    history = model.fit(*table, eval_set=[table]).history_["validation_0"]["loss"]
    assert report.metrics == {"expectile loss": pytest.approx(history[-1])}


def test_an_imported_models_report_claims_no_parameters():
    X, y = censored(100)
    theirs = HistGradientBoostingRegressor(max_iter=2, learning_rate=0.3).fit(X, y[:, 0])
    model = import_model(theirs)
    stated = settings_of(model, model._fit)
    assert (stated["Parameters"], stated["Constraints"]) == ("n_estimators=2", "None recorded")


def test_a_survival_models_report_has_kaplan_meier_curves():
    X, y = censored(400)
    model = GBDTSurvival(**SMALL).fit(X, y)
    assert model.report(X, y, WEIGHTS).metrics["concordance"] == weighted(model.score, X, y)
    times, shares = drawn(plots.survival, model, X, y).lines[0].get_data()
    risks = model.predict(X)
    lower, upper = y[risks <= np.sort(risks)[99]].T
    curve = stats.ecdf(stats.CensoredData.right_censored(lower, np.isinf(upper))).sf
    assert_allclose(shares, curve.evaluate(times))


def test_a_report_of_quantiles(table):
    X, y = table[0][["size"]], table[1]
    model = GBDTRegressor(**SMALL, loss="quantile", quantile=[0.1, 0.9]).fit(X, y)
    wanted = weighted(metrics.mean_pinball_loss, y, model.predict(X)[:, 1], alpha=0.9)
    assert model.report(X, y, WEIGHTS).metrics["pinball loss, quantile 0.9"] == wanted


def test_groups_have_equal_weight_and_keep_ties_together():
    expected, weights = np.arange(15.0), np.repeat([2.0, 1.0], [5, 10])
    points = Series("", 2 * expected, expected).grouped(weights)
    assert_allclose(points[:, 0], [0, 1, 2, 3, 4, 5.5, 7.5, 9.5, 11.5, 13.5])
    assert_allclose(points[:, 1], 2 * points[:, 0])
    assert_allclose(Series("", expected, np.ones(15), 0.25).grouped(weights), [[1, 2]])


def test_the_command_writes_a_report(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = table[0][["size"]].fillna(2).assign(y=table[1])
    frame.to_csv("data.csv", index=False)
    model = GBDTRegressor(**SMALL).fit(frame[["size"]], frame["y"])
    model.save("model.gbdt")

    def run(output):
        with pytest.raises(SystemExit) as stop:
            main(["report", "model.gbdt", "data.csv", "-o", output])
        return stop.value.code, capsys.readouterr().err

    assert run("report.html") == (0, "Wrote a report on 400 rows to report.html.\n")
    assert (
        f"<dd>{model.score(frame, frame['y']):.4g}</dd>" in (tmp_path / "report.html").read_text()
    )
    assert "also an input" in run("data.csv")[1]
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    status, message = run("other.html")
    assert (status, "gbdt-gpu[plot]" in message) == (1, True)
    assert not (tmp_path / "other.html").exists()


def test_a_rankers_report_shows_its_score(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table[0][["size"]].fillna(0), np.digitize(table[1], [1, 4])
    qid = np.resize(list("abcdefg"), len(y))
    model = GBDTRanker(**SMALL).fit(X, y, qid=qid)
    with pytest.raises(ValueError, match="needs qid"):
        model.report(X, y)
    model.save("model.gbdt")
    X.assign(y=y, id=qid).to_csv("data.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["report", "model.gbdt", "data.csv", "--target=y", "--query=id", "-o", "page.html"])
    page = (tmp_path / "page.html").read_text()
    assert f"<dt>NDCG@10</dt><dd>{model.score(X, y, qid=qid):.4g}</dd>" in page


def test_bad_requests_name_their_cause(table, model):
    X, y = table
    for call, words in [
        (lambda: model.importance("cover"), "kind"),
        (lambda: model.plot_importance(top=0), "top"),
        (lambda: model.plot_tree(4), "tree"),
        (lambda: model.plot_shap(X, output=1), "output"),
        (lambda: model.plot_learning_curve("auc"), "rmse"),
        (lambda: GBDTRegressor(**SMALL).fit(X, y).plot_learning_curve(), "eval_set"),
        (lambda: model.report(X, y[:5]), "inconsistent numbers"),
        (lambda: model.report(X, y * np.nan), "NaN"),
        (lambda: model.report(X, y, qid=np.zeros(400)), "qid"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="not a Dataset"):
        model.report(Dataset(X, device="cpu"), y)
    with pytest.raises(NotFittedError):
        GBDTRegressor().shap_values(X)
