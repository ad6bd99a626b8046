"""Each loss against its definition, a brute-force minimiser, and other libraries."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.model_selection import KFold

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor
from gbdt_gpu.losses.base import Loss
from support import PROBLEMS, outputs, problem, table, trees, weights_for


def pinball(level):
    return lambda y, s: np.maximum(level * (y - s[0]), (level - 1) * (y - s[0]))


def tweedie(p):
    return lambda y, s: np.exp((2 - p) * s[0]) / (2 - p) - y * np.exp((1 - p) * s[0]) / (1 - p)


# Each row's loss, from its target and the scores [output, row].
DEFINITIONS = {
    "squared_error": lambda y, s: (y - s[0]) ** 2 / 2,
    "absolute_error": lambda y, s: np.abs(y - s[0]),
    "quantile": pinball(0.8),
    "expectile": lambda y, s: 2 * np.where(y > s[0], 0.8, 0.2) * (y - s[0]) ** 2,
    "cross_entropy": lambda y, s: np.logaddexp(0, s[0]) - y * s[0],
    "poisson": lambda y, s: np.exp(s[0]) - y * s[0],
    "gamma": lambda y, s: s[0] + y * np.exp(-s[0]),
    "tweedie": tweedie(1.3),
    "binary": lambda y, s: np.logaddexp(0, s[0]) - y * s[0],
    "exponential": lambda y, s: np.exp((1 - 2 * y) * s[0]),
    "multiclass": lambda y, s: special.logsumexp(s, axis=0) - np.choose(y, s),
    "normal": lambda y, s: -stats.norm.logpdf(y, s[0], np.exp(s[1])),
    "lognormal": lambda y, s: -stats.lognorm.logpdf(y, np.exp(s[1]), scale=np.exp(s[0])),
}
OUTPUTS = {"multiclass": 3, "normal": 2, "lognormal": 2}


def first_round(name, **parameters):
    """A model of one full step, from scores that differ by row."""
    model, X, y = problem(name, n_estimators=1, learning_rate=1, max_leaf_nodes=6, **parameters)
    offset = np.random.default_rng(1).normal(0, 0.4, (len(y), OUTPUTS.get(name, 1)))
    model.fit(X, y, weights_for(X), offset)
    return model, X, y, weights_for(X), (offset + model._fit.model.base_scores).T


def differences(loss, y, scores, output, step=1e-4):
    nudge = step * (np.arange(len(scores)) == output)[:, None]
    low, middle, high = (loss(y, scores + sign * nudge) for sign in (-1, 0, 1))
    return (high - low) / (2 * step), (high - 2 * middle + low) / step**2


@pytest.mark.parametrize("name", DEFINITIONS)
def test_derivatives_match_finite_differences(name, monkeypatch):
    emitted, bind = [], Loss.gradient_step

    def watch(loss, placed):
        bind(loss, placed)()
        grad_hess = placed.rows.grad_hess[:, : len(placed.host), None].view(np.float32)
        emitted.extend((g, h, loss.score_unit(k)) for k, (g, h) in enumerate(grad_hess.mT.copy()))

    monkeypatch.setattr(Loss, "gradient_step", lambda loss, placed: lambda: watch(loss, placed))
    _, _, y, weights, scores = first_round(name)
    assert len(emitted) == len(scores)
    for output, (g, h, unit) in enumerate(emitted):
        slope, curvature = differences(DEFINITIONS[name], y, scores, output)
        if name in ("absolute_error", "quantile"):  # a line search sets the step, so any unit does
            smooth = np.abs(y - scores[0]) > 1e-3
            ratios = g[smooth] / (weights * slope)[smooth]
            assert ratios.min() > 0
            assert_allclose(ratios, ratios[0], rtol=1e-5)
            continue
        if name.endswith("normal"):  # Fisher's information, for a natural gradient
            curvature = np.full(len(y), 2.0) if output else np.exp(-2 * scores[1])
        curvature *= 3 / 2 if name == "multiclass" else 1
        assert_allclose(g / h * unit, slope / curvature, rtol=1e-4, atol=1e-5)
        assert_allclose(h / h.sum(), weights * curvature / (weights @ curvature), rtol=1e-4)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_the_starting_score_minimises_the_loss_given_the_offset(name):
    _, _, y, weights, scores = first_round(name)
    least = weights @ DEFINITIONS[name](y, scores)
    for nudge in np.concatenate([np.eye(len(scores)), -np.eye(len(scores))]):
        assert weights @ DEFINITIONS[name](y, scores + 1e-4 * nudge[:, None]) >= least


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "quantile", "huber"])
def test_each_leaf_minimises_the_weighted_loss_of_its_rows(name):
    model, X, y, weights, scores = first_round(name)
    sizes = np.abs(y - scores[0])
    threshold = np.quantile(sizes, 0.9, weights=weights, method="inverted_cdf")
    loss = DEFINITIONS.get(name, lambda y, s: special.huber(threshold, y - s[0]))
    leaves, values = model.apply(X)[:, 0], trees(model)[0].values
    assert len(values) == 6
    for leaf, value in enumerate(values):

        def total(step, rows=leaves == leaf):
            return weights[rows] @ loss(y[rows], scores[:, rows] + step)

        best = optimize.minimize_scalar(total, bounds=(-9, 9), options={"xatol": 1e-9})
        assert total(value) <= best.fun * (1 + 1e-6)


def weighted_metric(name, metric, y, model, data):
    weights, predicted = data.sample_weight, outputs(model, data)
    options = {"sample_weight": weights}
    if metric in ("rmse", "mae"):
        error = np.average(np.abs(y - predicted).T ** (1 + (metric == "rmse")), -1, weights).mean()
        return np.sqrt(error) if metric == "rmse" else error
    if metric == "auc":
        return metrics.roc_auc_score(y, model.decision_function(data), **options)
    if metric == "accuracy":
        return np.average((model.predict(data) == y).T, -1, weights).mean()
    if name in ("poisson", "gamma", "tweedie"):
        power = {"poisson": 1, "gamma": 2, "tweedie": 1.3}[name]
        return metrics.mean_tweedie_deviance(y, predicted, power=power, **options)
    if name.endswith("normal"):
        model.set_params(spread_factor=1)
        return -np.average(model.predict_distribution(data).logpdf(y), weights=weights)
    if name == "squared_error":
        return metrics.mean_squared_error(y, predicted, **options)
    scores = model._predict(data, None, model._fit.decisions).reshape(len(y), -1).T
    return np.average(DEFINITIONS[name](y, scores), weights=weights)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        *((name, "loss") for name in DEFINITIONS),
        *((name, m) for name in ("targets", "poisson", "lognormal") for m in ("rmse", "mae")),
        *((name, m) for name in ("binary", "multilabel") for m in ("auc", "accuracy")),
        ("multiclass", "accuracy"),
    ],
)
def test_the_history_holds_the_metric_of_the_predictions(name, metric):
    model, X, y = problem(name, 5400, eval_metric=metric)
    held = Dataset(X[400:], y[400:], sample_weight=weights_for(X[400:]))
    history = model.fit(X[:400], y[:400], eval_set=[held]).history_["validation_0"][metric]
    assert len(history) == 5
    assert history[-1] == pytest.approx(weighted_metric(name, metric, y[400:], model, held), 1e-6)


def peer_of(name):
    shared = {"n_estimators": 60, "learning_rate": 0.15}
    if name in ("huber", "exponential"):
        estimator = GradientBoostingRegressor if name == "huber" else GradientBoostingClassifier
        trees = {"max_leaf_nodes": 8, "max_depth": None, "min_samples_leaf": 20}
        return estimator(loss=name, **shared, **trees, random_state=0)
    shared |= {"num_leaves": 8, "n_jobs": 1, "verbose": -1}
    if name in ("binary", "multiclass"):
        return lightgbm.LGBMClassifier(**shared)
    objective = {"squared_error": "l2", "absolute_error": "l1"}.get(name, name)
    options = {"alpha": 0.8, "tweedie_variance_power": 1.3, "poisson_max_delta_step": 1e-9}
    return lightgbm.LGBMRegressor(objective=objective, **shared, **options)


HELD_OUT = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": lambda y, predicted: special.huber(0.7, y - predicted).mean(),
    "quantile": lambda y, predicted: metrics.mean_pinball_loss(y, predicted, alpha=0.8),
    "cross_entropy": lambda y, p: -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": lambda y, predicted: metrics.mean_tweedie_deviance(y, predicted, power=1.3),
    "binary": metrics.log_loss,
    "exponential": metrics.log_loss,
    "multiclass": metrics.log_loss,
}


@pytest.mark.parametrize("name", HELD_OUT)
def test_held_out_loss_is_within_two_percent_of_a_peers(name):
    model, X, y = problem(name, 14_000, n_estimators=60, learning_rate=0.15, max_leaf_nodes=8)
    ours, theirs = (
        HELD_OUT[name](y[4000:], outputs(each.fit(X[:4000], y[:4000]), X[4000:]))
        for each in (model, peer_of(name))
    )
    assert ours <= 1.02 * theirs


@pytest.mark.parametrize("name", sorted(PROBLEMS.keys() - {"huber"}))
def test_training_loss_never_rises(name):
    model, X, y = problem(name, missing=0.1, n_estimators=25, eval_metric="loss")
    history = model.fit(X, y, eval_set=[(X, y)]).history_["validation_0"]["loss"]
    assert (np.diff(history) < 0).all()


def test_large_steps_on_rare_classes_do_not_diverge():
    X, signal = table(2000)
    y = np.digitize(signal, np.linspace(-2.5, 2.5, 15))
    assert GBDTClassifier(n_estimators=60, learning_rate=0.3).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_constant_offset_changes_nothing(name):
    model, X, y = problem(name, max_leaf_nodes=4)
    y = np.ceil(y * 1024) / 1024  # so that the median's residual is still exactly zero
    offset = np.full((len(y), 3 if name == "multiclass" else 1), 40.0)
    expected = outputs(model.fit(X, y), X)
    assert_allclose(outputs(model.fit(X, y, offset=offset), X, offset=offset), expected, atol=1e-4)


def test_quantiles_never_cross_and_are_calibrated():
    deciles = np.arange(1, 10) / 10
    model, X, y = problem("quantiles", 6000, quantile=deciles, n_estimators=30, learning_rate=0.3)
    assert (np.diff(model.fit(X[:120], y[:120]).predict(X)) >= 0).all()
    assert_allclose((y[:, None] < model.fit(X, y).predict(X)).mean(axis=0), deciles, atol=0.02)


@pytest.mark.parametrize("name", ["absolute_error", "huber"])
def test_robust_losses_ignore_wild_targets(name):
    model, X, y = problem(name, 2000, n_estimators=40, max_leaf_nodes=8)
    clean = model.fit(X, y).score(X, y)
    assert model.fit(X, np.where(np.arange(len(y)) % 100, y, 1e9)).score(X, y) > clean - 0.03


@pytest.mark.parametrize("name", ["normal", "lognormal"])
def test_a_distribution_learns_each_rows_spread(name):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, 2))
    spread = np.exp(X[:, 1] - 1)
    y = rng.normal(X[:, 0], spread)
    y = np.exp(y) if name == "lognormal" else y
    model = GBDTRegressor(loss=name, max_leaf_nodes=4).fit(X[:4000], y[:4000])
    low, high = model.predict_interval(X, 0.9).T
    for rows in (X[4000:, 1] < 0, X[4000:, 1] >= 0):
        assert 0.87 <= ((low < y) & (y < high))[4000:][rows].mean() <= 0.93
    assert_allclose(model.predict(X), model.predict_distribution(X).mean(), rtol=1e-9)


@pytest.mark.parametrize("name", ["normal", "lognormal"])
def test_intervals_cover_held_out_real_data(name):
    (X, y), covered = load_diabetes(return_X_y=True), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        model = GBDTRegressor(loss=name, early_stopping=True).fit(X[train], y[train])
        low, high = model.predict_interval(X[test]).T
        covered += [*((low < y[test]) & (y[test] < high))]
    assert 0.87 <= np.mean(covered) <= 0.945  # the standard error is 0.014


@pytest.mark.parametrize(
    ("name", "single"), [("targets", "squared_error"), ("multilabel", "binary")]
)
def test_several_targets_are_fitted_as_each_would_be_alone(name, single):
    model, X, y = problem(name)
    together = getattr(model.fit(X, y), "decision_function", model.predict)(X)
    for column, target in zip(together.T, y.T, strict=True):
        alone = problem(single)[0].fit(X, target)
        assert_allclose(column, getattr(alone, "decision_function", alone.predict)(X), rtol=1e-9)


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "huber", "poisson", "gamma"])
def test_a_target_far_smaller_than_its_neighbour_still_fits(name):
    model, X, y = problem(name, max_leaf_nodes=6)
    together = model.fit(X, np.column_stack([y, y * 1e12])).predict(X)
    assert_allclose(together[:, 0], model.fit(X, y).predict(X), atol=1e-4)


def own_squared(y, score):
    return score - y, np.ones_like(score)


def own_logistic(y, score):
    p = special.expit(score)
    return p - y, p * (1 - p)


def own_softmax(y, score):
    p = special.softmax(score, axis=1)
    return p - (y[:, None] == np.arange(3)), 1.5 * p * (1 - p)


@pytest.mark.parametrize("with_offset", [False, True])
@pytest.mark.parametrize(
    ("name", "own"),
    [("squared_error", own_squared), ("binary", own_logistic), ("multiclass", own_softmax)],
)
def test_a_loss_written_by_hand_gives_the_built_in_model(name, own, with_offset):
    model, X, y = problem(name, max_leaf_nodes=5)
    y = y + 150 if name == "squared_error" else y
    given = {"offset": X[:, : OUTPUTS.get(name, 1)] / 2} if with_offset else {}
    by_hand = clone(model).set_params(loss=own).fit(X, y, weights_for(X), **given)
    model.fit(X, y, weights_for(X), **given)
    assert_allclose(outputs(by_hand, X, **given), outputs(model, X, **given), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-60, 1e-12, 1e12, 1e60])
def test_a_loss_written_by_hand_fits_targets_of_any_scale(scale):
    model, X, y = problem("squared_error", max_leaf_nodes=5, loss=own_squared)
    assert_allclose(
        model.fit(X, y * scale).predict(X) / scale, model.fit(X, y).predict(X), atol=1e-5
    )


def test_an_exposure_scales_a_poisson_prediction():
    rng, (X, rate) = np.random.default_rng(0), table(4000, kind="positive")
    exposure = rng.uniform(0.1, 20, len(X))
    y, offset = rng.poisson(rate * exposure), np.log(exposure)
    model = GBDTRegressor(loss="poisson", n_estimators=40).fit(X, y, offset=offset)
    assert_allclose(model.predict(X, offset), exposure * model.predict(X, 0 * offset))
    assert model.predict(X, offset).sum() == pytest.approx(y.sum(), rel=0.01)
    assert model.score(X, y, offset=offset) > 0.85
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


def test_class_weights_are_sample_weights():
    X, y = table(kind="classes")
    factors = len(y) / 3 / np.bincount(y)
    expected = GBDTClassifier(n_estimators=3).fit(X, y, factors[y]).predict_proba(X)
    for wanted in ("balanced", dict(enumerate(factors))):
        model = GBDTClassifier(n_estimators=3, class_weight=wanted).fit(X, y)
        assert_array_equal(model.predict_proba(X), expected)
