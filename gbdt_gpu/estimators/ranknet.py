"""RankNet as it was first described: a neural network trained on the pairs' cross entropy."""

import copy
import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gbdt_gpu.backends import Backend, choose_device, memory, open_backend
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators.pickling import Pickling
from gbdt_gpu.estimators.ranker import NO_QID, RankerMixin
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.ranking.loss import Pairs
from gbdt_gpu.losses.ranking.queries import QueryGroups
from gbdt_gpu.model import parameters
from gbdt_gpu.model.links import identity
from gbdt_gpu.tables import Schema, Table, as_source, labels, learn_table, read_table
from gbdt_gpu.tables.derived import host_column
from gbdt_gpu.tables.sources import NoRowsError
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import ranknet
from gbdt_kernels.rules.records import Rows

ONE_HOT = 64  # the most frequent categories of a column get an input each
MAX_DEVIATIONS = 6.0  # past which an input is clipped
DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8  # Adam's


def forward(xp: Any, layers: list[Array], inputs: Array) -> list[Array]:
    """Return the inputs of each layer, and then the scores. A layer's last row is its bias."""
    signals = [inputs]
    for layer in layers:
        total = signals[-1] @ layer[:-1] + layer[-1]
        signals.append(total[:, 0] if layer is layers[-1] else xp.maximum(total, 0))
    return signals


def backward(xp: Any, layers: list[Array], signals: list[Array], by_score: Array) -> list[Array]:
    """The cost's gradient for each layer, from its gradient for each score."""
    gradients, delta = [], by_score[:, None]
    for layer, inputs in zip(layers[::-1], signals[-2::-1], strict=True):
        gradients.append(xp.concatenate([inputs.T @ delta, delta.sum(axis=0)[None]]))
        delta = (delta @ layer[:-1].T) * (inputs > 0)
    return gradients[::-1]


class _Batch:
    """Whole queries, on the device."""

    def __init__(self, backend: Backend, inputs: np.ndarray, own: Labels, pairs: Pairs) -> None:
        xp, width, weights = backend.xp, padded(len(own)), own.padded_weights(backend)
        scores, nothing = xp.zeros((1, width)), xp.zeros((0, width))
        rows = Rows(scores, nothing, weights, xp.zeros((1, width), np.int64), xp.zeros(0))
        self.inputs, self._rows = backend.upload(inputs), rows
        self._emit = pairs.step(backend, QueryGroups(own), scores[0], rows)

    def gradients(self, scores: Array) -> Array:
        """The pairwise cost's gradient for each of these scores."""
        rows = self._rows
        rows.scores[0, : len(scores)] = scores
        self._emit()
        return rows.grad_hess[0].view(np.float32)[: 2 * len(scores) : 2]


@dataclass(kw_only=True, repr=False, eq=False)
class RankNet(RankerMixin, Pickling, BaseEstimator):
    """A multilayer perceptron that ranks. Unlike the trees, it differs slightly between devices.

    Numbers are standardised, with the mean for a missing one, and categories are one-hot.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(64, 32)
        The units of each hidden layer, which are rectified linear.
    epochs : int, default=20
        The passes over the queries.
    learning_rate : float, default=0.003
        Adam's first step size. It falls in a straight line to zero.
    batch_queries : int, default=16
        The queries in one step.
    equal_pairs, categorical_features, device, n_jobs, random_state
        As for `GBDTRanker`.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    hidden_layer_sizes: tuple[int, ...] = (64, 32)
    epochs: int = 20
    learning_rate: float = 0.003
    batch_queries: int = 16
    equal_pairs: bool = False
    categorical_features: Any = None
    device: str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0

    @advising
    def fit(self, X: Any, y: Any, qid: Any = None, sample_weight: Any = None) -> Self:
        """Fit the network. The arguments are as for `GBDTRanker.fit`."""
        parameters.check_parameters(self.get_params())
        parameters.check("learning_rate", self.learning_rate, [parameters.POSITIVE])
        data = Dataset.unbinned(X, y, qid=qid, sample_weight=sample_weight)
        if data.y is None:
            raise ValueError("RankNet requires y to be passed, but the target y is None.")
        if data.qid is None:
            raise ValueError(NO_QID)
        y = labels.finite_floats(labels.one_per_row(y, "y", len(data)), "y")
        weights = data.sample_weight
        nonzero_weight_rows = labels.weighted_rows(weights)
        table = learn_table(as_source(X), self.categorical_features, nonzero_weight_rows)
        rows = np.arange(len(y)) if nonzero_weight_rows is None else nonzero_weight_rows
        inputs = _encode(table)
        finite = np.ma.masked_invalid(inputs[rows])
        scaling = finite.mean(axis=0).filled(0), finite.std(axis=0).filled(0)

        random = np.random.default_rng(self.random_state)
        queries = labels.renumbered(data.qid[rows])
        batch_of = random.permutation(queries.max() + 1)[queries] // self.batch_queries
        order, inputs = np.argsort(batch_of, kind="stable"), _standardised(inputs, *scaling)
        device = choose_device(self.device, inputs.size * self.epochs, self.n_jobs, table.device)
        batch_rows = np.split(rows[order], np.cumsum(np.bincount(batch_of))[:-1])
        pairs, qid = Pairs(ranknet, equal_pairs=self.equal_pairs), data.qid

        def batch_on(backend: Backend, own: np.ndarray) -> _Batch:
            own_weights = None if weights is None else weights[own] / weights.max()
            own_labels = Labels(y[own][None], own_weights, None, labels.renumbered(qid[own]))
            return _Batch(backend, inputs[own], own_labels, pairs)

        def run(device: str) -> tuple[list[np.ndarray], str]:
            draws = copy.deepcopy(random)  # a fit that starts again makes the same ones
            with open_backend(device, self.n_jobs) as backend:
                batches = [batch_on(backend, own) for own in batch_rows]
                return self._descend(backend, batches, inputs.shape[1], draws), device

        device = memory.find_room(
            "The fit", lambda: inputs[0].nbytes * len(rows), device, self.device
        )
        self.layers_, device = memory.with_cpu_fallback("The fit", run, device, self.device)
        self.schema_, self.scaling_, self.device_ = _inputs_only(table.schema), scaling, device
        return self

    def _descend(
        self, backend: Backend, batches: list[_Batch], width: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """Train random layers by Adam, and return them on the host."""
        xp, layers = backend.xp, []
        for fan_in, fan_out in itertools.pairwise([width, *self.hidden_layer_sizes, 1]):
            weights = random.normal(0, np.sqrt(2 / fan_in), (fan_in, fan_out))
            layers.append(backend.upload(np.pad(weights, [(0, 1), (0, 0)]).astype(np.float32)))
        means, squares = [0 * layer for layer in layers], [0 * layer for layer in layers]
        visits = np.concatenate([random.permutation(len(batches)) for _ in range(self.epochs)])
        for step, visit in enumerate(visits, 1):
            signals = forward(xp, layers, batches[visit].inputs)
            gradients = backward(xp, layers, signals, batches[visit].gradients(signals[-1]))
            rate = self.learning_rate * (1 - (step - 1) / len(visits))
            rate *= (1 - SQUARE_DECAY**step) ** 0.5 / (1 - DECAY**step)
            for layer, mean, square, gradient in zip(
                layers, means, squares, gradients, strict=True
            ):
                mean += (1 - DECAY) * (gradient - mean)
                square += (1 - SQUARE_DECAY) * (gradient * gradient - square)
                layer -= rate * mean / (square**0.5 + EPSILON)
        return [backend.download(layer) for layer in layers]

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """A score for each row, plus its `offset` if there is one."""
        check_is_fitted(self)
        try:
            table = read_table(as_source(X), self.schema_)
        except NoRowsError:
            return np.zeros(0)
        inputs = _standardised(_encode(table), *self.scaling_)
        scores = forward(np, self.layers_, inputs)[-1].astype(np.float64)
        offset = identity.offset_by_output(labels.check_offset(offset, len(scores)), 1)
        return scores if offset is None else scores + offset[:, 0]


def _inputs_only(schema: Schema) -> Schema:
    """Leave out the categories that have no input, since they may be private."""
    return Schema(tuple(column.keeping(column.categories[:ONE_HOT]) for column in schema.columns))


def _encode(table: Table) -> np.ndarray:
    """Turn a table into the network's inputs, with categories one-hot."""
    inputs = []
    for index, column in enumerate(table.schema.columns):
        values = host_column(table, slice(0, table.n_rows), index)[:, None]
        inputs.append(
            values == np.arange(len(column.categories))[:ONE_HOT] if column.categories else values
        )
    return np.concatenate(inputs, axis=1, dtype=np.float64)


def _standardised(inputs: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    scaled = (inputs - mean) / np.where(spread > 0, spread, 1.0)
    return np.nan_to_num(scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)).astype(np.float32)
