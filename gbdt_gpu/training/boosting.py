"""The boosting loop: fit a tree to the gradients, and add it times the learning rate."""

from dataclasses import dataclass

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import GrowerInputs, Grown, padded
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.losses.base import Labels, Leaves, Loss, Placed, squared_scale
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.constraints import keep_monotone
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.resolving import tree_settings
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import SPLIT, G, H, Rows

MAX_GAIN_UNIT = 2.0**800  # gains stay finite, and in proportion, for targets near the float limits
TINY = 2.0**-500


@dataclass(frozen=True)
class Examples:
    """Binned rows and their labels. A weight of 1 in `labels` is `weight_unit` of the user's.

    A worker of a cluster has the labels of every row, and the bins of its `partition`.
    """

    X_binned: Array
    labels: Labels
    weight_unit: float
    partition: RowPartition | None

    def place(self, backend: Backend, loss: Loss, start: Model) -> Placed:
        """Put the labels on the device, with the scores of the model so far."""
        labels = self.labels if self.partition is None else self.labels.take(self.partition.rows)
        placed = place(backend, labels, loss, start.base_scores)._replace(partition=self.partition)
        if start.n_rounds:
            backend.add_trees(start.forest, self.X_binned, placed.rows.scores)
        return placed

    def sampling_group_ids(self) -> np.ndarray:
        """What sampling draws for: a whole query, or else a row by its number in the table."""
        sampling_group_ids = self.labels.queries
        if self.partition is not None:
            sampling_group_ids = (
                self.partition.rows
                if sampling_group_ids is None
                else sampling_group_ids[self.partition.rows]
            )
        if sampling_group_ids is None:
            return np.zeros(0, np.int32)
        return np.pad(
            sampling_group_ids.astype(np.int32),
            (0, padded(len(sampling_group_ids)) - len(sampling_group_ids)),
        )


def padded_weights(backend: Backend, labels: Labels) -> Array:
    weights = backend.xp.zeros(padded(len(labels)), np.float32)
    weights[: len(labels)] = (
        1 if labels.weights is None else backend.upload(labels.weights.astype(np.float32))
    )
    return weights


def place(backend: Backend, labels: Labels, loss: Loss, base_scores: np.ndarray) -> Placed:
    width = padded(len(labels))
    xp, offset = backend.xp, loss.link.offset_by_output(labels.offset, loss.n_outputs)
    targets, weights = xp.zeros((len(labels.targets), width)), padded_weights(backend, labels)
    targets[:, : len(labels)] = backend.upload(loss.device_targets(labels.targets))
    scores = backend.starting_scores(base_scores, offset, width)
    constants = backend.upload(np.array(loss.constants(), np.float64))
    rows = Rows(scores, targets, weights, xp.zeros(scores.shape, np.int64), constants)
    return Placed(backend, labels, rows)


class Booster:
    """One fit in progress."""

    def __init__(
        self,
        backend: Backend,
        examples: Examples,
        features: Features,
        loss: Loss,
        params: ResolvedParams,
        start: Model,
    ) -> None:
        self._features, self._loss, self._params = features, loss, params
        self._placed = examples.place(backend, loss, start)
        settings = tree_settings(params, examples.labels, examples.weight_unit, loss, features)
        settings["rows"] = len(self._placed.labels)
        self._settings = dict(zip(settings.dtype.names or (), settings.item(), strict=True))
        self._hessian_unit = examples.weight_unit / loss.h_scale
        gain_unit = self._hessian_unit * squared_scale(loss.h_scale / loss.g_scale)
        self._gain_unit = min(max(gain_unit, 1 / MAX_GAIN_UNIT), MAX_GAIN_UNIT)
        widest = features.widest_layout(self._settings["tree_features"])
        self._sampling_group_ids = backend.upload(examples.sampling_group_ids())
        inputs = GrowerInputs(
            examples.X_binned, self._placed.rows, settings, self._sampling_group_ids, widest
        )
        self._grower = backend.grower(inputs, examples.partition)
        self._draws_features = self._settings["tree_features"] < len(features.usable)
        if not self._draws_features:
            self._grower.use(widest)

    def boost(self, round_: int) -> list[FittedTree]:
        """Grow the trees of one round, and add them to the scores."""
        self._loss.emit_gradients(self._placed)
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
        settings, state, counts = self._settings, grown.state, grown.leaves["count"].copy()
        hessians = grown.leaf_sums[:, H] / float(state["leaf_h_scale"])
        sample = seed, settings["sample_below"], self._sampling_group_ids
        now = Pass(settings["rows"], *sample, output, settings["sum_bits"], 0)
        values = self._loss.line_search(self._placed, Leaves(self._grower.leaves, len(counts), now))
        if values is None:
            values = self._newton_steps(output, grown, hessians)
        elif self._features.directions.any():
            values = keep_monotone(grown.splits, self._features.directions, values, hessians)
        values *= self._params.learning_rate

        splits = grown.splits.view(np.uint8).copy().view(SPLIT)  # quicker than field by field
        splits["gain"] *= self._gain_unit * (float(state["h_scale"]) / float(state["g_scale"]) ** 2)
        return FittedTree(output, splits, values, counts, hessians * self._hessian_unit)

    def _newton_steps(self, output: int, grown: Grown, hessians: np.ndarray) -> np.ndarray:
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
