"""Random draws as hashes, so that they depend on no order and no device."""

from gbdt_kernels.rules.primitives import Array, Number, rule, select

WORD = 0xFFFFFFFF
DRAWS = WORD + 1  # a draw is less than this
SHUFFLE_TURNS = 7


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
def own_seed(seed: Number) -> Number:
    """The seed of a tree's columns and thresholds.

    A draw reads only a seed's low word. Trees that share a sample of rows differ in the high one.
    """
    return seed + (seed >> 32)


@rule
def is_sampled(seed: int, below: int, sampling_group_ids: Array, row: int) -> bool:
    """Whether a row is in the sample. Rows of one sampling group are drawn together.

    `sampling_group_ids` is by padded row, or empty for single rows.
    """
    return draw(seed, sampling_group_ids[row] if len(sampling_group_ids) else row) < below


@rule
def shuffled(seed: int, item: Number, count: int) -> Number:
    """The place of `item` in a random order of range(count), found without making the order.

    It is a swap-or-not shuffle: each turn pairs the places, and a coin for each pair swaps it. The
    first turn swaps them all, which makes every place equally likely.
    """
    key, odds = seed + 0, DRAWS - 1
    for _ in range(SHUFFLE_TURNS):
        key = (key * 0x21F0AAAD + 0x9E3779B9) & WORD
        total = key * count >> 32
        partner = select(item <= total, total - item, total + count - item)
        coin = ((max(item, partner) + 1) * (key * 0x735A2D97 & WORD | 1)) & WORD
        item, odds = select(coin <= odds, partner, item), DRAWS // 2
    return item
