"""Placing a tree's features in a histogram."""

from dataclasses import dataclass

import numpy as np

from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.records import BLOCK, Layout

FEATURE_DRAWS = -1  # random stream id; negative, so never a row number


@dataclass(frozen=True)
class Features:
    """What growth must know of each feature."""

    bins: np.ndarray
    categorical: np.ndarray
    directions: np.ndarray
    groups: np.ndarray
    usable: np.ndarray  # the features that trees may split on

    def layout(self, chosen: np.ndarray) -> Layout:
        """Place the chosen features in blocks by bin count, so that a flag costs few lines."""
        ordered = chosen[np.lexsort((chosen, -self.bins[chosen]))]
        features = np.concatenate([ordered, np.full(-len(ordered) % BLOCK, ordered[-1])])
        positions = np.zeros(len(self.bins), np.int32)
        positions[ordered] = np.arange(len(ordered))
        bins = self.bins[features].astype(np.int32)
        return Layout(
            features=features.astype(np.int32),
            positions=positions,
            bins=bins,
            categorical=self.categorical[features],
            directions=self.directions[features].astype(np.float32),
            first_line=np.concatenate([[0], np.cumsum(bins[::BLOCK])]).astype(np.int32),
            groups=self.groups,
        )

    def drawn_layout(self, seed: int, count: int) -> Layout:
        """Place a random choice of `count` features, for one tree."""
        draws = draw(draw(seed, FEATURE_DRAWS), np.arange(len(self.usable)))
        return self.layout(self.usable[np.argpartition(draws, count - 1)[:count]])

    def widest_layout(self, count: int) -> Layout:
        """Place the `count` features with the most bins. No other choice has more lines."""
        return self.layout(self.usable[np.argsort(-self.bins[self.usable], kind="stable")[:count]])
