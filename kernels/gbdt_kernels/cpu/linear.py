"""Linear algebra in one fixed order of arithmetic, which BLAS does not promise.

It runs on the host for both devices. Each inner loop adds a multiple of one row to another, so
vectors of any width give the same bits.
"""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule


@rule
def _add_multiple(target: Array, factor: float, source: Array) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@kernel
def add_products(left: Array, right: Array, sums: Array) -> None:
    """Add `left.T @ right` to `sums`. The zeros of `left` cost next to nothing."""
    for row in range(len(left)):
        for column in range(left.shape[1]):
            if left[row, column] != 0:
                _add_multiple(sums[column], left[row, column], right[row])


@kernel
def solve(system: Array) -> None:
    """Turn B into the solution of A X = B, in a `system` [A B] with a positive definite A."""
    size = len(system)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = -system[pivot, row] / system[pivot, pivot]
            _add_multiple(system[row, row:], factor, system[pivot, row:])
    for row in range(size - 1, -1, -1):
        solution = system[row, size:]
        for later in range(row + 1, size):
            _add_multiple(solution, -system[row, later], system[later, size:])
        for k in range(len(solution)):
            solution[k] /= system[row, row]
