"""Drawing rows by their gradients."""

from numpy import int64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.gradient_sampling import reweighted
from gbdt_kernels.rules.primitives import Array, cast
from gbdt_kernels.rules.records import BLOCK, ROW_PADDING


@routine
def _reweight_part(
    part: int, parts: int, chances: Array, numbers: Array, grad_hess: Array, searched: Array
) -> None:
    start, stop = span_of_part(len(numbers), part, parts, ROW_PADDING)
    for output in range(len(chances)):
        own, source, target = chances[output], grad_hess[output], searched[output]
        seed, threshold, weight = own.seed, own.threshold, own.hessian_weight
        for first in range(start, stop, BLOCK):
            at = lanes(first, BLOCK)
            target[at] = reweighted(source[at], cast(numbers[at], int64), seed, threshold, weight)


@bound
def reweight(
    thread_pool: Array, chances: Array, numbers: Array, grad_hess: Array, searched: Array
) -> None:
    """Write `searched` [output, row], given each output's CHANCES and the rows' numbers."""
    parts = parts_for(thread_pool, grad_hess.size, ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_reweight_part, (chances, numbers, grad_hess, searched)))
