"""An estimator's parameters, resolved for one table."""

import math
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import FitResult, ResolvedParams
from gbdt_gpu.tables.derived import families_in
from gbdt_gpu.tables.limits import MAX_LEAVES
from gbdt_gpu.training.defaults import DatasetStats, settle
from gbdt_gpu.training.layout import Features
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import sum_bits
from gbdt_kernels.rules.records import SETTINGS

# These are LightGBM's, but count in rows of the median weight, so that the weights' scale is moot.
MIN_HESSIAN, CATEGORY_SMOOTHING = 1e-3, 10.0
CATEGORY_ROWS, CATEGORY_STEP = 10, 100
STEPS_PER_TABLE = 50  # on a small table, the step shrinks to leave this many


def resolve(parameters: dict[str, Any], stats: DatasetStats = DatasetStats()) -> ResolvedParams:  # noqa: B008
    """Replace each "auto" by its value for a table, and the random state by a seed."""
    settled = settle(parameters, stats)
    settled["random_state"] = drawn_seed(parameters["random_state"])
    if members := settled["blend"]:
        settled["blend"] = tuple(map(_plain, members))
    return ResolvedParams(**_plain({own.name: settled[own.name] for own in fields(ResolvedParams)}))


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """Give parameters the one spelling that a model keeps."""
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    if "derived_features" in plain:
        plain["derived_features"] = families_in(plain["derived_features"])
    return plain


class Member(NamedTuple):
    """One of the models of a blend. Their weights add up to 1."""

    params: ResolvedParams
    weight: float


def members_of(params: ResolvedParams) -> list[Member]:
    """The models that `params.blend` describes, or else the one of `params`."""
    given = [dict(own) for own in params.blend or [{}]]
    weights = [own.pop("weight", 1.0) for own in given]
    total = math.fsum(weights)
    return [
        Member(replace(params, blend=None, random_state=member_seed(params, n), **own), w / total)
        for n, (own, w) in enumerate(zip(given, weights, strict=True))
    ]


def member_seed(params: ResolvedParams, number: int) -> int:
    """Members draw their own rows, columns and encodings, so that their errors differ."""
    return (params.random_state + number) % 2**32


def _most_leaves(params: ResolvedParams, rows: int) -> int:
    reachable = min(max(rows // params.min_samples_leaf, 2), 1 << min(params.max_depth or 31, 31))
    return min(params.max_leaf_nodes or MAX_LEAVES, reachable)


def tree_settings(
    params: ResolvedParams, labels: Labels, loss: Loss, features: Features
) -> np.ndarray:
    """Translate the parameters into one SETTINGS record, in the units of the loss's rule."""
    settings = np.zeros(1, SETTINGS)
    record, rows = settings[0], labels.n_rows
    record.rows, record.all_rows = len(labels), rows
    record.min_rows = params.min_samples_leaf
    record.max_depth = params.max_depth or MAX_LEAVES
    record.max_leaves = _most_leaves(params, rows)
    record.sum_bits = sum_bits(rows)

    typical = labels.median_weight()
    g_unit, h_unit = loss.g_scale / labels.weight_unit, loss.h_scale / labels.weight_unit
    least = params.min_child_weight
    record.min_hessian = MIN_HESSIAN * typical if isinstance(least, str) else least * h_unit
    record.min_gain = params.min_split_gain * g_unit * loss.g_scale / loss.h_scale
    record.l1, record.l2 = params.l1_regularization * g_unit, params.l2_regularization * h_unit
    record.constrained = params.l1_regularization > 0 or features.directions.any()
    record.random_splits = params.splitter == "random"
    record.category_smoothing = record.category_l2 = CATEGORY_SMOOTHING * typical
    record.category_rows = min(CATEGORY_ROWS, params.min_samples_leaf)
    if (smoothing := params.category_smoothing) is not None:
        record.category_smoothing = max(smoothing, MIN_HESSIAN) * typical  # a mean is never 0 / 0
        record.category_rows = min(max(math.ceil(smoothing), 1), rows)
    if params.category_l2 is not None:
        record.category_l2 = params.category_l2 * typical
    step = min(CATEGORY_STEP, rows // STEPS_PER_TABLE + 1)
    record.category_step = params.min_samples_category_split or step

    record.by_gradient = params.sampling_method == "gradient" and params.subsample < 1
    record.sample_below = DRAWS if record.by_gradient else math.ceil(params.subsample * DRAWS)
    record.tree_features = _count(params.max_features_per_tree, len(features.usable))
    record.split_features = _count(params.max_features, int(record.tree_features))
    return settings


def _count(wanted: float | str | None, among: int) -> int:
    """Turn a `max_features` value into a number of features."""
    if wanted is None:
        return among
    if isinstance(wanted, int):
        return min(wanted, among)
    if isinstance(wanted, str):
        return max(1, math.isqrt(among) if wanted == "sqrt" else among.bit_length() - 1)
    return max(1, round(wanted * among))


def drawn_seed(random_state: Any, earlier: FitResult | None = None) -> int:
    """Turn `random_state` into a seed. Where one would be drawn, a warm start keeps its own."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if earlier:
        return earlier.params.random_state
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(DRAWS))
    return int((random_state or np.random).randint(DRAWS, dtype=np.int64))
