"""TreeSHAP, a row a thread. A warp's threads take the same steps, whatever their rows."""

from numpy import float64

from gbdt_kernels.cuda.compiler import cuda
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
    paths: Paths, X_binned: Array, scratch: Scratch, values: Array, pairs: Array, shares: int
) -> None:
    """Add to `values` [output, player, row], and to `pairs` unless it is empty.

    A row's work has one of these `shares` for each output, or one in all if a walk serves them all.
    """
    rows, own = values.shape[2], cuda.grid(1)
    for unit in steps(own, shares * rows, cuda.gridsize(1)):
        share, row = unit // rows, unit % rows
        for tree in range(len(paths.points)):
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
