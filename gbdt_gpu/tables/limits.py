"""The largest problems that the engine's integer widths allow."""

from gbdt_kernels.rules.gain import MAX_FEATURES

LIMITS = {
    "rows": 2_000_000_000,  # a position in the row order is an int32
    "columns": MAX_FEATURES,
    "classes": 10_000,  # more is a mistaken column: each costs a tree a round and 16 bytes a row
}
MAX_LEAVES = 1 << 20


def check_limit(what: str, count: int) -> None:
    """Refuse a count that is over its entry in LIMITS."""
    if count > LIMITS[what]:
        raise ValueError(f"There are {count:,} {what}, and the limit is {LIMITS[what]:,}.")
