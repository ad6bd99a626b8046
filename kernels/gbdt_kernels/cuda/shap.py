"""TreeSHAP, with a thread for each row and run of trees. A warp's threads take the same steps."""

from numpy import float64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import divide
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.primitives import Array, cast
from gbdt_kernels.rules.records import EVERY_OUTPUT
from gbdt_kernels.rules.routing import goes_right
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


def explain(
    paths: Paths, X_binned: Array, scratch: Scratch, runs: Array, run_values: Array,
    run_pairs: Array, shares: int,
) -> None:  # fmt: skip
    """Add to `run_values` [run, output, player, row], and to `run_pairs` unless it has no outputs.

    A row's work has one of these `shares` for each output, or one in all if a walk serves them all.
    """
    rows, own = run_values.shape[3], cuda.grid(1)
    for unit in steps(own, (len(runs) - 1) * shares * rows, cuda.gridsize(1)):
        (run, share), row = divide(unit // rows, shares), unit % rows
        values, pairs = run_values[run], run_pairs[run]
        for tree in steps(runs[run], runs[run + 1], 1):
            output, points, element = paths.outputs[tree], paths.points[tree], 0
            if output == EVERY_OUTPUT:
                output, element = share, share if shares > 1 else NO_VALUES
            elif output != share and shares > 1:
                continue
            begin_tree(paths, points, scratch, own)
            for at in range(2 * paths.first_split[tree], 2 * paths.first_split[tree + 1]):
                step = paths.steps[at]
                if step >= 0:
                    split = paths.splits[step]
                    right = cast(goes_right(split, X_binned[split.feature, row]), float64)
                    descend(paths, step, points, scratch, own, right, element)
                    if element == NO_VALUES:
                        credit_vectors(paths, step, points, scratch, own, values, row)
                elif element != NO_VALUES:
                    ascend(paths, ~step, points, scratch, own, values[output], row)
                    if len(pairs):
                        interact(paths, ~step, points, scratch, own, pairs[output], row)


def add_runs(parts: Array, totals: Array) -> None:
    """Add each line of `parts` to `totals` in turn, and clear it."""
    for at in steps(cuda.grid(1), len(totals), cuda.gridsize(1)):
        total = totals[at]
        for run in range(len(parts)):
            total += parts[run, at]
        for run in range(len(parts)):
            parts[run, at] = 0.0
        totals[at] = total
