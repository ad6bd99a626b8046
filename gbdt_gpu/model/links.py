"""Links: how a model's scores become predictions, with the same bits on NumPy and CuPy.

Scores are [output, row]. Sums over outputs are written out, since a library's order may vary.
"""

import enum
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gbdt_kernels.rules.primitives import Array


class Arithmetic(Protocol):
    """What turning scores into results needs of a device. Every `Backend` is one."""

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""

    def exp(self, values: Array) -> Array: ...

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray: ...


class Scores(enum.Enum):
    """What a model's scores stand for."""

    TARGETS = enum.auto()  # one for each numeric target
    QUANTILES = enum.auto()  # one for each of several quantiles of one target
    DISTRIBUTION = enum.auto()  # the location and the log of the spread of one target
    LABELS = enum.auto()  # one for each yes-or-no label
    TWO_CLASSES = enum.auto()  # one, for the second class against the first
    CLASSES = enum.auto()  # one for each class, of which only the differences count


@dataclass(frozen=True)
class Link:
    """A function from scores to predictions. Call it as `link(backend, scores)`."""

    name: str  # as the model file has it
    scores: Scores = field(compare=False)
    function: Callable[[Arithmetic, Array], Array] = field(compare=False, repr=False)

    def __call__(self, arithmetic: Arithmetic, scores: Array) -> Array:
        return self.function(arithmetic, scores)

    def __reduce__(self) -> tuple[Any, ...]:
        return link_named, (self.name,)

    @property
    def is_distribution(self) -> bool:
        return self.scores is Scores.DISTRIBUTION

    def offset_by_output(self, offset: np.ndarray | None, outputs: int) -> np.ndarray | None:
        """Widen an offset to [row, output].

        One offset a row serves every target or quantile, and a distribution's location.
        """
        if offset is None or offset.shape[1] == outputs:
            return offset
        if offset.shape[1] > 1 or self.scores is Scores.CLASSES:
            raise ValueError(
                f"offset has {offset.shape[1]} values a row, "
                f"but the model has {outputs} scores a row."
            )
        if self.is_distribution:
            return np.column_stack([offset, np.zeros(len(offset))])
        return np.broadcast_to(offset, (len(offset), outputs))


LINKS: dict[str, Link] = {}


def link_named(name: str) -> Link:
    """The link that a model file names."""
    if name not in LINKS:
        raise ValueError("the link is unknown")
    return LINKS[name]


def _link(scores: Scores) -> Callable[[Callable[[Arithmetic, Array], Array]], Link]:
    """Make a function a `Link` of its name, which is then part of the file format."""

    def register(function: Callable[[Arithmetic, Array], Array]) -> Link:
        link = LINKS[function.__name__] = Link(function.__name__, scores, function)
        return link

    return register


@_link(Scores.TARGETS)
def identity(arithmetic: Arithmetic, scores: Array) -> Array:
    return scores


@_link(Scores.TARGETS)
def exp(arithmetic: Arithmetic, scores: Array) -> Array:
    return arithmetic.exp(scores)


@_link(Scores.QUANTILES)
def ordered(arithmetic: Arithmetic, scores: Array) -> Array:
    """Sort each row's quantiles, which undoes any crossing and never raises their total loss."""
    return arithmetic.xp.sort(scores, axis=0)


@_link(Scores.DISTRIBUTION)
def normal_mean(arithmetic: Arithmetic, scores: Array) -> Array:
    return scores[:1]


@_link(Scores.DISTRIBUTION)
def lognormal_mean(arithmetic: Arithmetic, scores: Array) -> Array:
    return arithmetic.exp(scores[:1] + 0.5 * arithmetic.exp(2.0 * scores[1:]))


@_link(Scores.LABELS)
def logistic(arithmetic: Arithmetic, scores: Array) -> Array:
    return 1.0 / (1.0 + arithmetic.exp(-scores))


@_link(Scores.TARGETS)
def proportion(arithmetic: Arithmetic, scores: Array) -> Array:
    """The logistic function, for targets that are amounts from 0 to 1 and not labels."""
    return logistic.function(arithmetic, scores)


@_link(Scores.LABELS)
def doubled_logistic(arithmetic: Arithmetic, scores: Array) -> Array:
    return logistic.function(arithmetic, 2.0 * scores)


@_link(Scores.TWO_CLASSES)
def two_classes(arithmetic: Arithmetic, scores: Array) -> Array:
    """Both classes' probabilities, each from its own odds so that a small one keeps its digits."""
    odds_against = arithmetic.exp(arithmetic.xp.concatenate([scores, -scores]))
    return 1.0 / (1.0 + odds_against)


@_link(Scores.TWO_CLASSES)
def doubled_two_classes(arithmetic: Arithmetic, scores: Array) -> Array:
    return two_classes.function(arithmetic, 2.0 * scores)


@_link(Scores.CLASSES)
def softmax(arithmetic: Arithmetic, scores: Array) -> Array:
    terms = arithmetic.exp(scores - scores.max(axis=0))
    return terms / functools.reduce(operator.add, terms)
