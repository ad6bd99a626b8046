"""Leaves that hold a value for every output.

Scores are by output and then row, but a leaf's values are side by side. So these loops take a
square of rows and outputs at a time, and transpose it in the registers.
"""

from numpy import uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import lanes, transposed
from gbdt_kernels.rules.primitives import Array, cast

SIDE = 4  # of a square


@routine
def add_vectors(values: Array, leaves: Array, scores: Array, first: int) -> None:
    """Add `values`, which are by leaf and then output, to the `scores` of the rows from `first`."""
    outputs, count = len(scores), len(leaves)
    whole_outputs, whole_rows = outputs - outputs % SIDE, count - count % SIDE
    for k in range(0, whole_outputs, SIDE):
        own, some = values[k:], (scores[k], scores[k + 1], scores[k + 2], scores[k + 3])
        for at in range(0, whole_rows, SIDE):
            found, here = leaves[lanes(at, SIDE)] * outputs, lanes(first + at, SIDE)
            a, b, c, d = transposed(
                own[lanes(found[0], SIDE)],
                own[lanes(found[1], SIDE)],
                own[lanes(found[2], SIDE)],
                own[lanes(found[3], SIDE)],
            )
            sums = some[0][here] + a, some[1][here] + b, some[2][here] + c, some[3][here] + d
            some[0][here], some[1][here], some[2][here], some[3][here] = sums
    for k in range(outputs):
        own, rest = values[k:], scores[k, first:]
        for at in range(whole_rows if k < whole_outputs else 0, count):
            rest[cast(at, uint64)] += own[cast(leaves[cast(at, uint64)] * outputs, uint64)]
