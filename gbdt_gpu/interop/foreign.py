"""Another library's model: the trees as Treelite reads them, and what Treelite leaves out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gbdt_gpu.binning.mapper import floor_to_float32
from gbdt_gpu.model.links import Link

DAMAGED = "the file is cut short or damaged"


@dataclass(frozen=True)
class Foreign:
    """`edges` turns thresholds into the greatest float64 values that the library sends left.

    `categories` gives a column's value for each of the library's codes. Any other column that has
    categorical splits holds the codes themselves.
    """

    trees: Any  # treelite.Model
    edges: Callable[[np.ndarray], np.ndarray]
    names: list[str] | None = None
    categories: dict[int, dict[int, Any]] = field(default_factory=dict)
    classes: np.ndarray | None = None
    link: Link | None = None  # where Treelite has it wrong

    def header(self, name: str) -> Any:
        return self.trees.get_header_accessor().get_field(name)


def refusal(reason: str) -> ValueError:
    return ValueError(f"This model cannot be imported: {reason}.")


def float32_edges(thresholds: np.ndarray) -> np.ndarray:
    """The greatest float64 values that are at most the thresholds once rounded to float32."""
    with np.errstate(over="ignore"):
        low = floor_to_float32(thresholds)
        # For rounding, infinity stands one step past the largest float32.
        ends = np.array([low, np.nextafter(low, np.inf)], np.float64).clip(-(2.0**128), 2.0**128)
        middle = ends.mean(axis=0)
        edges = np.where(middle.astype(np.float32) == low, middle, np.nextafter(middle, -np.inf))
    return np.where(thresholds == np.inf, np.inf, edges)
