"""Random draws as hashes, so that they depend on no order and no device."""

from gbdt_kernels.rules.primitives import Array, Number, rule

WORD = 0xFFFFFFFF
DRAWS = WORD + 1  # a draw is less than this


@rule
def _mix(x: Number) -> Number:
    """Permute the 32-bit numbers. The multipliers are under 2 ** 31, so int64 never overflows."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD & WORD
    x = (x ^ (x >> 15)) * 0x735A2D97 & WORD
    return x ^ (x >> 15)


@rule
def draw(seed: Number, item: Number) -> Number:
    """A uniform 32-bit number for an item. It may serve as the seed of further draws."""
    return _mix((_mix((item + 0x9E3779B9) & WORD) + seed) & WORD)


@rule
def is_sampled(seed: int, below: int, sampling_group_ids: Array, row: int) -> bool:
    """Whether a row is in the sample. Rows of one sampling group are drawn together.

    `sampling_group_ids` is by padded row, or empty for single rows.
    """
    return draw(seed, sampling_group_ids[row] if len(sampling_group_ids) else row) < below


@rule
def shuffled(seed: int, item: int, count: int) -> int:
    """The place of `item` in a random order of range(count), found without making the order.

    A Feistel network permutes a range of 4 ** k; it is applied until the result is in range.
    """
    while True:
        item = permuted(seed, item, count)
        if item < count:
            return item


@rule
def permuted(seed: int, item: Number, count: int) -> Number:
    """Apply the network of `shuffled` once."""
    bits = 2
    while 1 << 2 * bits < count:
        bits += 1
    mask = (1 << bits) - 1
    high, low = item >> bits, item & mask
    for turn in range(4):
        high, low = low, high ^ (draw(seed, low << 2 | turn) & mask)
    return high << bits | low
