"""Each row's part in a metric, in float64. `at` is a row, or a vector of rows on the CPU."""

from numpy import float64

from gbdt_kernels.rules.elementary import exp64, log64
from gbdt_kernels.rules.losses import residual
from gbdt_kernels.rules.primitives import Number, cast, rule, select
from gbdt_kernels.rules.records import Rows

TINY = 1e-300
LOG_ROOT_TWO_PI = 0.9189385332046727


@rule
def weighted(rows: Rows, at: Number, value: Number) -> Number:
    """A row's value times its weight. Padding gives 0, even if its value is not finite."""
    weight = cast(rows.weights[at], float64)
    return select(weight > 0.0, weight * value, 0.0)


@rule
def _zero(rows: Rows, at: Number) -> Number:
    """Zero, as a scalar or a vector to match `at`."""
    return cast(rows.weights[at], float64) * 0.0


@rule
def squared_error(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        miss = residual(rows, output, at)
        total = total + miss * miss
    return total / float64(len(rows.scores))


@rule
def expectile(rows: Rows, at: Number) -> Number:
    total, level = _zero(rows, at), rows.constants[1]
    for output in range(len(rows.scores)):
        miss = residual(rows, output, at)
        total = total + miss * miss * select(miss > 0.0, level, 1.0 - level)
    return 2.0 * total / float64(len(rows.scores))


@rule
def absolute_error(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        total = total + abs(residual(rows, output, at))
    return total / float64(len(rows.scores))


@rule
def pinball(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        miss, level = residual(rows, output, at), rows.constants[1 + output]
        total = total + max(miss * level, miss * (level - 1.0))
    return total / float64(len(rows.scores))


@rule
def huber(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        size = abs(residual(rows, output, at))
        within = min(size, rows.constants[1 + output])
        total = total + within * (size - 0.5 * within)
    return total / float64(len(rows.scores))


@rule
def relative_error(rows: Rows, at: Number) -> Number:
    """The error as a share of the target, or of the first constant if that is larger."""
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        target = rows.targets[output][at]
        total = total + abs(target - rows.scores[output][at]) / max(abs(target), rows.constants[0])
    return total / float64(len(rows.scores))


@rule
def squared_log_error(rows: Rows, at: Number) -> Number:
    """A prediction below 0 counts as 0."""
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        miss = log64((1.0 + max(rows.scores[output][at], 0.0)) / (1.0 + rows.targets[output][at]))
        total = total + miss * miss
    return total / float64(len(rows.scores))


@rule
def _deviance(target: Number, log_mean: Number, power: float) -> Number:
    log_target = log64(max(target, TINY))
    if power == 1.0:
        half = target * (log_target - log_mean - 1.0) + exp64(log_mean)
    elif power == 2.0:
        half = log_mean - log_target + target * exp64(-log_mean) - 1.0
    else:
        low, high = 1.0 - power, 2.0 - power
        perfect = select(target > 0.0, exp64(high * log_target), 0.0) / (low * high)
        half = perfect - target * exp64(low * log_mean) / low + exp64(high * log_mean) / high
    return 2.0 * half


@rule
def tweedie(rows: Rows, at: Number) -> Number:
    """The deviance of the scaled targets, from scores on a log link."""
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        score = rows.scores[output][at] + rows.constants[1]
        target = rows.targets[output][at] * rows.constants[0]
        total = total + _deviance(target, score, rows.constants[2])
    return total / float64(len(rows.scores))


@rule
def deviance(rows: Rows, at: Number) -> Number:
    """Tweedie's deviance of predictions. The constants are their least value, and the power."""
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        log_mean = log64(max(rows.scores[output][at], rows.constants[0]))
        total = total + _deviance(rows.targets[output][at], log_mean, rows.constants[1])
    return total / float64(len(rows.scores))


@rule
def squared_z(rows: Rows, at: Number) -> Number:
    """The squared residual, in predicted spreads."""
    z = residual(rows, 0, at) * exp64(-rows.scores[1][at] - rows.constants[1])
    return z * z


@rule
def normal(rows: Rows, at: Number) -> Number:
    """The negative log-likelihood."""
    return 0.5 * squared_z(rows, at) + rows.scores[1][at] + LOG_ROOT_TWO_PI


@rule
def _margin(rows: Rows, output: int, at: Number) -> Number:
    """The score, with its sign turned so that a right prediction is positive."""
    return select(rows.targets[output][at] > 0.0, rows.scores[output][at], -rows.scores[output][at])


@rule
def binary_log_loss(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        score, target = rows.scores[output][at], rows.targets[output][at]
        wrong = max(score * (1.0 - target), -score * target)
        total = total + wrong + log64(1.0 + exp64(-abs(score)))
    return total / float64(len(rows.scores))


@rule
def exponential(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        total = total + exp64(-_margin(rows, output, at))
    return total / float64(len(rows.scores))


@rule
def binary_accuracy(rows: Rows, at: Number) -> Number:
    total = _zero(rows, at)
    for output in range(len(rows.scores)):
        predicted = select(rows.scores[output][at] > 0.0, 1.0, 0.0)
        total = total + select(predicted == rows.targets[output][at], 1.0, 0.0)
    return total / float64(len(rows.scores))


@rule
def _likeliest(rows: Rows, at: Number) -> tuple[Number, Number]:
    """The greatest score, and the first class that has it."""
    top, likeliest = rows.scores[0][at], _zero(rows, at)
    for k in range(1, len(rows.scores)):
        likeliest = select(rows.scores[k][at] > top, float64(k), likeliest)
        top = max(top, rows.scores[k][at])
    return top, likeliest


@rule
def multiclass_log_loss(rows: Rows, at: Number) -> Number:
    top, _ = _likeliest(rows, at)
    total = own = _zero(rows, at)
    for k in range(len(rows.scores)):
        total = total + exp64(rows.scores[k][at] - top)
        own = select(rows.targets[0][at] == float64(k), rows.scores[k][at] - top, own)
    return log64(total) - own


@rule
def multiclass_accuracy(rows: Rows, at: Number) -> Number:
    return select(_likeliest(rows, at)[1] == rows.targets[0][at], 1.0, 0.0)
