"""Rules that make one element of an array of floats from two other arrays."""

from gbdt_kernels.rules.elementary import exp64
from gbdt_kernels.rules.primitives import Array, rule, select

LINE_BITS = 9
LINE = 1 << LINE_BITS  # values whose running sums are added up in turn
LEAST_LOG_RISK = -300.0  # beside the greatest, so that sums of inverse risks stay finite


@rule
def take(values: Array, places: Array, at: int) -> float:
    return values[places[at]]


@rule
def multiply(first: Array, second: Array, at: int) -> float:
    return first[at] * second[at]


@rule
def divide(first: Array, second: Array, at: int) -> float:
    return first[at] / second[at]


@rule
def add_to_line(values: Array, by_line: Array, at: int) -> float:
    return values[at] + by_line[at >> LINE_BITS]


@rule
def risk(scores: Array, greatest: Array, at: int) -> float:
    """A hazard ratio, over that of the greatest score."""
    gap = scores[at] - greatest[0]
    return exp64(select(gap < LEAST_LOG_RISK, LEAST_LOG_RISK, gap))
