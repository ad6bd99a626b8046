"""Harrell's concordance index, for times that are censored in any way."""

import numpy as np

from gbdt_gpu.losses.base import DegenerateLabels
from gbdt_kernels.cpu.concordance import discordant_weight


class Concordance:
    """Scores risks by the share of pairs in which the riskier row has its event first.

    A pair counts if its order is known, and weighs the product of its rows' weights.
    """

    def __init__(self, bounds: np.ndarray, weights: np.ndarray | None) -> None:
        """`bounds` are [(lower, upper), row]."""
        lower, upper = bounds
        self._weights = np.ones(len(lower)) if weights is None else weights / weights.max()
        by_end = np.argsort(upper, kind="stable")
        # A censored row outlasts an event at its lower bound, but two equal events are tied.
        ended = np.where(
            lower == upper, *(np.searchsorted(upper[by_end], lower, s) for s in ("left", "right"))
        )
        by_start = np.argsort(ended, kind="stable")
        self._order = by_end, by_start, ended[by_start]
        earlier = np.cumulative_sum(self._weights[by_end], include_initial=True)[ended]
        self._pairs = float((earlier * self._weights).sum())
        if not self._pairs:
            raise DegenerateLabels(
                "Concordance needs a row that is known to outlast another's event, and has none."
            )

    def __call__(self, risks: np.ndarray) -> float:
        levels, ranks = np.unique(risks, return_inverse=True)
        tree = np.zeros(len(levels) + 1)
        return 1 - discordant_weight(*self._order, ranks + 1, self._weights, tree) / self._pairs
