"""Adding floats to exact sums, and rounding those. This runs on the host for both devices."""

from numpy import float64, inf, nan

from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided
from gbdt_kernels.rules.exact_sums import DIGIT, DIGIT_BITS, FINITE_WORDS, LOWEST, digits
from gbdt_kernels.rules.primitives import Array, rule, view

ENOUGH = 2.0**96  # past this, the lower words cannot change a float


@rule
def add_to(words: Array, value: float) -> None:
    first, low, middle, high = digits(value)
    words[first] += low
    words[first + 1] += middle
    words[first + 2] += high


@kernel_with_strided("values")
def add(values: Array, groups: Array, words: Array) -> None:
    """Add each line of `values` to its own sum, or each item to that of its entry in `groups`."""
    for line in range(len(values)):
        for item in range(values.shape[1]):
            add_to(words[groups[item] if len(groups) else line], values[line, item])


@rule
def _times_power_of_two(value: float, exponent: int) -> float:
    half = exponent >> 1
    return value * view(1023 + half << 52, float64) * view(1023 + exponent - half << 52, float64)


@kernel
def round_off(words: Array, totals: Array) -> None:
    """Turn each sum's words into a float, to within about its last bit. It overwrites them."""
    for line in range(len(words)):
        own, total, place = words[line], 0.0, FINITE_WORDS
        for lower in range(FINITE_WORDS - 1):
            own[lower + 1] += own[lower] >> DIGIT_BITS
            own[lower] &= DIGIT
        while place and abs(total) < ENOUGH:
            place -= 1
            total = total * 2.0**DIGIT_BITS + float64(own[place])
        total = _times_power_of_two(total, DIGIT_BITS * place + LOWEST)
        total += nan if own[FINITE_WORDS] else 0.0
        total += inf if own[FINITE_WORDS + 1] else 0.0
        totals[line] = total - inf if own[FINITE_WORDS + 2] else total
