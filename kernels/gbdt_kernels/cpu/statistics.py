"""Target statistics of categories. These run on the host for both devices."""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array


@kernel
def running_steps(
    codes: Array, g: Array, h: Array, stops: Array, smoothing: float, sums: Array, steps: Array
) -> None:
    """Give each row its category's Newton step over the rows of the earlier runs alone.

    A run ends at each of `stops`. The step is from those rows' own mean, so it owes nothing to
    later ones. `sums` [category, gradient or hessian] starts with the integer sums of any rows
    before these, and its last line is over all the categories.
    """
    all_g, all_h = sums[-1, 0], sums[-1, 1]
    start = 0
    for stop in stops:
        mean = all_g / all_h if all_h > 0 else 0.0
        for row in range(start, stop):
            own = sums[codes[row]]
            steps[row] = (own[1] * mean - own[0]) / (own[1] + smoothing)
        for row in range(start, stop):
            sums[codes[row], 0] += g[row]
            sums[codes[row], 1] += h[row]
            all_g, all_h = all_g + g[row], all_h + h[row]
        start = stop
