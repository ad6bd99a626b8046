"""An estimator's parameters, resolved for one table."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gbdt_gpu.defaults import Facts, settle
from gbdt_gpu.layout import Features
from gbdt_gpu.limits import MAX_LEAVES
from gbdt_gpu.losses.base import Labels, Loss
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import sum_bits
from gbdt_kernels.rules.records import SETTINGS

# These are LightGBM's, but count in rows of the median weight, so that the weights' scale is moot.
MIN_HESSIAN, CATEGORY_SMOOTHING = 1e-3, 10.0
CATEGORY_ROWS, CATEGORY_STEP = 10, 100
STEPS_IN_A_TABLE = 50  # on a small table, the step shrinks to leave this many


@dataclass(frozen=True)
class Recipe:
    """The fields have the parameters' names, and no "auto" but in `min_child_weight`."""

    n_estimators: int
    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    min_child_weight: float | str
    min_split_gain: float
    l1_regularization: float
    l2_regularization: float
    max_bins: int
    subsample: float
    max_features: float | str | None
    max_features_per_tree: float | str | None
    target_encoding: bool
    early_stopping: bool
    n_iter_no_change: int
    random_state: int

    @classmethod
    def of(cls, parameters: dict[str, Any], facts: Facts = Facts()) -> "Recipe":  # noqa: B008
        settled = settle(parameters, facts) | {
            "random_state": drawn_seed(parameters["random_state"])
        }
        values = (settled[field.name] for field in fields(cls))
        plain: list[Any] = [v.item() if isinstance(v, np.generic) else v for v in values]
        return cls(*plain)

    def most_leaves(self, rows: int) -> int:
        reachable = min(max(rows // self.min_samples_leaf, 2), 1 << min(self.max_depth or 31, 31))
        return min(self.max_leaf_nodes or MAX_LEAVES, reachable)

    def tree_features(self, among: int) -> int:
        return _count(self.max_features_per_tree, among)

    def settings(
        self, labels: Labels, weight_unit: float, loss: Loss, features: Features
    ) -> np.ndarray:
        """One SETTINGS, in the units of the loss's rule."""
        settings = np.zeros(1, SETTINGS)
        record, rows = settings[0], len(labels)
        record.rows = record.all_rows = rows
        record.min_rows = self.min_samples_leaf
        record.max_depth = self.max_depth or MAX_LEAVES
        record.max_leaves = self.most_leaves(rows)
        record.sum_bits = sum_bits(rows)

        typical = labels.typical_weight()
        g_unit, h_unit = loss.g_scale / weight_unit, loss.h_scale / weight_unit
        least = self.min_child_weight
        record.min_hessian = MIN_HESSIAN * typical if isinstance(least, str) else least * h_unit
        record.min_gain = self.min_split_gain * g_unit * loss.g_scale / loss.h_scale
        record.l1, record.l2 = self.l1_regularization * g_unit, self.l2_regularization * h_unit
        record.constrained = self.l1_regularization > 0 or features.directions.any()
        record.category_smoothing = CATEGORY_SMOOTHING * typical
        record.category_rows = min(CATEGORY_ROWS, self.min_samples_leaf)
        record.category_step = min(CATEGORY_STEP, rows // STEPS_IN_A_TABLE + 1)

        record.sample_below = math.ceil(self.subsample * DRAWS)
        record.tree_features = self.tree_features(len(features.usable))
        record.split_features = _count(self.max_features, int(record.tree_features))
        return settings


def _count(wanted: float | str | None, among: int) -> int:
    if wanted is None:
        return among
    if isinstance(wanted, int):
        return min(wanted, among)
    if isinstance(wanted, str):
        return max(1, math.isqrt(among) if wanted == "sqrt" else among.bit_length() - 1)
    return max(1, round(wanted * among))


def drawn_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(DRAWS, dtype=np.int64))
    return int(random_state)
