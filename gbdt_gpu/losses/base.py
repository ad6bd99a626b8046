"""What the boosting loop asks of a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.collectives.statistics import totals_of
from gbdt_gpu.losses.calibration import HeldOut
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.model import links
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Rows


class Leaves(NamedTuple):
    """Where the rows fell in the latest tree of one output."""

    of_rows: Array
    most: int  # leaves that a tree may have
    tree: np.ndarray  # its one STATE
    now: Pass


Measure = Callable[[], float]  # computes a metric at the scores of the moment


@dataclass(frozen=True)
class Staged:
    """A `Measure` in two parts, so that its `step` can join a batch."""

    step: Step
    read: Measure

    def __call__(self) -> float:
        self.step()
        return self.read()


class RowMean:
    """A `Measure` that is a function of a rule's weighted mean. Its `step` can join a batch."""

    def __init__(
        self,
        rule: Callable[..., Any],
        labels: DeviceLabels,
        finish: Callable[[float], float] = float,
    ) -> None:
        self.step, self._words = labels.backend.metric_step(rule, labels.rows)
        self._finish, self._weight, self._total = finish, labels.total_weight(), math.nan
        self._labels = labels  # whose rows the step needs alive

    @staticmethod
    def collect(means: Sequence["RowMean"]) -> None:
        """Total the sums that some means' steps have made, in one exchange between the workers."""
        if means:
            words = np.add.reduce([each._words for each in means], axis=1)
            totals = totals_of(means[0]._labels.host.communicator, words)
            for mean, total in zip(means, totals.tolist(), strict=True):
                mean._total = total

    def read(self) -> float:
        """The value as it was last collected."""
        return self._finish(self._total / self._weight)

    def __call__(self) -> float:
        self.step()
        self.collect([self])
        return self.read()


class Metric(NamedTuple):
    """A metric, which `prepare` sets up once for each validation set."""

    name: str
    prepare: Callable[["Loss", DeviceLabels], Measure]
    greater_is_better: bool = False
    also_stops: bool = False  # a fit goes on while either this or the first metric improves
    is_change: bool = False  # its measure gives the change since it was last called


class DegenerateLabels(ValueError):
    """The labels lack the variety that a loss or metric needs, as a fold's may by chance."""


class Loss(ABC):
    """A loss, set up for the labels of one fit.

    Its rule emits gradients times `g_scale` and hessians times `h_scale`, which bring targets of
    any size into the range of float32.
    """

    link = links.identity
    rule: Callable[..., None]  # emits gradients
    value_rule: Callable[..., Any]  # gives a row's loss, times `value_scale`
    is_pointwise = True  # a row's score predicts that row's own target
    has_line_search = False  # or else a leaf takes Newton's step
    # The part of a vector leaf's gradient sum that is added to its hessian sum. Such a leaf often
    # holds a class that it hardly expected, where Newton's step goes much too far.
    damping = 0.0
    follows_outliers = False  # one wild target can make up most of its value
    calibrated_by = ""  # the parameter, if any, whose "auto" comes from held-out rows
    tweedie_power = 1.5  # of the metric "tweedie_deviance"
    leaf_rows = 1  # the fewest from which it can estimate a leaf's value
    default_metric = "loss"
    own_metrics: tuple[str, ...] = ()  # the names that `own_metric` knows
    g_scale = h_scale = value_scale = 1.0
    state: Mapping[str, Any] = MappingProxyType({})  # plain data that it learns beside the trees

    def __init__(self, labels: Labels) -> None:
        self.n_outputs = len(labels.targets)

    @abstractmethod
    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        """The starting score of each output, given the offset."""

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        """Convert targets to what its rules read, and refuse any outside the loss's range."""
        return targets

    def constants(self) -> list[float]:
        """The `Rows.constants` of its rules."""
        return [self.g_scale]

    def score_unit(self, output: int) -> float:
        """The change in a score when the rule's gradient over its hessian is 1."""
        return self.h_scale / self.g_scale

    def step_limit(self, output: int, learning_rate: float) -> float:
        """The largest Newton step that a leaf may take, before shrinkage."""
        return math.inf

    def gradient_sizes(self, labels: Labels) -> np.ndarray:
        """How large each output's gradients run, in any one unit, so that all share a tree."""
        return np.ones(self.n_outputs)

    def check_monotone(self) -> None:  # noqa: B027
        """Refuse monotone constraints, if monotone trees would not make monotone predictions."""

    def to_device(self, backend: Backend, own: Labels, base_scores: np.ndarray) -> DeviceLabels:
        """Upload this process's labels, with scores that start at `base_scores`."""
        xp = backend.xp
        offset, width = self.link.offset_by_output(own.offset, self.n_outputs), padded(len(own))
        targets, weights = xp.zeros((len(own.targets), width)), own.padded_weights(backend)
        targets[:, : len(own)] = backend.upload(self.device_targets(own.targets))
        scores = backend.starting_scores(base_scores, offset, width)
        if own.start_scores is not None:
            scores[:, : len(own)] = backend.upload(own.start_scores.T)
        constants = backend.upload(np.array(self.constants(), np.float64))
        rows = Rows(scores, targets, weights, xp.zeros(scores.shape, np.int64), constants)
        return DeviceLabels(backend, own, rows)

    def starting_derivatives(
        self, backend: Backend, labels: Labels, base_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and hessians [output, row] before any tree, to derive features."""
        on_device = self.to_device(backend, labels, base_scores)
        self.gradient_step(on_device)()
        halves = backend.download(on_device.rows.grad_hess).view(np.float32)
        by_row = halves.reshape(self.n_outputs, -1, 2)[:, : len(labels)]
        g, h = by_row.astype(np.float64).transpose(2, 0, 1)
        return g, h

    def gradient_step(self, labels: DeviceLabels) -> Step:
        """Bind the writing of each row's gradients and hessians, at its scores of the moment."""
        return labels.backend.loss_step(type(self).rule, labels.rows)

    def line_search(self, labels: DeviceLabels, leaves: Leaves, found: np.ndarray) -> Step:
        """Bind the writing to `found` of the best value of each leaf."""
        raise NotImplementedError

    def calibration(self, held: HeldOut) -> Any:
        """The value of the parameter `calibrated_by` that suits these held-out rows."""
        raise NotImplementedError

    def calibration_shifts(self, value: Any) -> list[float]:
        """What a value of that parameter adds to each score."""
        if np.size(value) not in (1, self.n_outputs):
            raise ValueError(
                f"{self.calibrated_by} has {np.size(value)} values, but the model has "
                f"{self.n_outputs} scores a row."
            )
        return np.broadcast_to(value, self.n_outputs).tolist()

    def own_metric(self, name: str) -> Metric | None:
        """Look up a metric that only this loss offers."""
        return None

    def measure(self, labels: DeviceLabels) -> Measure:
        """Prepare the metric "loss": the weighted mean of `value_rule`."""
        scale = self.value_scale
        return RowMean(type(self).value_rule, labels, lambda mean: mean / scale)


def squared_scale(scale: float) -> float:
    """Square a scale, but keep the result within float64 for very large or small targets."""
    return min(max(scale * scale, 2.0**-1000), 2.0**1000)
