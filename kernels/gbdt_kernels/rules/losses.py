"""The gradient and hessian of each loss. `at` is a row, or a vector of rows on the CPU."""

from numpy import float32, int32

from gbdt_kernels.rules.elementary import clip, exp32
from gbdt_kernels.rules.fixed_point import pack_grad_hess
from gbdt_kernels.rules.primitives import Number, cast, rule, select, view
from gbdt_kernels.rules.records import Rows

ONE, TWO = float32(1), float32(2)
LOG_MOST = float32(30)  # of an inverse spread, whose square must stay well within float32
Z_MOST = float32(2**50)  # likewise, of a residual in spreads, even in a row of padding


@rule
def emit(rows: Rows, output: int, at: Number, g: Number, h: Number) -> None:
    """Store a row's gradient and hessian, times its weight."""
    weight = rows.weights[at]
    rows.grad_hess[output][at] = pack_grad_hess(g * weight, h * weight)


@rule
def residual(rows: Rows, output: int, at: Number) -> Number:
    """Target less score, scaled by the first constant into float32's range.

    Outputs may share one target.
    """
    target = rows.targets[min(output, len(rows.targets) - 1)][at]
    return (target - rows.scores[output][at]) * rows.constants[0]


@rule
def squared_error(rows: Rows, at: Number) -> None:
    for output in range(len(rows.scores)):
        emit(rows, output, at, -cast(residual(rows, output, at), float32), ONE)


@rule
def expectile(rows: Rows, at: Number) -> None:
    """Least squares that weighs misses by their side. The second constant is the level."""
    above = cast(2.0 * rows.constants[1], float32)
    below = cast(2.0 - 2.0 * rows.constants[1], float32)
    for output in range(len(rows.scores)):
        miss = cast(residual(rows, output, at), float32)
        side = select(miss > float32(0), above, below)
        emit(rows, output, at, -miss * side, side)


@rule
def binary_log_loss(rows: Rows, at: Number) -> None:
    """The cross entropy of each target, which is from 0 to 1. A score is the log-odds."""
    for output in range(len(rows.scores)):
        score = cast(rows.scores[output][at], float32)
        # Both probabilities come from the odds, since 1 - p has no digits left when p is near 1.
        odds = exp32(score)
        negative = ONE / (ONE + odds)
        positive = odds * negative
        target = cast(rows.targets[output][at], float32)
        emit(rows, output, at, (ONE - target) * positive - target * negative, positive * negative)


@rule
def multiclass_log_loss(rows: Rows, at: Number) -> None:
    """The cross entropy of the softmax, with a score for each class."""
    classes = len(rows.scores)
    top = rows.scores[0][at]
    for k in range(1, classes):
        top = max(top, rows.scores[k][at])
    # The leaders' terms are exactly 1. Summing the rest apart keeps the digits of 1 - p.
    leaders = rest = cast(top - top, float32)
    for k in range(classes):
        term = exp32(cast(rows.scores[k][at] - top, float32))
        rows.grad_hess[k][at] = pack_grad_hess(term, term)
        leaders = leaders + select(term == ONE, ONE, float32(0))
        rest = rest + select(term == ONE, float32(0), term)
    inverse = ONE / (leaders + rest)
    redundancy, label = cast(classes / (classes - 1), float32), cast(rows.targets[0][at], float32)
    for k in range(classes):
        term = view(cast(rows.grad_hess[k][at], int32), float32)
        p, others = term * inverse, (leaders - term + rest) * inverse
        g = select(label == cast(k, float32), -others, p)
        emit(rows, k, at, g, p * others * redundancy)


@rule
def exponential(rows: Rows, at: Number) -> None:
    """AdaBoost's loss. A score is half the log-odds."""
    for output in range(len(rows.scores)):
        sign = select(rows.targets[output][at] > 0.0, -ONE, ONE)
        value = exp32(sign * cast(rows.scores[output][at], float32))
        emit(rows, output, at, sign * value, value)


@rule
def pinball(rows: Rows, at: Number) -> None:
    """The quantile loss. After the residuals' scale, the constants are each output's level."""
    for output in range(len(rows.scores)):
        miss, level = residual(rows, output, at), cast(rows.constants[1 + output], float32)
        g = select(miss > 0.0, -level, select(miss < 0.0, ONE - level, float32(0)))
        emit(rows, output, at, g * float32(2), ONE)  # the median's gradients are then signs


@rule
def huber(rows: Rows, at: Number) -> None:
    """Huber's loss. After the residuals' scale, the constants are each output's threshold."""
    for output in range(len(rows.scores)):
        threshold = rows.constants[1 + output]
        pull = clip(residual(rows, output, at), -threshold, threshold)
        emit(rows, output, at, -cast(pull, float32), ONE)


@rule
def tweedie(rows: Rows, at: Number) -> None:
    """The Tweedie deviance. The constants are the targets' scale, its log, and the power."""
    power = cast(rows.constants[2], float32)
    for output in range(len(rows.scores)):
        score = cast(rows.scores[output][at] + rows.constants[1], float32)
        target = cast(rows.targets[output][at] * rows.constants[0], float32)
        observed, expected = target * exp32((ONE - power) * score), exp32((TWO - power) * score)
        h = (TWO - power) * expected + (power - ONE) * observed
        emit(rows, output, at, expected - observed, h)


@rule
def normal(rows: Rows, at: Number) -> None:
    """The negative log-likelihood of a normal distribution.

    The scores are the mean and the log of the spread, and the constants a scale and its log.
    Fisher's information stands in for the hessian, so a leaf takes a natural gradient step.
    """
    inverse = exp32(
        clip(cast(-rows.scores[1][at] - rows.constants[1], float32), -LOG_MOST, LOG_MOST)
    )
    z = clip(cast(residual(rows, 0, at), float32) * inverse, -Z_MOST, Z_MOST)
    emit(rows, 0, at, -z * inverse, inverse * inverse)
    emit(rows, 1, at, ONE - z * z, TWO)
