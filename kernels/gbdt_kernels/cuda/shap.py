"""TreeSHAP, a row a thread. A warp's threads take the same steps, whatever their rows."""

from numpy import float64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.primitives import Array, cast
from gbdt_kernels.rules.records import EVERY_OUTPUT
from gbdt_kernels.rules.routing import goes_right
from gbdt_kernels.rules.shap import Paths, Scratch, ascend, begin_tree, descend, interact


def explain(paths: Paths, X_binned: Array, scratch: Scratch, values: Array, pairs: Array) -> None:
    """Add to `values` [output, player, row], and to `pairs` unless it is empty."""
    outputs, _, rows = values.shape
    own = cuda.grid(1)
    for unit in steps(own, outputs * rows, cuda.gridsize(1)):
        output, row = unit // rows, unit % rows
        for tree in range(len(paths.points)):
            if paths.outputs[tree] != output and paths.outputs[tree] != EVERY_OUTPUT:
                continue
            points, element = paths.points[tree], output - max(paths.outputs[tree], 0)
            begin_tree(paths, points, scratch, own)
            for at in range(2 * paths.first_split[tree], 2 * paths.first_split[tree + 1]):
                step = paths.steps[at]
                if step >= 0:
                    split = paths.splits[step]
                    right = cast(goes_right(split, X_binned[split.feature, row]), float64)
                    descend(paths, step, points, scratch, own, right, element)
                else:
                    ascend(paths, ~step, points, scratch, own, values[output], row)
                    if len(pairs):
                        interact(paths, ~step, points, scratch, own, pairs[output], row)
