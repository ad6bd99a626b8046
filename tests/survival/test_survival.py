"""The survival losses against their definitions, and the estimator against its peers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import gbdt_gpu
from gbdt_gpu import Dataset, GBDTSurvival, runtime
from gbdt_gpu.backends import open_backend
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.registry import Family, make_loss
from gbdt_gpu.losses.survival.concordance import Concordance
from support import censored, saved_bytes, weights_for

SMALL = {"n_estimators": 4, "max_leaf_nodes": 6, "learning_rate": 0.4, "device": "cpu"}
TIMES = {  # from the median and the scale
    "lognormal": lambda median, s: stats.lognorm(s, scale=median),
    "loglogistic": lambda median, s: stats.fisk(1 / s, scale=median),
    "weibull": lambda median, s: stats.weibull_min(1 / s, scale=median / np.log(2) ** s),
}
MODELS = {"cox": {}, **{name: {"loss": "aft", "distribution": name} for name in TIMES}}


def problem(name, rows=200, **parameters):
    """A model, X and y. Cox's times are rounded, so that some are tied."""
    X, y = censored(rows, every_kind=name != "cox")
    return GBDTSurvival(**SMALL | MODELS[name] | parameters), X, y.round(1) if name == "cox" else y


def structured(y):
    return np.rec.fromarrays([np.isfinite(y[:, 1]), y[:, 0]], names="died,days")


def total_loss(name, y, weights, scores, scale):
    lower, upper = y.T
    if name == "cox":
        at_risk = (lower[:, None] <= lower) @ (weights * np.exp(scores))
        return (weights * (lower == upper)) @ (np.log(at_risk) - scores)
    time = TIMES[name](np.exp(scores), scale)
    with np.errstate(all="ignore"):
        chances = np.where(lower == upper, time.pdf(lower), time.sf(lower) - time.sf(upper))
    return -weights @ np.log(chances)


def derivatives(model, y, weights, scores):
    """The gradients and hessians that the loss emits, in true units."""
    labels = Labels(y.T, weights, scores[:, None])
    loss = make_loss(Family.SURVIVAL, model.get_params(), labels)
    with open_backend("cpu", 1) as host:
        (g,), (h,) = loss.starting_derivatives(host, labels, np.zeros(1))
    return g / loss.g_scale, h / loss.h_scale


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_match_finite_differences(name):
    model, X, y = problem(name, 40, scale="auto" if name == "cox" else 0.9)
    weights, scores, step = weights_for(X) / 2, X[:, 3] / 2, 1e-3
    low, middle, high = (
        np.array([total_loss(name, y, weights, scores + nudge, 0.9) for nudge in by * np.eye(40)])
        for by in (-step, 0, step)
    )
    (g, h), curvature = derivatives(model, y, weights, scores), (high - 2 * middle + low) / step**2
    assert_allclose(g, (high - low) / (2 * step), rtol=1e-4, atol=1e-5)
    if name == "cox":
        assert (h >= curvature - 1e-5).all()
        assert h.sum() == pytest.approx(weights @ np.isfinite(y[:, 1]))
    else:
        assert_allclose(h, curvature, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", TIMES)
def test_a_time_far_out_in_a_tail_still_pulls_its_score(name):
    model, *_ = problem(name, scale=0.01)
    y = np.array([[9, 9], [9, 9 + 1e-12], [9, 10], [9, np.inf], [0.1, 0.1], [0.1, 0.2], [0, 0.1]])
    g, h = derivatives(model, y, None, np.zeros(len(y)))
    assert_array_equal(np.sign(g), [-1, -1, -1, -1, 1, 1, 1])
    assert np.isfinite(g + h).all()
    assert (h > 0).all()


@pytest.mark.parametrize("name", TIMES)
def test_the_starting_score_and_scale_are_the_likeliest(name):
    model, X, y = problem(name)
    weights, offset = weights_for(X) / 2, X[:, 1] / 2 + 3
    labels = Labels(y.T, weights, offset[:, None])
    start, scale = make_loss(Family.SURVIVAL, model.get_params(), labels).best_start(labels, True)
    best = optimize.minimize(
        lambda at: total_loss(name, y, weights, offset + at[0], np.exp(at[1])), [-3, 0]
    ).x
    assert_allclose([start, np.log(scale)], best, atol=2e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_history_holds_the_loss_and_concordance(name):
    scale = "auto" if name == "cox" else 0.7
    model, X, y = problem(name, 900, scale=scale, eval_metric=["loss", "concordance"])
    held = Dataset(X[200:], y[200:], sample_weight=(weights := 7 * weights_for(X[200:])))
    history = model.fit(X[:200], y[:200], eval_set=[held]).history_["validation_0"]
    total = total_loss(name, y[200:], weights, model.shap_values(held).sum(axis=1), scale)
    count = weights @ np.isfinite(y[200:, 1]) if name == "cox" else weights.sum()
    assert history["loss"][-1] == pytest.approx(total / count, rel=1e-6)
    assert history["concordance"][-1] == pytest.approx(model.score(held))
    assert model.score(held) > 0.7


def test_concordance_counts_the_pairs_whose_order_is_known():
    X, y = censored(150, every_kind=True)
    (lower, upper), risks, weights = np.ceil(2 * y.T), X[:, 0].round(), weights_for(X)
    is_first = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = is_first * np.outer(weights, weights)
    wanted = (pairs * (np.sign(risks[:, None] - risks) + 1) / 2).sum() / pairs.sum()
    assert Concordance(np.array([lower, upper]), weights)(risks) == pytest.approx(wanted)


@pytest.mark.parametrize("name", TIMES)
def test_curves_are_those_of_the_distribution(name):
    model, X, y = problem(name)
    times = [0, 1e-3, 0.5, 2, 40]
    wanted = TIMES[name](model.fit(X, y).predict(X)[:, None], model.scale_).sf(times)
    assert_allclose(model.predict_survival(X, times), wanted, rtol=1e-9, atol=1e-15)


def test_a_baseline_of_many_times_is_thinned_and_stays_close():
    model, *_ = problem("cox")
    X, y = censored(2500)
    risks, times = np.exp(model.fit(X, y).predict(X)), np.linspace(0, 9, 50)
    events = y[np.isfinite(y[:, 1]), :1]
    hazards = (1 / ((events <= y[:, 0]) @ risks)) @ (events <= times)
    assert len(model._fit.loss_state["curves"]["times"]) == 1000 < len(events)
    assert_allclose(model.predict_survival(X, times), np.exp(-np.outer(risks, hazards)), atol=0.02)


TOLERANCE = {"cox": 0.1, "aft": 0.06}  # these hazards are not in proportion


@pytest.mark.parametrize("loss", TOLERANCE)
def test_a_default_fit_gives_curves_that_come_true(loss):
    X, y = censored(1500, share=0.5)
    new, times = censored(8000, seed=1, share=0)
    model = GBDTSurvival(loss=loss, learning_rate=0.15, max_leaf_nodes=6, device="cpu").fit(X, y)
    chances, outlasts = model.predict_survival(new, 1.0)[:, 0], times[:, 0] > 1
    for rows in np.array_split(np.argsort(chances), 4):
        assert chances[rows].mean() == pytest.approx(outlasts[rows].mean(), abs=TOLERANCE[loss])


def test_scikit_survival_agrees_and_takes_the_estimator():
    metrics = pytest.importorskip("sksurv.metrics")
    from sksurv.linear_model.coxph import BreslowEstimator

    model, X, y = problem("cox")
    y, times = structured(y), [0.3, 0.35, 1.0, 2.5]
    risks = model.fit(X, y).predict(X)
    wanted = metrics.concordance_index_censored(y.died, y.days, risks)[0]
    assert model.score(X, y) == pytest.approx(wanted)
    curves = BreslowEstimator().fit(risks, y.died, y.days).get_survival_function(risks)
    assert_allclose(model.predict_survival(X, times), [curve(times) for curve in curves])
    y = structured(censored(200)[1])
    assert metrics.as_concordance_index_ipcw_scorer(model, tau=2).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_concordance_is_level_with_xgboosts(loss):
    (X, y), (new, truth) = censored(1500), censored(3000, seed=1)
    ours = GBDTSurvival(loss=loss, n_estimators=60, max_leaf_nodes=8, device="cpu").fit(X, y)
    rows = xgboost.DMatrix(X, np.where(np.isinf(y[:, 1]), -y[:, 0], y[:, 0]))
    rows.set_info(label_lower_bound=y[:, 0], label_upper_bound=y[:, 1])
    parameters = {"objective": f"survival:{loss}", "eta": 0.1, "max_depth": 3, "nthread": 1}
    theirs = xgboost.train(parameters, rows, 60).predict(xgboost.DMatrix(new))
    level = Concordance(truth.T, None)(theirs if loss == "cox" else -theirs)
    assert ours.score(new, truth) > level - 0.005


@pytest.mark.parametrize("name", ["cox", "weibull"])
def test_files_pickles_and_the_runtime_keep_the_curves(name, tmp_path):
    model, X, y = problem(name)
    model.fit(X, y, offset=(offset := X[:, 3])).save(path := tmp_path / "model.gbdt")
    curves = model.predict_survival(X, [0.5, 2], offset)
    for other in gbdt_gpu.load(path), pickle.loads(pickle.dumps(model)), runtime.load(path):
        assert_array_equal(other.predict(X, offset), model.predict(X, offset))
        assert_array_equal(other.predict_survival(X, [0.5, 2], offset), curves)


@pytest.mark.parametrize("name", ["cox", "lognormal"])
def test_every_form_of_the_rows_gives_one_model(name):
    model, *_ = problem(name)
    X, y = censored(200)
    wanted = saved_bytes(model.fit(X, y))
    batches = [(X[:70], structured(y[:70])), (X[70:], structured(y[70:]))]
    for table, target in (X, structured(y)), (X, pd.DataFrame(y)), (Dataset(X, y), None):
        assert saved_bytes(model.fit(table, target)) == wanted
    assert saved_bytes(model.fit(Dataset.from_batches(batches))) == wanted
    assert_array_equal(model.predict(X), clone(model).fit(sparse.csr_array(X), y).predict(X))
    folds = [gbdt_gpu.cross_validate(model, X, own, cv=2).scores for own in (y, structured(y))]
    assert_allclose(*folds, atol=0.05)
    traced = gbdt_gpu.cross_validate(model, X, y, cv=2, scoring="concordance")
    assert_allclose(traced.curves["concordance"][:, -1], folds[0])
    assert cross_val_score(model, X, structured(y), cv=2).min() > 0.65


@pytest.mark.parametrize("name", ["cox", "loglogistic"])
def test_a_weight_acts_as_repeated_rows(name):
    model, X, y = problem(name, min_samples_leaf=1, n_estimators=2)
    model.set_params(scale="auto" if name == "cox" else 0.6)
    X, repeats = X.round(), np.arange(len(y)) % 4
    wanted = model.fit(X.repeat(repeats, 0), y.repeat(repeats, 0)).predict_survival(X, [0.5, 2])
    assert_allclose(model.fit(X, y, repeats).predict_survival(X, [0.5, 2]), wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["cox", "weibull"])
def test_a_model_taken_during_a_fit_gets_its_curves_when_it_is_finished(name):
    taken = []
    model, X, y = problem(name, callbacks=[lambda now: taken.append(now.snapshot())])
    wanted = model.fit(X, y).predict_survival(X, [1])
    with pytest.raises(ValueError, match="when a fit ends"):
        taken[1].predict_survival(X, [1])
    resumed = taken[1].set_params(warm_start=True, callbacks=None).fit(X, y)
    assert_array_equal(resumed.predict_survival(X, [1]), wanted)
    resumed.set_params(n_estimators=6).fit(X[:150], y[:150])
    assert_allclose(resumed.predict_survival(X, [1]).mean(), wanted.mean(), atol=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_odd_but_valid_times_give_finite_curves(name):
    model, X, y = problem(name, 60, min_samples_leaf=1, learning_rate=1, n_estimators=30)
    exact = np.exp(9 * X[:, [0, 0]])
    one_event = np.column_stack([exact[:, 0], np.where(np.arange(60), np.inf, exact[:, 0])])
    for bounds in np.full_like(y, 5), exact, one_event, y * 1e200, y * 1e-200:
        curves = model.fit(X, bounds).predict_survival(X, [0, 1, 1e300])
        assert ((curves >= 0) & (curves <= 1)).all()
        assert (np.diff(curves) <= 0).all()


def test_bad_input_names_its_cause():
    (X, y), (_, intervals) = censored(100), censored(100, every_kind=True)
    time, event = y[:, 0] + 1, np.isfinite(y[:, 1])
    for parameters, target, words in [
        ({}, time, "structured array"),
        ({}, np.column_stack([time, event]), "bounds that fall"),
        ({}, np.column_stack([event, time]), "event flag"),
        ({}, np.rec.fromarrays([time, event]), "first field"),
        ({}, np.column_stack([time, time * np.inf]), "no event"),
        ({}, np.column_stack([time, np.where(event, time, np.nan)]), "upper bound"),
        ({}, y - 1, "zero or more"),
        ({}, intervals, "loss='aft' takes any"),
        ({"loss": "aft"}, y.round(), "above 0"),
        ({"loss": "aft", "distribution": "normal"}, y, "'weibull'"),
        ({"scale": 1.0}, y, "applies to loss='aft'"),
        ({"eval_metric": "rmse"}, y, "concordance"),
    ]:
        with pytest.raises(ValueError, match=words):
            GBDTSurvival(**SMALL | parameters).fit(X, target)
    model = GBDTSurvival(**SMALL).fit(X, y)
    for times in [], [-1], [np.nan], [[1]]:
        with pytest.raises(ValueError, match="times must"):
            model.predict_survival(X, times)
    with pytest.raises(ValueError, match="outlast"):
        model.score(X, np.ones_like(y))


@pytest.mark.parametrize("name", ["cox", "lognormal", "weibull"])
def test_the_gpu_gives_the_same_bits(gpu, name):
    model, X, y = problem(name, gpu.size(600, 300_000), n_estimators=gpu.size(1, 10))
    model.set_params(max_leaf_nodes=3, eval_metric=["loss", "concordance"])
    data = Dataset(X, y, sample_weight=weights_for(X), offset=X[:, 3], device="cpu")
    cpu, cuda = (
        clone(model).set_params(device=device).fit(data, eval_set=[data[:90]])
        for device in ("cpu", "cuda")
    )
    assert saved_bytes(cpu) == saved_bytes(cuda)
    assert_array_equal(*(each.predict_survival(data[:9], [1]) for each in (cpu, cuda)))
