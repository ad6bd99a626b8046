"""From floats to bins: each feature's edges, and the bins of a sparse table."""
