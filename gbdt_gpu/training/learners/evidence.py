"""How clearly a division of the rows into cells explains what is left of their steps."""

from collections.abc import Iterable, Sequence

import numpy as np

from gbdt_gpu.training.pilot import Steps


class Evidence:
    """Judges each cell by its own rows' spread, so that no outlier can vouch for a division."""

    def __init__(self, outputs: Sequence[Steps]) -> None:
        self._pulls = [(steps.values - steps.mean()) * steps.weights for steps in outputs]
        self._squares = [pulls * pulls for pulls in self._pulls]

    def of(self, cells: np.ndarray) -> np.ndarray:
        """Each output's chi-square beyond chance, in standard errors, given each row's cell."""
        cells = cells.astype(np.intp, copy=False)
        sums = np.array([np.bincount(cells, own) for own in self._pulls])
        energies = np.array([np.bincount(cells, own) for own in self._squares])
        count = np.maximum(np.count_nonzero(energies, axis=1), 1)
        return ((sums * sums / np.maximum(energies, 1e-300)).sum(axis=1) - count) / np.sqrt(
            2 * count
        )

    def strongest(self, divisions: Iterable[np.ndarray], most: int) -> np.ndarray:
        """The places, in order, of the divisions with the most evidence over all the outputs."""
        totals = np.array([self.of(cells).sum() for cells in divisions])
        return np.sort(np.argsort(-totals, kind="stable")[:most])
