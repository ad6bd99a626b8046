"""Every built-in loss for the oracle, from its definition, in float64.

Scores, gradients and hessians are [output, row]; `y` is [target, row].
"""

import itertools

import numpy as np
from scipy import stats
from scipy.special import expit, logit, softmax


def quantile(values, weights, level):
    """The least value with at least `level` of the weight at or below it."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order]) >= level * weights.sum() * (1 - 1e-12)
    return values[order][reached.argmax()]


def next_power_of_two(value):
    return 2.0 ** np.frexp(value)[1]


class Loss:
    """Squared error, and the defaults of the other losses."""

    line_search = None  # or a method, for a loss whose leaves do not take Newton's step
    hessian_unit = 1.0  # of a typical row, by which categories are smoothed

    def __init__(self, y, weights=None):
        self.y = np.atleast_2d(y.T).astype(float)
        self.weights = np.ones(len(y)) if weights is None else weights

    def mean(self, values):
        return np.average(values, axis=-1, weights=self.weights)

    def start(self):
        return self.mean(self.y)

    def derivatives(self, scores):
        return scores - self.y, np.ones_like(scores)

    def score_change(self, output, steps, learning_rate):
        """What a tree's Newton steps add to the score, before shrinkage."""
        return steps

    def predict(self, scores):
        return scores


class Expectile(Loss):
    level = 0.8

    def start(self):
        return [stats.expectile(self.y[0], self.level, weights=self.weights)]

    def derivatives(self, scores):
        sides = 2 * np.where(self.y > scores, self.level, 1 - self.level)
        return sides * (scores - self.y), sides


class Quantiles(Loss):
    def __init__(self, y, weights, levels, slope=1.0):
        super().__init__(y, weights)
        self.levels, self.slope = np.array(levels), slope

    def start(self):
        return [quantile(self.y[0], self.weights, level) for level in self.levels]

    def derivatives(self, scores):
        levels = self.levels[:, None]
        g = (scores > self.y) * (1 - levels) - (scores < self.y) * levels
        return self.slope * g, np.ones_like(scores)

    def line_search(self, output, score, rows):
        return quantile((self.y[0] - score)[rows], self.weights[rows], self.levels[output])

    def predict(self, scores):
        return np.sort(scores, axis=0)


class Huber(Loss):
    """Each round's threshold is the 0.9 quantile of the residuals' sizes."""

    def start(self):
        self.derivatives(np.full_like(self.y, quantile(self.y[0], self.weights, 0.5)))
        return [self.line_search(0, 0.0, slice(None))]

    def derivatives(self, scores):
        self.threshold = quantile(abs(self.y - scores)[0], self.weights, 0.9)
        return (scores - self.y).clip(-self.threshold, self.threshold), np.ones_like(scores)

    def line_search(self, output, score, rows):
        """By bisection. Where the minimum is flat, its point nearest to the median."""
        residuals, weights = (self.y[0] - score)[rows], self.weights[rows]

        def pull(value):
            return weights @ (residuals - value).clip(-self.threshold, self.threshold)

        near = quantile(residuals, weights, 0.5)
        side = np.sign(pull(near))
        far = near + side * self.threshold
        for _ in range(50):
            middle = (near + far) / 2
            near, far = (middle, far) if side * pull(middle) > 1e-12 else (near, middle)
        return near


class Tweedie(Loss):
    def __init__(self, y, weights, power):
        super().__init__(y, weights)
        self.power = power
        self.hessian_unit = next_power_of_two(self.mean(y)) ** (2 - power)

    def start(self):
        return np.log(self.mean(self.y))

    def derivatives(self, scores):
        observed = self.y * np.exp((1 - self.power) * scores)
        expected = np.exp((2 - self.power) * scores)
        return expected - observed, (2 - self.power) * expected + (self.power - 1) * observed

    def score_change(self, output, steps, learning_rate):
        return steps.clip(-4, 4)

    def predict(self, scores):
        return np.exp(scores)


class Normal(Loss):
    """The mean and the log of the spread. Fisher's information stands in for the hessian.

    The mean's trees count in a unit near the target's spread, so penalties ignore its scale.
    """

    def start(self):
        mean = self.mean(self.y[0])
        spread = np.sqrt(self.mean((self.y[0] - mean) ** 2))
        self.unit = next_power_of_two(spread)
        return [mean, np.log(spread)]

    def derivatives(self, scores):
        spread = np.exp(scores[1])
        z, precision = (self.y[0] - scores[0]) / spread, self.unit / spread
        return np.array([-z * precision, 1 - z * z]), np.array([precision**2, 2 + 0 * z])

    def score_change(self, output, steps, learning_rate):
        return steps.clip(-2, 2) if output else steps * self.unit

    def predict(self, scores):
        return scores[:1]


class LogNormal(Normal):
    def __init__(self, y, weights):
        super().__init__(np.log(y), weights)

    def predict(self, scores):
        return np.exp(scores[:1] + np.exp(scores[1:]) ** 2 / 2)


class LogLoss(Loss):
    """For two classes, or for each of several labels."""

    def start(self):
        return logit(self.mean(self.y))

    def derivatives(self, scores):
        return expit(scores) - self.y, expit(scores) * expit(-scores)

    def score_change(self, output, steps, learning_rate):
        return steps.clip(-4 / learning_rate, 4 / learning_rate)

    def predict(self, scores):
        return expit(scores if len(scores) > 1 else np.concatenate([-scores, scores]))


class CrossEntropy(LogLoss):
    def predict(self, scores):
        return expit(scores)


class Multiclass(LogLoss):
    def __init__(self, y, weights):
        super().__init__(y[:, None] == np.unique(y), weights)

    def start(self):
        return np.log(self.mean(self.y))

    def derivatives(self, scores):
        p, classes = softmax(scores, axis=0), len(scores)
        return p - self.y, p * (1 - p) * classes / (classes - 1)

    def predict(self, scores):
        return softmax(scores, axis=0)


class Exponential(Loss):
    def start(self):
        return logit(self.mean(self.y)) / 2

    def derivatives(self, scores):
        sign = 2 * self.y - 1
        return -sign * np.exp(-sign * scores), np.exp(-sign * scores)

    def predict(self, scores):
        return expit(2 * np.concatenate([-scores, scores]))


class RankNet(Loss):
    """The cross entropy of each pair of a query's rows whose labels differ."""

    def __init__(self, y, weights, qid, tie_keys):
        super().__init__(y, weights)
        order = np.argsort(tie_keys, kind="stable")
        self.queries = [order[qid[order] == query] for query in np.unique(qid)]

    def start(self):
        return [0.0]

    def pair_weights(self, labels, scores):
        """[row, row] of one query, whose rows are in ranked order."""
        return np.ones((len(labels), len(labels)))

    def query_weight(self, total_pull):
        return 1.0

    def derivatives(self, scores):
        g, h = np.zeros_like(scores), np.zeros_like(scores)
        for rows in self.queries:
            rows = rows[np.argsort(-scores[0, rows], kind="stable")]
            labels, own, total = self.y[0, rows], scores[0, rows], 0.0
            weights = self.pair_weights(labels, own)
            for good, bad in itertools.permutations(range(len(rows)), 2):
                if labels[good] > labels[bad]:
                    wrong, pair = expit(own[bad] - own[good]), rows[[good, bad]]
                    g[0, pair] += weights[good, bad] * wrong * np.array([-1, 1])
                    h[0, pair] += weights[good, bad] * wrong * (1 - wrong)
                    total += 2 * weights[good, bad] * wrong
            g[0, rows] *= self.query_weight(total)
            h[0, rows] *= self.query_weight(total)
        return g, h


class LambdaRank(RankNet):
    """A pair weighs its change in NDCG if swapped, with LightGBM's normalisation."""

    def pair_weights(self, labels, scores):
        gains, discounts = 2**labels - 1, 1 / np.log2(np.arange(len(labels)) + 2)
        ideal = np.sort(gains)[::-1] @ discounts or 1.0
        swaps = abs(np.subtract.outer(gains, gains) * np.subtract.outer(discounts, discounts))
        gaps = 0.01 + abs(np.subtract.outer(scores, scores)) if np.ptp(scores) else 1.0
        return swaps / ideal / gaps

    def query_weight(self, total_pull):
        return np.log2(1 + total_pull) / total_pull if total_pull else 1.0


# By the names of `support.PROBLEMS`: (y, weights) to the loss.
LOSSES = {
    "squared_error": Loss,
    "absolute_error": lambda *labels: Quantiles(*labels, [0.5], slope=2.0),
    "huber": Huber,
    "quantile": lambda *labels: Quantiles(*labels, [0.8]),
    "quantiles": lambda *labels: Quantiles(*labels, [0.2, 0.7]),
    "expectile": Expectile,
    "cross_entropy": CrossEntropy,
    "poisson": lambda *labels: Tweedie(*labels, 1.0),
    "gamma": lambda *labels: Tweedie(*labels, 2.0),
    "tweedie": lambda *labels: Tweedie(*labels, 1.3),
    "normal": Normal,
    "lognormal": LogNormal,
    "targets": Loss,
    "binary": LogLoss,
    "exponential": Exponential,
    "multiclass": Multiclass,
    "multilabel": LogLoss,
}
RANKING_LOSSES = {"ranknet": RankNet, "lambdarank": LambdaRank}
