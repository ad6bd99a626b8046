"""One registration is all that a loss or a metric needs."""

import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
from gbdt_gpu.losses import metrics, registry
from gbdt_gpu.losses.base import Metric
from gbdt_gpu.losses.registry import LOSSES, Family, LossTraits
from gbdt_gpu.losses.robust import Quantiles
from gbdt_gpu.model.links import Scores
from support import PROBLEMS, problem, table


def test_a_new_loss_is_fitted_checked_and_reported(monkeypatch):
    monkeypatch.setitem(LOSSES, Family.REGRESSION, dict(LOSSES[Family.REGRESSION]))

    @registry.register(Family.REGRESSION, "quartiles", lambda _: LossTraits((0.25, 0.75)))
    def quartiles(labels, parameters):
        return Quantiles(labels, (0.25, 0.75))

    X, y = table()
    model = GBDTRegressor(n_estimators=3, loss="quartiles").fit(X, y)
    same = GBDTRegressor(n_estimators=3, loss="quantile", quantile=[0.25, 0.75]).fit(X, y)
    assert_array_equal(model.predict(X), same.predict(X))
    assert model.score(X, y) == same.score(X, y)
    assert "pinball loss, quantile 0.75" in model.report(X, y).metrics
    with pytest.raises(ValueError, match="power applies to loss='tweedie'"):
        model.set_params(power=1.5).fit(X, y)


def test_a_new_metric_serves_the_losses_whose_scores_it_can_judge(monkeypatch):
    rows = Metric("rows", lambda loss, labels: labels.total_weight)
    monkeypatch.setattr(metrics, "METRICS", (*metrics.METRICS, (rows, {Scores.TWO_CLASSES})))
    model, X, y = problem("exponential", eval_metric="rows", n_estimators=2)
    assert model.fit(X, y, eval_set=[(X, y)]).history_["validation_0"]["rows"] == [300, 300]
    model, X, y = problem("multiclass", eval_metric="rows")
    with pytest.raises(ValueError, match=r"one of \['loss', 'log_loss', .*'f1'\]"):
        model.fit(X, y)


@pytest.mark.parametrize("estimator", [GBDTRegressor, GBDTClassifier, GBDTRanker, GBDTSurvival])
def test_every_loss_is_documented(estimator):
    assert all(f'"{name}"' in estimator.__doc__ for name in LOSSES[estimator._loss_family])


def test_every_pointwise_loss_is_among_the_problems_that_other_tests_fit():
    tested = {problem(name)[0].loss for name in PROBLEMS}
    assert tested == {*LOSSES[Family.REGRESSION], *LOSSES[Family.CLASSIFICATION]}
