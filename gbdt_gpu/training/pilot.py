"""Pilot fits: a few trees on a sample of the rows, which tell the defaults what a table is like.

They fit one output's Newton steps by least squares, so they suit every loss. They run on the host,
and on every worker of a cluster, so each device and container comes to the same conclusion.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends import open_backend
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.partition import RowGroups, RowPartition, Sample
from gbdt_gpu.collectives.statistics import inverse_scale
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.regression import SquaredError
from gbdt_gpu.model.ensemble import Model, forest_of
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.boosting import Booster, Loop
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.target_encoding import heaviest_outputs
from gbdt_kernels.rules.draws import DRAWS, draw

SAMPLE_DRAWS = -5  # random stream id; negative, so never a tree's number
ROWS_PER_LEAF, MOST_LEAVES = 40, 31  # so that a pilot cannot learn a small table by heart
LEAST_WEIGHT = 1e-9


class Steps(NamedTuple):
    """Each row's Newton step for one output, and its hessian as a weight of at most 1."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, g: np.ndarray, h: np.ndarray, communicator: Communicator = ALONE) -> "Steps":
        weights = np.maximum(h * inverse_scale(h, communicator), LEAST_WEIGHT)
        return cls(-g * inverse_scale(g, communicator) / weights, weights)

    def take(self, rows: np.ndarray) -> "Steps":
        return Steps(self.values[rows], self.weights[rows])

    def sampled(self, rows: Sample) -> "Steps":
        return Steps(*map(rows.of, self))

    def mean(self) -> float:
        return float((self.values * self.weights).sum() / self.weights.sum())

    def errors(self, fitted: np.ndarray | float) -> np.ndarray:
        """Each row's weighted squared error."""
        return self.weights * (self.values - fitted) ** 2


def steps_by_output(
    g: np.ndarray, h: np.ndarray, communicator: Communicator = ALONE
) -> list[Steps]:
    """The steps of the outputs that weigh most, from derivatives [output, row]."""
    return [Steps.of(g[k], h[k], communicator) for k in heaviest_outputs(h, communicator)]


def is_drawn(numbers: np.ndarray, chances: np.ndarray | float) -> np.ndarray:
    """Draw the rows or groups that have these numbers, each with its chance."""
    return draw(draw(0, SAMPLE_DRAWS), numbers) < chances * DRAWS


def drawn_rows(partition: RowPartition, chances: np.ndarray | float) -> Sample:
    """Draw each row with its chance."""
    return Sample(partition, np.flatnonzero(is_drawn(partition.rows, chances)))


def independent_rows(partition: RowPartition, groups: RowGroups, most: int) -> Sample:
    """Draw the first rows of about `most` groups."""
    ids, firsts, count = groups
    return Sample(partition, firsts[is_drawn(ids[firsts], most / count)])


class Pilot:
    """Holds some rows' bins on the host, and fits trees to them."""

    def __init__(self, data: Dataset, rows: Sample, params: ResolvedParams) -> None:
        assert data.bins is not None
        self._bins, self._params, self.n_rows = data.bins, params, len(rows)
        partition, own = rows.partition, rows.positions
        with open_backend(data.bins.device, 1) as home:
            self._X_binned = home.take_rows(data.bins.X_binned, own)
            if isinstance(bins := self._X_binned, SparseBins):
                pieces = partition.communicator.allgather((partition.rows, bins.codes))
                self._X_binned = bins.joined(pieces)
            else:
                gathered = partition.gather(home.download(self._X_binned)[:, : len(own)])
                self._X_binned = np.pad(gathered, ((0, 0), (0, padded(len(rows)) - len(rows))))

    def columns(self, among: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Choose up to `most` columns, by their non-zero rows. Return them, and their bins."""
        X_binned, count = self._X_binned, self.n_rows
        if len(among) > most:
            if isinstance(X_binned, SparseBins):
                filled = np.diff(X_binned.codes.indptr)
            else:
                filled = (X_binned[:, :count] != self._bins.bin_mapper.zero_bins[:, None]).sum(1)
            among = np.sort(among[np.argsort(-filled[among], kind="stable")[:most]])
        if isinstance(X_binned, SparseBins):
            return among, X_binned.dense(among, 0, count, 1)
        return among, X_binned[among, :count]

    def fit(
        self,
        steps: Steps,
        usable: np.ndarray,
        rounds: int,
        rate: float,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Fit the steps of `rows`, or of all, on the `usable` columns. Predict every row's."""
        return self.grow(steps, usable, rounds, rate, rows)[1]

    def grow(
        self,
        steps: Steps,
        usable: np.ndarray,
        rounds: int,
        rate: float,
        rows: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `fit`, with the trees' splits before the predictions."""
        own = steps if rows is None else steps.take(rows)
        labels, mean = Labels(own.values[None], own.weights, None), own.mean()
        if not len(usable):
            return forest_of([]).splits, np.full(self.n_rows, mean)
        loss, schema, mapper = SquaredError(labels), self._bins.schema, self._bins.bin_mapper
        start = Model(schema, mapper, loss.link, np.array([mean]), uses_offset=False)
        free = np.zeros(len(mapper)), np.zeros((len(mapper), 0), np.int64)
        features = Features(mapper.bins, schema.categorical, *free, usable)
        params = self._plain_params(len(labels), rate)
        with open_backend("cpu", 1) as host:
            X_binned = self._X_binned if rows is None else host.take_rows(self._X_binned, rows)
            booster = Booster(host, X_binned, labels, features, loss, params, start)
            loop = Loop([booster], [booster.steps()])
            for _ in range(rounds):
                loop.boost()
            scores = np.full((1, padded(self.n_rows)), mean)
            host.add_trees(forest := forest_of(booster.trees()), self._X_binned, scores)
        return forest.splits, scores[0, : self.n_rows]

    def _plain_params(self, rows: int, rate: float) -> ResolvedParams:
        """Those of the fit, without its sampling, penalties and limits."""
        return replace(
            self._params,
            learning_rate=rate,
            max_leaf_nodes=min(max(rows // ROWS_PER_LEAF, 2), MOST_LEAVES),
            max_depth=None,
            min_samples_leaf=4,
            min_child_weight="auto",
            min_split_gain=0.0,
            l1_regularization=0.0,
            l2_regularization=0.0,
            subsample=1.0,
            max_features=None,
            max_features_per_tree=None,
            splitter="best",
        )
