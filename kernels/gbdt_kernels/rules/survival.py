"""The losses on censored times. `at` is a row, or a vector of rows on the CPU."""

from numpy import float32

from gbdt_kernels.rules.elementary import clip, exp64, log64
from gbdt_kernels.rules.losses import emit
from gbdt_kernels.rules.primitives import Number, cast, rule, select
from gbdt_kernels.rules.records import Rows

# The distributions of a log time, standardised to z. Each has its median at 0.
NORMAL, LOGISTIC, EXTREME = 0.0, 1.0, 2.0
LOG_TWO = 0.6931471805599453
PEAK = 0.3989422804014327  # of the normal density
# Mills' ratio over t, for t = 4 / (4 + z), as a polynomial in 2t - 1. It interpolates Chebyshev's
# points, and its relative error is 2e-13.
MILLS_TERMS = (
    -1.532469851602065e-08, 5.3890337432293515e-08, 1.0682867325254172e-07, -5.549579662711994e-07,
    -3.3180487279375816e-07, 3.6184492512946137e-06, 4.1069178654365e-07, -2.196509994614883e-05,
    -1.1813028448303061e-06, 0.00014479452434257883, 8.355788563108034e-05, -0.0010219587065292718,
    -0.002180573415628828, 0.004725112067648421, 0.03784794055528358, 0.11688524078625642,
    0.24260238871728537, 0.3809427277043857, 0.47330476582712133,
)  # fmt: skip
# A time further out than the reach costs in proportion, so that its chance never underflows.
REACH, EXTREME_REACH = 12.0, 4.0
FAR = 30.0  # the z that stands for an open end
NARROW = 1e-4  # an interval's width in z, below which its two tails would cancel


@rule
def cox(rows: Rows, at: Number) -> None:
    """Cox's loss. The targets are a row's events, and how many the model expects of it."""
    expected = rows.targets[1][at]
    emit(rows, 0, at, cast(expected - rows.targets[0][at], float32), cast(expected, float32))


@rule
def cox_value(rows: Rows, at: Number) -> Number:
    """The targets are a row's events, and the risk of all the rows still at risk over its own."""
    return rows.targets[0][at] * log64(rows.targets[1][at])


@rule
def tails(kind: float, z: Number) -> tuple[Number, Number, Number, Number, Number]:
    """The chances below and above z, the density, and the two derivatives of minus its log."""
    if kind == NORMAL:
        t = 4.0 / (4.0 + abs(z))
        u = 2.0 * t - 1.0
        series = u * 0.0
        for term in MILLS_TERMS:
            series = series * u + term
        density = PEAK * exp64(-0.5 * z * z)
        outer = density * t * series
        below, above = select(z < 0.0, outer, 1.0 - outer), select(z < 0.0, 1.0 - outer, outer)
        return below, above, density, z, z * 0.0 + 1.0
    growth = exp64(z)
    if kind == LOGISTIC:
        above = 1.0 / (1.0 + growth)
        below = growth * above
        return below, above, below * above, below - above, 2.0 * below * above
    hazard = LOG_TWO * growth
    above = exp64(-clip(hazard, 0.0, 500.0))
    below = select(hazard < 1e-5, hazard * (1.0 - 0.5 * hazard), 1.0 - above)
    return below, above, hazard * above, hazard - 1.0, hazard


@rule
def _likelihood(rows: Rows, at: Number) -> tuple[Number, Number, Number, Number]:
    """A row's likelihood, the two derivatives of minus its log by z, and its z beyond the reach.

    The targets are the logs of its bounds. The constants are the distribution, the inverse of its
    scale, and a shift of the score.
    """
    kind, inverse = rows.constants[0], rows.constants[1]
    score = rows.scores[0][at] + rows.constants[2]
    low, high = (rows.targets[0][at] - score) * inverse, (rows.targets[1][at] - score) * inverse
    width, reach = high - low, select(kind == EXTREME, EXTREME_REACH, REACH)
    beyond = max(low - reach, 0.0) + min(high + REACH, 0.0)
    low, high = clip(low - beyond, -FAR, FAR), clip(high - beyond, -FAR, FAR)
    below_low, above_low, at_low, slope_low, curve_low = tails(kind, low)
    below_high, above_high, at_high, slope_high, _ = tails(kind, high)
    within = select(low > 0.0, above_low - above_high, below_high - below_low)
    share = 1.0 / select(width < NARROW, 1.0, within)
    slope = (at_low - at_high) * share
    curve = slope * slope - (at_low * slope_low - at_high * slope_high) * share
    return (
        select(width < NARROW, at_low * select(width > 0.0, width, inverse), within),
        select(width < NARROW, slope_low, slope),
        select(width < NARROW, curve_low, max(curve, 0.0)),
        beyond,
    )


@rule
def aft(rows: Rows, at: Number) -> None:
    """The negative log-likelihood of an accelerated failure time, with the score in scales."""
    _, slope, curve, _ = _likelihood(rows, at)
    # A row that is censored far from its score says nothing, and must not widen the tree's sums.
    is_felt = abs(slope) + curve > 1e-9
    g, h = select(is_felt, -slope, 0.0), select(is_felt, curve, 0.0)
    emit(rows, 0, at, cast(g, float32), cast(h, float32))


@rule
def aft_value(rows: Rows, at: Number) -> Number:
    """The negative log-likelihood of the log time."""
    likelihood, slope, _, beyond = _likelihood(rows, at)
    return slope * beyond - log64(likelihood)
