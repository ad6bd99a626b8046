"""Another library's model in the one form that every reader gives, and the ways to refuse one."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.binning.mapper import floor_to_float32
from gbdt_gpu.model.links import Link, logistic, proportion
from gbdt_gpu.model.tasks import Regression, Task
from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.damage import MISREADINGS

LEAF = -1  # in place of a left child


class ForeignTree(NamedTuple):
    """One tree, as arrays by node. The root is node 0. Nothing here is checked yet."""

    output: int  # the first score that it adds to
    left: np.ndarray
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    gain: np.ndarray
    n_rows: np.ndarray  # in training, or zeros where the library records none
    hessian: np.ndarray
    value: np.ndarray  # [node, score], as it is added to the scores
    listed_codes: dict[int, np.ndarray]  # by node, for the categorical splits
    n_pruned: int = 0  # nodes that are left over in the arrays, and that no row reaches


@dataclass(frozen=True)
class ForeignModel:
    """The trees of another library's model, and all that is needed to score as it does.

    `edges` turns thresholds into the greatest float64 values that the library sends left.
    `categories` gives a column's value for each of the library's codes. Any other column that has
    categorical splits is one of the `code_columns` of `conventions`. `loss` has the parameters
    with which a warm start goes on with the same objective, if that is not the estimator's default.
    """

    library: str
    trees: list[ForeignTree]
    base_scores: np.ndarray
    link: Link
    task: Task
    n_columns: int
    names: list[str] | None
    edges: Callable[[np.ndarray], np.ndarray]
    categories: dict[int, dict[int, Any]] = field(default_factory=dict)
    listed_go_right: bool = False
    conventions: Conventions | None = None
    loss: dict[str, Any] = field(default_factory=dict)


def as_regression(link: Link, n_outputs: int) -> tuple[Link, Task]:
    """The link and task of a model that predicts amounts. Under a logistic link they are shares."""
    return proportion if link == logistic else link, Regression(n_outputs)


class RefusalError(ValueError):
    """A model that would score differently if it were imported, with the reason."""

    def __str__(self) -> str:
        return f"This model cannot be imported: {self.args[0]}."


@contextlib.contextmanager
def damage_refused() -> Iterator[None]:
    """Report whatever goes wrong in reading a file as damage to that file."""
    try:
        yield
    except RefusalError:
        raise
    except (*MISREADINGS, struct.error) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise RefusalError(f"the file is cut short or damaged ({detail:.200})") from error


def expect_known(names: Any, known: set[str]) -> None:
    """Refuse a field that a reader does not know, since it might change the scores."""
    if unknown := sorted(set(names) - known):
        raise RefusalError(
            f"it has the field {unknown[0][:40]!r}, which gbdt_gpu does not know. The file is "
            "damaged, or comes from a newer version of its library"
        )


def float32_edges(thresholds: np.ndarray) -> np.ndarray:
    """The greatest float64 values that are at most the thresholds once rounded to float32."""
    with np.errstate(over="ignore"):
        low = floor_to_float32(thresholds)
        # For rounding, infinity stands one step past the largest float32.
        ends = np.array([low, np.nextafter(low, np.inf)], np.float64).clip(-(2.0**128), 2.0**128)
        middle = ends.mean(axis=0)
        edges = np.where(middle.astype(np.float32) == low, middle, np.nextafter(middle, -np.inf))
    return np.where(thresholds == np.inf, np.inf, edges)


def set_bits(words: np.ndarray) -> np.ndarray:
    """The codes in a bitset of 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
