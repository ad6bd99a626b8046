"""What the survival losses share. Their targets are the lower and upper bound of each time."""

from abc import abstractmethod
from typing import Any

import numpy as np

from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.survival.concordance import Concordance
from gbdt_gpu.model.survival import risks


class SurvivalLoss(Loss):
    """A loss with one score, from which a curve of survival follows."""

    is_pointwise = False
    own_metrics = ("loss", "concordance")

    def __init__(self, labels: Labels) -> None:
        self.n_outputs = 1
        require_events(labels)

    @abstractmethod
    def curves(self, labels: Labels, scores: np.ndarray) -> dict[str, Any]:
        """Estimate the fields of `Curves` from the training rows and their final scores."""

    def own_metric(self, name: str) -> Metric | None:
        if name == "loss":
            return Metric(name, lambda loss, labels: loss.measure(labels))
        return Metric(name, _concordance, greater_is_better=True) if name == "concordance" else None


def require_events(labels: Labels) -> None:
    if not labels.communicator.any(np.isfinite(labels.targets[1])):
        raise DegenerateLabels("y has no event: every row is right-censored.")


def _concordance(loss: Loss, labels: DeviceLabels) -> Measure:
    backend, host = labels.backend, labels.host
    concordance = Concordance(host.targets, host.weights, host.communicator)
    scores = labels.as_given(labels.rows.scores)
    return lambda: concordance(risks(loss.link, backend.download(scores)))
