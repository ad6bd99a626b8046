"""What the learners of derived features may look at. They share whatever one of them has read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gbdt_gpu.collectives.partition import RowGroups, Sample
from gbdt_gpu.dataset.bins import Bins
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.derived_bins import Sampled
from gbdt_gpu.dataset.stores.base import Reading
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import ColumnCopy, Derivations, Derived
from gbdt_gpu.tables.derived.inputs import GivenInputs, Inputs
from gbdt_gpu.training import constraints, splits
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.pilot import Pilot, Steps, drawn_rows, steps_by_output
from gbdt_gpu.training.target_encoding import LearnedFeatures, heaviest_outputs, labels_by_output
from gbdt_kernels.rules.draws import draw

SAMPLE_ROWS = 20_000
FOLD_DRAWS = -6  # random stream id; negative, so never a tree's number
FOLDS = 5
MOST_LEVELS = 32  # of a small categorical column

Result = TypeVar("Result")


class _cached(Generic[Result]):
    """`cached_property`, without the lock that all instances share in Python 3.11.

    Workers that are threads would wait at that lock for one that waits for their messages.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class Targets(NamedTuple):
    """What a linear model of some rows is to predict."""

    values: np.ndarray  # [target, row]
    weights: np.ndarray  # by row, with a mean of 1
    labels: list[str]  # of the features, by target

    def pulls(self) -> np.ndarray:
        """The values less their means, times the weights."""
        means = (self.values * self.weights).mean(axis=1, keepdims=True)
        return (self.values - means) * self.weights


@dataclass(frozen=True)
class LearnerInputs:
    """One model's training rows. On a cluster, every worker has the whole of any sample."""

    context: TrainingContext
    params: ResolvedParams
    data: Dataset  # binned
    starting_derivatives: Callable[[], tuple[np.ndarray, np.ndarray]]
    threads: int

    @property
    def bins(self) -> Bins:
        assert self.data.bins is not None
        return self.data.bins

    @property
    def schema(self) -> Schema:
        return self.bins.schema

    @_cached
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and hessians [output, row] before any tree."""
        return self.starting_derivatives()

    @_cached
    def row_groups(self) -> RowGroups:
        """The sets of rows that must not see each other's targets."""
        return splits.sampling_groups(self.data)

    def folds_of(self, rows: Sample) -> np.ndarray:
        """Deal some rows into FOLDS folds, with each group whole."""
        return draw(draw(0, FOLD_DRAWS), rows.of(self.row_groups.ids)) % FOLDS

    def targets(self, rows: Sample, label: str) -> Targets:
        """Some rows' Newton steps for the outputs that weigh most, scaled to a size of 1."""
        g, h = map(rows.of, self.derivatives)
        weights = h.sum(axis=0) + 1e-30
        weights /= weights.mean()
        steps = -g[heaviest_outputs(h)] / weights
        steps /= np.maximum(np.sqrt((steps * steps * weights).mean(axis=1, keepdims=True)), 1e-300)
        return Targets(steps, weights, labels_by_output(label, h))

    @_cached
    def groups(self) -> np.ndarray:
        """Each column's bit set of interaction groups."""
        given = self.context.parameters["interaction_cst"]
        return constraints.interaction_groups(given, self.schema)

    def may_meet(self, *columns: int) -> bool:
        """Whether `interaction_cst` allows a feature of these columns."""
        return not self.groups.size or bool(np.bitwise_and.reduce(self.groups[list(columns)]).any())

    @_cached
    def is_free(self) -> np.ndarray:
        """A mask of the columns to derive from. A monotone one must act through itself alone."""
        given = self.context.parameters["monotonic_cst"]
        return constraints.monotone_directions(given, self.schema) == 0

    @_cached
    def numbers(self) -> np.ndarray:
        """The free columns that are not categorical, and have two values or more."""
        return np.flatnonzero(
            self.is_free & ~self.schema.categorical & (self.bins.bin_mapper.bins > 2)
        )

    @_cached
    def small_categories(self) -> np.ndarray:
        """The free categorical columns that have few categories."""
        columns = np.flatnonzero(self.is_free & self.schema.categorical)
        return columns[[len(self.schema.columns[c].categories) <= MOST_LEVELS for c in columns]]

    @_cached
    def sample(self) -> "SampleInputs":
        return SampleInputs(self)

    def learned(
        self, features: Sequence[Derived], rows: Sample, values: np.ndarray
    ) -> LearnedFeatures:
        """Some features, with the `values` [feature, row] that trees are to see in these rows."""
        if len(rows) == len(self.data):
            return LearnedFeatures(tuple(features), tuple(values[:, rows.partition.rows]))
        return LearnedFeatures(tuple(features), tuple(Sampled(rows, own) for own in values))

    def as_computed(self, features: Sequence[Derived]) -> LearnedFeatures:
        """Some features that trees are to see as the model computes them."""
        return self.learned(
            features, self.sample.rows, Derivations(self.schema, features)(self.sample)
        )


class SampleInputs(Inputs):
    """At most about SAMPLE_ROWS of the training rows, which bounds what a learner costs."""

    def __init__(self, inputs: LearnerInputs) -> None:
        self._inputs, count = inputs, len(inputs.data)
        self.rows = drawn_rows(inputs.data._partition, SAMPLE_ROWS / count)
        self.n_rows = len(self.rows)
        self._read: dict[int, np.ndarray] = {}

    @_cached
    def pilot(self) -> Pilot:
        return Pilot(self._inputs.data, self.rows, self._inputs.params)

    @_cached
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        g, h = self._inputs.derivatives
        return self.rows.of(g), self.rows.of(h)

    @_cached
    def outputs(self) -> list[Steps]:
        """The steps of the outputs that weigh most."""
        return steps_by_output(*self.derivatives)

    def floats(self, columns: np.ndarray) -> np.ndarray:
        inputs, wanted = self._inputs, sorted(set(columns.tolist()).difference(self._read))
        codes = inputs.bins.codes
        self._read |= {c: self.rows.of(codes[c]) for c in wanted if c in codes}
        if numeric := [c for c in wanted if c not in self._read]:
            store = inputs.data.store.subset(self.rows.positions)
            copies = Derivations(inputs.schema, [ColumnCopy((c,)) for c in numeric])
            own = store.compute(Reading(inputs.schema, copies, len(copies)), inputs.threads)
            self._read.update(zip(numeric, store.partition.gather(own), strict=True))
        return GivenInputs(self._read, self.n_rows).floats(columns)


def finite_quantiles(floats: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Quantiles [share, column] of the finite values of [column, row]; NaN if there are none."""
    is_finite = np.isfinite(floats)
    ordered = np.sort(np.where(is_finite, floats, np.nan), axis=1)
    places = np.outer(shares, np.maximum(is_finite.sum(axis=1) - 1, 0)).round().astype(np.intp)
    return ordered[np.arange(len(floats)), places] + 0.0  # a zero has no sign in some containers
