"""The sort that binning uses agrees with NumPy's."""

import numpy as np
import pytest

from gbdt_kernels.cpu.sorting import sort_each


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 2048, 3003])
def test_sorts_as_numpy_does(dtype, count):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    odd = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, limits.max, limits.smallest_subnormal]
    columns = [
        rng.standard_normal(count),
        rng.integers(-3, 4, count),
        np.zeros(count),
        *(rng.choice(some, count) for some in (odd, [np.inf, 2.0], [np.nan, np.inf, -1.0])),
    ]
    columns = np.array(columns, dtype)
    expected = np.sort(columns)
    sort_each(columns)
    np.testing.assert_array_equal(columns, expected)
