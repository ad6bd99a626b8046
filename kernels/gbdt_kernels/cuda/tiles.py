"""The shapes of the tiles that binning and prediction work on, which the host needs too."""

TILE_THREADS = 512

BINNED_ROWS, BINNED_BYTES = 256, 64  # of a tile of values: its rows, and the bytes of each

COLLECTED_ROWS = 8192  # of one column, that a block reads at a time
LEVEL_SLOTS = 1024  # of a column's hash set, which follows its sample; a full block has as many
NAN_KEY = 0x7FF8 << 48  # it sorts last, and marks a free slot

PACKED_BELOW = 1 << 15  # a split's word has room for such features, and so many splits in a tree
WALKS = 4096  # pairs of a row and a tree, whose leaves a block finds before it adds them up
WALKS_BYTES = 8 * WALKS
MOST_STAGED_BYTES = 64 << 10  # of bins in shared memory; an H100 then holds two blocks
FEATURES_PER_WORD = 4
