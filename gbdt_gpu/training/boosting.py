"""The boosting loop: fit a tree to the gradients, and add it times the learning rate."""

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import GrowerInputs, Grown
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.losses.base import Leaves, Loss, squared_scale
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.constraints import keep_monotone
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.resolving import tree_settings
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import SPLIT, G, H

MAX_GAIN_UNIT = 2.0**800  # gains stay finite, and in proportion, for targets near the float limits
TINY = 2.0**-500


def _sampling_group_ids(labels: Labels, partition: RowPartition) -> np.ndarray:
    """What sampling draws for, by padded row: a whole query, or a row's number in the table.

    It is empty when each row can use its own position.
    """
    if labels.queries is None and not partition.is_distributed:
        return np.zeros(0, np.int32)
    ids = partition.rows if labels.queries is None else partition.select(labels.queries)
    return np.pad(ids.astype(np.int32), (0, padded(len(ids)) - len(ids)))


class Booster:
    """Grows each round's trees on the training rows, and keeps those rows' scores."""

    def __init__(
        self,
        backend: Backend,
        X_binned: Array,
        labels: Labels,
        partition: RowPartition,
        features: Features,
        loss: Loss,
        params: ResolvedParams,
        start: Model,
    ) -> None:
        """A worker of a cluster has the labels of every row, and the bins of its own."""
        self._features, self._loss, self._params = features, loss, params
        self._labels = loss.to_device(backend, labels, partition, start.base_scores)
        if start.n_rounds:
            backend.add_trees(start.forest, X_binned, self._labels.rows.scores)
        settings = tree_settings(params, labels, loss, features)
        settings["rows"] = len(self._labels.host)
        self._settings = dict(zip(settings.dtype.names or (), settings.item(), strict=True))
        self._hessian_unit = labels.weight_unit / loss.h_scale
        gain_unit = self._hessian_unit * squared_scale(loss.h_scale / loss.g_scale)
        self._gain_unit = min(max(gain_unit, 1 / MAX_GAIN_UNIT), MAX_GAIN_UNIT)
        widest = features.widest_layout(self._settings["tree_features"])
        self._sampling_group_ids = backend.upload(_sampling_group_ids(labels, partition))
        inputs = GrowerInputs(
            X_binned, self._labels.rows, settings, self._sampling_group_ids, widest
        )
        self._grower = backend.grower(inputs, partition)
        self._draws_features = self._settings["tree_features"] < len(features.usable)
        if not self._draws_features:
            self._grower.use(widest)

    def boost(self, round_: int) -> list[FittedTree]:
        """Grow the trees of one round, and add them to the scores."""
        self._loss.emit_gradients(self._labels)
        trees, outputs = [], self._loss.n_outputs
        for output in range(outputs):
            seed = draw(self._params.random_state, round_ * outputs + output)
            if self._draws_features:
                self._grower.use(self._features.drawn_layout(seed, self._settings["tree_features"]))
            grown = self._grower.grow(output, seed)
            if not grown.state["finite"]:
                raise ValueError(
                    f"The gradients are not finite in round {round_ + 1}. Lower learning_rate, or "
                    "check the loss if it is your own."
                )
            trees.append(self._assemble(output, seed, grown))
            self._grower.add(output, trees[-1].values)
        return trees

    def _assemble(self, output: int, seed: int, grown: Grown) -> FittedTree:
        """Give a grown tree its leaf values, and put its gains in the user's units."""
        settings, state, counts = self._settings, grown.state, grown.leaves["count"].copy()
        hessians = grown.leaf_sums[:, H] / float(state["leaf_h_scale"])
        sample = seed, settings["sample_below"], self._sampling_group_ids
        now = Pass(settings["rows"], *sample, output, settings["sum_bits"], 0)
        values = self._loss.line_search(self._labels, Leaves(self._grower.leaves, len(counts), now))
        if values is None:
            values = self._newton_steps(output, grown, hessians)
        elif self._features.directions.any():
            values = keep_monotone(grown.splits, self._features.directions, values, hessians)
        values *= self._params.learning_rate

        splits = grown.splits.view(np.uint8).copy().view(SPLIT)  # quicker than field by field
        splits["gain"] *= self._gain_unit * (float(state["h_scale"]) / float(state["g_scale"]) ** 2)
        return FittedTree(output, splits, values, counts, hessians * self._hessian_unit)

    def _newton_steps(self, output: int, grown: Grown, hessians: np.ndarray) -> np.ndarray:
        """Each leaf's regularised Newton step, within its monotone bounds and the loss's limit."""
        settings, state = self._settings, grown.state
        downhill = grown.leaf_sums[:, G] / -float(state["leaf_g_scale"])
        if settings["l1"]:
            downhill -= downhill.clip(-settings["l1"], settings["l1"])
        # The search saw rounded hessians, so a leaf's exact sum may fall short of the least.
        steps = downhill / (np.maximum(hessians, settings["min_hessian"] or TINY) + settings["l2"])
        if settings["constrained"]:
            unit = np.float64(state["h_scale"]) / np.float64(state["g_scale"])
            steps = steps.clip(grown.leaves["low"] * unit, grown.leaves["high"] * unit)
        if (limit := self._loss.step_limit(output, self._params.learning_rate)) < np.inf:
            steps = np.minimum(np.maximum(steps, -limit), limit)  # `clip` is slow on few values
        return steps * self._loss.score_unit(output)
