"""What `y` means: numbers to predict, classes to tell apart, or times until an event."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.model.links import Arithmetic, Link, Scores, exp, identity
from gbdt_gpu.model.parameters import NOT_NEGATIVE, check
from gbdt_gpu.tables.labels import InvalidRow, finite_floats, require
from gbdt_gpu.tables.limits import check_limit
from gbdt_kernels.rules.primitives import Array

SURVIVAL_FORMS = (
    "Give a structured array of (event, time), or each time's lower and upper bound, such as "
    "np.column_stack([time, np.where(event, time, np.inf)])."
)


class Task(ABC):
    """Translates between the user's `y` and the model's targets and scores."""

    classes: np.ndarray | None = None

    @abstractmethod
    def encode(self, y: np.ndarray) -> np.ndarray:
        """The targets, as float64 [target, row]."""

    @abstractmethod
    def fits(self, link: Link, outputs: int) -> bool:
        """Whether a model with this link and this many scores can serve it."""

    def predictions(self, arithmetic: Arithmetic, link: Link, scores: Array) -> Array:
        """What `predict` gives for `scores` [output, row], as [row] or [column, row]."""
        predictions = link.function(arithmetic, scores)
        return predictions[0] if len(predictions) == 1 else predictions

    def strata(self, targets: np.ndarray) -> np.ndarray | None:
        """What a split should keep in proportion."""
        return None


@dataclass(frozen=True)
class Regression(Task):
    """Each column of `y` is a number to predict."""

    count: int  # of targets

    def encode(self, y: np.ndarray) -> np.ndarray:
        return _by_target(finite_floats(y, "y"), self.count)

    def fits(self, link: Link, outputs: int) -> bool:
        if link.is_distribution:
            return (self.count, outputs) == (1, 2)
        if link.scores is Scores.QUANTILES:
            return self.count == 1
        return self.count == outputs and link.scores is not Scores.TWO_CLASSES


@dataclass(frozen=True)
class Ranking(Task):
    """`y` is each row's relevance to its query."""

    def encode(self, y: np.ndarray) -> np.ndarray:
        return _by_target(finite_floats(y, "y"), 1)

    def fits(self, link: Link, outputs: int) -> bool:
        return (link, outputs) == (identity, 1)


@dataclass(frozen=True)
class Survival(Task):
    """`y` bounds the time of each row's event. The targets are the lower and the upper bound."""

    @classmethod
    def of(cls, y: np.ndarray, communicator: Communicator = ALONE) -> "Survival":
        """Refuse a `y` that cannot be bounds, or is plainly a column of events and one of times."""
        lower, upper = cls().encode(y)
        may_be_flag = y.ndim == 2 and communicator.any(lower)
        if not may_be_flag or communicator.any(~np.isin(lower, (0, 1)) | np.isinf(upper)):
            return cls()
        if len(np.unique(communicator.concatenate(np.unique(upper)[:3]))) > 2:
            raise ValueError(f"The first column of y looks like an event flag. {SURVIVAL_FORMS}")
        return cls()

    def encode(self, y: np.ndarray) -> np.ndarray:
        if (fields := y.dtype.names) and y.ndim == 1 and len(fields) == 2:
            is_event, times = y[fields[0]], finite_floats(y[fields[1]], "The time in y")
            require(np.isin(is_event, (0, 1)), is_event, "The first field of y", "True or False")
            y = np.column_stack([times, np.where(is_event, times, np.inf)])
        if y.shape[1:] != (2,) or y.dtype.names:
            raise ValueError(f"y has shape {y.shape} and type {y.dtype}. {SURVIVAL_FORMS}")
        lower, is_open = finite_floats(y[:, 0], "The lower bound in y"), y[:, 1] == np.inf
        upper = finite_floats(np.where(is_open, 0, y[:, 1]), "An upper bound below infinity in y")
        upper = np.where(is_open, np.inf, upper)
        require(lower >= 0, lower, "A time in y", "zero or more")
        if len(wrong := np.flatnonzero(lower > upper)):
            raise InvalidRow(f"In {{row}}, y has bounds that fall. {SURVIVAL_FORMS}", wrong[0])
        return np.array([lower, upper])

    def fits(self, link: Link, outputs: int) -> bool:
        return link in (identity, exp) and outputs == 1

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.isinf(targets[1]).astype(np.intp)


@dataclass(frozen=True)
class Multilabel(Task):
    """Each column of `y` says whether a row has one label."""

    count: int

    @property
    def classes(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.count)

    def encode(self, y: np.ndarray) -> np.ndarray:
        flags = finite_floats(y, "y")
        require((flags == 0) | (flags == 1), flags, "y", "0 or 1 when it has several columns")
        return _by_target(flags, self.count)

    def fits(self, link: Link, outputs: int) -> bool:
        return link.scores is Scores.LABELS and outputs == self.count

    def predictions(self, arithmetic: Arithmetic, link: Link, scores: Array) -> Array:
        return (scores > 0).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """Each value of `y` is one of `classes`, which are in rising order."""

    classes: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, communicator: Communicator = ALONE) -> "Classification":
        """Find the classes in `y`, and refuse a `y` that cannot be classes."""
        distinct = _distinct(y)
        if any(isinstance(label, float) and label % 1 for label in distinct.tolist()):
            raise ValueError(
                "Unknown label type: continuous. y has fractions, so it looks like a regression "
                "target. Use GBDTRegressor, with loss='cross_entropy' for soft labels, or turn the "
                "labels into strings."
            )
        check_limit("classes", len(distinct))  # before the workers send each other all of theirs
        distinct = _distinct(communicator.concatenate(distinct))
        if len(distinct) < 2:
            raise ValueError(f"y has only one class, {distinct.item()!r}; a classifier needs two.")
        check_limit("classes", len(distinct))
        return cls(distinct)

    def encode(self, y: np.ndarray) -> np.ndarray:
        y = _by_target(y, 1)[0]
        if y.dtype.kind in "biuf" and self.classes.dtype.kind in "biuf":
            few = len(self.classes) == 2
            codes = y == self.classes[1] if few else np.searchsorted(self.classes[:-1], y)
            known = (codes | (y == self.classes[0])) if few else self.classes[codes] == y
        else:
            numbers = {label: code for code, label in enumerate(self.classes.tolist())}
            codes = np.array([numbers.get(label, -1) for label in y.tolist()])
            known = codes >= 0
        require(known, y, "y", "one of the classes in the training rows")
        return codes.astype(np.float64)[None]

    def fits(self, link: Link, outputs: int) -> bool:
        if link.scores is Scores.TWO_CLASSES:
            return (len(self.classes), outputs) == (2, 1)
        return len(self.classes) == outputs

    def predictions(self, arithmetic: Arithmetic, link: Link, scores: Array) -> Array:
        codes = (scores[0] > 0).astype(np.intp) if len(scores) == 1 else scores.argmax(axis=0)
        if self.classes.dtype.kind in "biuf":
            return arithmetic.upload(self.classes)[codes]
        return self.classes[arithmetic.download(codes)]  # a GPU holds only numbers

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets[0].astype(np.intp)

    def class_weights(self, wanted: Any, totals: np.ndarray) -> np.ndarray:
        """Each class's factor under the `class_weight` parameter, given its weight in training."""
        labels = self.classes.tolist()
        if not isinstance(wanted, Mapping):
            return totals.sum() / len(labels) / np.where(totals, totals, totals.mean())
        # As in scikit-learn, a fold may lack a class, so a complete dict may have spare keys.
        if (unknown := set(wanted) - set(labels)) and not set(labels) <= set(wanted):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        for label in wanted:
            check(f"class_weight[{label!r}]", wanted[label], [NOT_NEGATIVE])
        return np.array([wanted.get(label, 1.0) for label in labels], np.float64)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Classification) and np.array_equal(self.classes, other.classes)


def _by_target(y: np.ndarray, count: int) -> np.ndarray:
    """`y` as [target, row], if it has `count` values in each row."""
    if math.prod(y.shape[1:]) != count:
        raise ValueError(f"y must have {count} values a row, but has shape {y.shape}.")
    return y.reshape(len(y), count).T


def _distinct(y: np.ndarray) -> np.ndarray:
    """The distinct labels in rising order."""
    if y.dtype != object:
        return np.unique(y)
    try:
        ordered = sorted(set(y.tolist()))
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: the labels in y are of mixed types ({error})."
        ) from None
    return np.fromiter(ordered, object)
