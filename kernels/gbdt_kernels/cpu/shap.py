"""TreeSHAP, a row a lane."""

from numpy import float64, uint8

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import EVERY_OUTPUT, leaf_width
from gbdt_kernels.rules.routing import above_threshold, goes_right
from gbdt_kernels.rules.shap import (
    NO_VALUES,
    Paths,
    Scratch,
    ascend,
    begin_tree,
    credit_vectors,
    descend,
    interact,
)

WIDTH = 32  # rows in hand: they share the reading of each node, and their scratch stays in cache


@rule
def _turns(paths: Paths, step: int, X_binned: Array, first: int, turns: Array) -> Array:
    """1 for each row in hand that goes right at a split, and 0 for the others."""
    split = paths.splits[step]
    bins = X_binned[split.feature]
    if not split.categorical:
        return cast(above_threshold(split, bins[lanes(first, WIDTH)]), uint8)
    for lane in range(WIDTH):
        turns[lane] = goes_right(split, bins[first + lane])
    return turns[lanes(0, WIDTH)]


@rule
def _add_tree(
    paths: Paths, tree: int, X_binned: Array, first: int, scratch: Scratch, turns: Array,
    values: Array, interactions: Array, place: int,
) -> None:  # fmt: skip
    """Add one tree's credits for the rows from `first`, to the results from `place` on."""
    own, row = lanes(0, WIDTH), lanes(place, WIDTH)
    points, lowest = paths.points[tree], max(paths.outputs[tree], 0)
    at_once = paths.outputs[tree] == EVERY_OUTPUT and not len(interactions)
    for turn in range(1 if at_once else leaf_width(paths.outputs[tree], len(values))):
        output, element = lowest + turn, NO_VALUES if at_once else turn
        begin_tree(paths, points, scratch, own)
        for at in range(2 * paths.first_split[tree], 2 * paths.first_split[tree + 1]):
            step = paths.steps[at]
            if step >= 0:
                right = cast(_turns(paths, step, X_binned, first, turns), float64)
                descend(paths, step, points, scratch, own, right, element)
                if at_once:
                    credit_vectors(paths, step, points, scratch, own, values, row)
            elif not at_once:
                ascend(paths, ~step, points, scratch, own, values[output], row)
                if len(interactions):
                    interact(paths, ~step, points, scratch, own, interactions[output], row)


@rule
def _move(parts: Array, totals: Array, place: int) -> None:
    """Add `parts` [output, player, row] to `totals` from the row `place` on, and clear them."""
    own, row = lanes(0, WIDTH), lanes(place, WIDTH)
    for output in range(len(parts)):
        for player in range(parts.shape[1]):
            part, total = parts[output, player], totals[output, player]
            total[row] = total[row] + part[own]
            part[own] = 0.0


@kernel
def explain(
    paths: Paths, X_binned: Array, start: int, runs: Array, scratch: Scratch, turns: Array,
    values: Array, interactions: Array, run_values: Array, run_interactions: Array,
) -> None:  # fmt: skip
    """Add the SHAP values of some runs of trees to `values` [output, player, row from `start`].

    `runs` has their first trees, and one past the last. Interaction values are added to
    `interactions`, unless it is empty. The last two are zeros, for one run of the rows in hand.
    """
    for place in range(0, values.shape[2], WIDTH):
        for run in range(len(runs) - 1):
            apart = runs[run] > 0  # the first run would be added to zeros
            own, pairs = (run_values, run_interactions) if apart else (values, interactions)
            for tree in range(runs[run], runs[run + 1]):
                at = 0 if apart else place
                _add_tree(paths, tree, X_binned, start + place, scratch, turns, own, pairs, at)
            if apart:
                _move(own, values, place)
                for output in range(len(pairs)):
                    _move(pairs[output], interactions[output], place)
