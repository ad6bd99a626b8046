"""Sharing the SHAP value of a feature among the columns that it is derived from."""

import numpy as np

from gbdt_gpu.backends.explainer import players_of
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.derived import Formula
from gbdt_gpu.tables.derived.inputs import Inputs
from gbdt_kernels.rules.primitives import Array

DAMPING = 0.04  # so that no portion is beyond about 3, however nearly the contributions cancel


class Sharing:
    """The `Computation` of the portions [formula and its column, row], and their use."""

    def __init__(self, model: Model) -> None:
        self._players, self._width = players_of(model), len(model.schema.columns)
        formulas = [each for each in self._players if isinstance(each, Formula)]
        self._formulas = [(each.contributions(model.schema), each.shares) for each in formulas]
        self.n_players = self._width + len(self._players)
        self.height = sum(len(each.columns) for each in formulas)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate([_portions(own(inputs), shares) for own, shares in self._formulas])

    def by_column(self, amounts: Array, portions: Array) -> Array:
        """Move amounts [output, player, ..., row] to the columns, in place."""
        following = iter(portions)
        for player, derived in enumerate(self._players, self._width):
            for column, share in zip(derived.columns, derived.shares.tolist(), strict=True):
                portion = next(following) if isinstance(derived, Formula) else share
                amounts[:, column] += amounts[:, player] * portion
        return amounts[:, : self._width]


def _portions(contributions: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Turn contributions [column, row] into portions that add up to 1.

    Each is its contribution over their sum. As that sum nears zero, they pass smoothly to the
    contributions' shares of the sum of squares. A row with no contributions takes `shares`.
    """
    with np.errstate(all="ignore"):
        parts = contributions / np.abs(contributions).max(axis=0)
    parts = np.where(np.isfinite(parts).all(axis=0), parts, shares[:, None])
    portions = parts * (sum(parts) + DAMPING * parts)  # Python's sum, whose order is fixed
    return portions / sum(portions)
