"""What a fit will take on a GPU, from the shapes of its tables and its parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gbdt_gpu.backends import find_room, memory
from gbdt_gpu.backends.base import DENSIFY_BYTES
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Labels, Loss
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.training import splits
from gbdt_gpu.training.defaults import DatasetStats
from gbdt_gpu.training.resolving import most_leaves, resolve, tree_features
from gbdt_gpu.training.target_encoding import most_derived
from gbdt_kernels.rules.records import BINS, ROW_PADDING


class Footprint:
    """It follows `training.train`. `data` knows its bin edges, and need not have its bins yet."""

    def __init__(
        self,
        parameters: dict[str, Any],
        make_loss: Callable[[Labels], Loss],
        data: Dataset,
        eval_sets: Sequence[Dataset],
        earlier: Model | None,
    ) -> None:
        assert data.y is not None
        self._parameters, self._data, self._eval_sets = parameters, data, eval_sets
        self._earlier, targets = earlier, data.y.size // len(data)
        loss = make_loss(Labels(np.ones((targets, 1)), None, None, np.zeros(1, np.intp)))
        self._metrics = [metric.name for metric in choose_metrics(parameters["eval_metric"], loss)]
        rows = _counted(data)
        stats = DatasetStats(rows, loss.n_outputs, has_eval_set=bool(eval_sets))
        params = resolve(parameters | {"random_state": 0}, stats)  # draws nothing from the user's

        if earlier:
            bins = earlier.bin_mapper.bins
        else:
            derived = (
                most_derived(data.store.schema, loss.n_outputs) if params.target_encoding else 0
            )
            bins = np.concatenate([data.store.bin_mapper.bins, np.full(derived, BINS)])
        self._shape = memory.Shape(
            bins=bins,
            categorical=int(data.store.schema.categorical.sum()),
            tree_features=tree_features(params, len(bins)),
            leaves=most_leaves(params, rows),
            outputs=loss.n_outputs,
            targets=targets,
            ranks=data.qid is not None,
            searches_leaves=type(loss).line_search is not Loss.line_search,
            own_loss=callable(parameters["loss"]),
            sparse=data.store.is_sparse,
        )
        self._splits, self._runs = params.early_stopping and not eval_sets, 1
        self._automatic = parameters["n_estimators"] == "auto"
        if self._automatic and earlier:  # it finishes the rounds that were chosen then
            self._splits = False
        if self._automatic and self._splits:
            fraction = parameters["validation_fraction"]
            self._runs = splits.most_splits(data, rows, parameters["cv"], fraction)

    def place(self, gpu: str) -> tuple[str, int]:
        """That GPU or the CPU, and the most bytes for each run's pool of histograms."""
        wanted = self._parameters["device"]
        device, spare = find_room("The fit", lambda: self.peak(gpu), gpu, wanted)
        return device, min(memory.POOL_BYTES, spare // 2 // max(self._runs, 1))

    def peak(self, gpu: str) -> int:
        """The most bytes beyond those that are on the GPU already, with the least pools."""
        data, rows = self._data, _held(self._data)
        need = data.store.need_on(gpu) + self._subset(rows) * (_counted(data) < len(data))
        if data.store.partition and (self._shape.own_loss or len(self._shape.bins) > data.shape[1]):
            need += Need(passing=memory.labels(len(data), self._shape).peak)  # to start from
        if self._earlier:
            need += memory.forest(self._earlier.forest)
        if not self._splits:
            run = self._training(rows)
            for each in self._eval_sets:
                run += self._own_bins(each, gpu) + self._validation(_counted(each))
                run += memory.labels(_held(each), self._shape) * bool(each.store.partition)
            return need.before(run).peak
        # Any share of the rows may be held out, unless the split is ours and is by single rows.
        known = self._parameters["cv"] is None and data.groups is None and data.qid is None
        shares = [self._parameters["validation_fraction"]] if known else [0, 1]
        phases = [self._split(rows, share) * self._runs for share in shares]
        phases += [self._training(rows)] * self._automatic  # the fit on all the rows
        return max(need.before(phase).peak for phase in phases)

    def _subset(self, rows: int) -> Need:
        return Need() if self._data.store.is_sparse else memory.subset(rows, self._data.shape[1])

    def _split(self, rows: int, share: float) -> Need:
        kept, held = max(rows - round(share * rows), 1), max(round(share * rows), 1)
        parts = self._subset(kept) + self._subset(held)
        if self._data.store.partition:  # a worker measures the validation rows of them all
            parts += self._validation(round(share * len(self._data)))
        held_bins = self._spread(held) if self._data.store.is_sparse else self._features(held)
        return parts + self._training(kept) + self._validation(held) + held_bins

    def _spread(self, rows: int) -> Need:
        """Sparse bins stay on the host, and visit a chunk at a time, with a copy of its scores."""
        shape = self._shape
        trees = shape.outputs * shape.leaves
        features = len(shape.bins) if self._earlier else min(len(shape.bins), trees)
        chunk = min(DENSIFY_BYTES + features * ROW_PADDING, memory.bins(rows, features).held)
        return Need(passing=chunk + 2 * memory.labels(rows, shape).held)

    def _training(self, rows: int) -> Need:
        shape = self._shape
        need = memory.labels(rows, shape) + memory.growth(rows, shape)
        if self._earlier and shape.sparse:  # for the scores that the earlier trees give
            need += self._spread(rows)
        return self._features(rows).before(need)

    def _validation(self, rows: int) -> Need:
        metrics = (memory.metric(name, rows, self._shape) for name in self._metrics)
        return sum(metrics, memory.labels(rows, self._shape))

    def _features(self, rows: int) -> Need:
        """A run's own bins for some of the training rows, where it cannot use the Dataset's."""
        data, features = self._data, len(self._shape.bins)
        derived = features - data.shape[1]
        if data.store.is_sparse:
            computed = len((self._earlier or data.store).schema.recoded) + derived
            return memory.sparse_bins(rows, features, data.store.size + computed * rows)
        if not self._has_the_models_bins(data):
            return memory.binning_again(rows, data.store.source_span or len(data), features)
        if derived:
            return memory.bins(rows, features) + Need(passing=memory.bin_mapper(rows, derived).peak)
        return Need()

    def _own_bins(self, other: Dataset, gpu: str) -> Need:
        """Those of a validation set."""
        rows, features = _held(other), len(self._shape.bins)
        if other.store.is_sparse:
            return self._spread(rows)
        if other.store.partition:
            return memory.binning_again(rows, len(other.store.partition.rows), features) * 2
        span, usable = other.store.source_span, self._has_the_models_bins(other)
        if usable and features == other.shape[1] and rows == len(other):
            return other.store.need_on(gpu)
        if not usable and span is None and rows == len(other):
            return memory.bin_mapper(rows, features)
        counted = memory.subset(rows, other.shape[1]) * (rows < len(other))
        return counted + memory.binning_again(rows, span or len(other), features)

    def _has_the_models_bins(self, data: Dataset) -> bool:
        if self._earlier:
            return data.store.serves(self._earlier)
        return data.store.has_edges_of(self._data.store.schema, self._data.store.bin_mapper)


def _counted(data: Dataset) -> int:
    return len(data) if data.sample_weight is None else int(np.count_nonzero(data.sample_weight))


def _held(data: Dataset) -> int:
    """At most how many of the rows that count have their bins here."""
    partition = data.store.partition
    return max(min(_counted(data), len(partition.rows)), 1) if partition else _counted(data)
