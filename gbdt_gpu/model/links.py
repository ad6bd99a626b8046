"""From scores to predictions, in array code that gives the same bits on NumPy and CuPy.

Scores are [output, row]. Sums over outputs are written out, since a library's order may vary.
"""

import functools
import operator
from collections.abc import Callable

from gbdt_gpu.backends import Backend
from gbdt_kernels.rules.primitives import Array


def identity(backend: Backend, scores: Array) -> Array:
    return scores


def logistic(backend: Backend, scores: Array) -> Array:
    return 1.0 / (1.0 + backend.exp(-scores))


def softmax(backend: Backend, scores: Array) -> Array:
    terms = backend.exp(scores - scores.max(axis=0))
    return terms / functools.reduce(operator.add, terms)


def two_classes(backend: Backend, scores: Array) -> Array:
    odds_against = backend.exp(backend.xp.concatenate([scores, -scores]))
    return 1.0 / (1.0 + odds_against)


def doubled_two_classes(backend: Backend, scores: Array) -> Array:
    return two_classes(backend, 2.0 * scores)


def doubled_logistic(backend: Backend, scores: Array) -> Array:
    return logistic(backend, 2.0 * scores)


def exp(backend: Backend, scores: Array) -> Array:
    return backend.exp(scores)


def ordered(backend: Backend, scores: Array) -> Array:
    """Sorting undoes any crossing of quantiles, and never raises their total loss."""
    return backend.xp.sort(scores, axis=0)


def normal_mean(backend: Backend, scores: Array) -> Array:
    return scores[:1]


def lognormal_mean(backend: Backend, scores: Array) -> Array:
    return backend.exp(scores[:1] + 0.5 * backend.exp(2.0 * scores[1:]))


LINKS: dict[str, Callable[[Backend, Array], Array]] = {
    link.__name__: link
    for link in (
        identity, logistic, softmax, two_classes, doubled_two_classes, doubled_logistic, exp,
        ordered, normal_mean, lognormal_mean,
    )
}  # fmt: skip
