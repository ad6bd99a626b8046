"""Passes over every row that need no tree."""

from collections.abc import Callable
from typing import Any

from gbdt_kernels.cuda.buffers import atomic_add
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.draws import is_sampled
from gbdt_kernels.rules.elementary import exp64
from gbdt_kernels.rules.gradient_sampling import reweighted
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.metrics import PARTIAL_SUMS, weighted
from gbdt_kernels.rules.primitives import Array, named_after
from gbdt_kernels.rules.records import Rows


def each_row(loss: Callable[..., None]) -> Callable[..., None]:
    """A kernel that applies a rule of `losses` to all the rows."""

    def apply(rows: Rows) -> None:
        for row in steps(cuda.grid(1), len(rows.weights), cuda.gridsize(1)):
            loss(rows, row)

    return named_after(loss, apply)


def sum_rows(metric: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that writes the partial sums of a rule of `metrics`, times the weights."""

    def total(rows: Rows, sums: Array) -> None:
        for partial in steps(cuda.grid(1), len(sums), cuda.gridsize(1)):
            own = 0.0
            for row in range(partial, len(rows.weights), PARTIAL_SUMS):
                own += weighted(rows, row, metric(rows, row))
            sums[partial] = own

    return named_after(metric, total)


def reduce_by_leaf(reduction: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that applies a rule of `leaf_reductions`. `counters` is [leaf, counter]."""

    def count(rows: Rows, now: Pass, leaves: Array, own: Array, counters: Array) -> None:
        for row in steps(cuda.grid(1), now.rows, cuda.gridsize(1)):
            if is_sampled(now.seed, now.sample_below, now.sampling_group_ids, row):
                leaf = leaves[row]
                counter, amount, extra = reduction(rows, row, now, own[leaf])
                if amount:
                    atomic_add(counters, (leaf, counter), amount)
                if extra:
                    atomic_add(counters, (leaf, counter + 1), extra)

    return named_after(reduction, count)


def reweight(numbers: Array, grad_hess: Array, searched: Array, chances: Array) -> None:
    """Write `searched` [output, row], given each output's CHANCES and the rows' numbers."""
    for output in range(len(chances)):
        own = chances[output]
        for row in steps(cuda.grid(1), len(numbers), cuda.gridsize(1)):
            searched[output, row] = reweighted(
                grad_hess[output, row], numbers[row], own.seed, own.threshold, own.hessian_weight
            )


def clear(words: Array) -> None:
    for at in steps(cuda.grid(1), len(words), cuda.gridsize(1)):
        words[at] = 0


def exponentiate(values: Array) -> None:
    for at in steps(cuda.grid(1), len(values), cuda.gridsize(1)):
        values[at] = exp64(values[at])


def accumulate(lines: Array) -> None:
    """Replace each line by its running sums."""
    for line in steps(cuda.grid(1), len(lines), cuda.gridsize(1)):
        total = lines[line, 0]
        for at in range(1, lines.shape[1]):
            total += lines[line, at]
            lines[line, at] = total
