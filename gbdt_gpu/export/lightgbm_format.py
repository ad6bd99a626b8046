"""The constants of LightGBM's text format, which its writer and its reader share."""

import numpy as np

# The bits of a split's `decision_type`.
CATEGORICAL, MISSING_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
ZERO = float(np.float32(1e-35))  # LightGBM reads any value of at most this size as 0
