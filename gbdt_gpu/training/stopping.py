"""Deciding when a fit has stopped improving."""

import math
from collections.abc import Sequence


class _Best:
    """Tracks the round with the least value. Until a value is finite, that is the latest round."""

    def __init__(self, tolerance: float, least_gain: float) -> None:
        self.round, self._tolerance, self._least_gain = 1, tolerance, least_gain
        self.least = self._first = math.nan

    def update(self, round_: int, value: float) -> None:
        if not math.isfinite(self.least):
            self.round, self._first, self.least = round_, value, value
        elif value < self.least - self._tolerance * (self._first - self.least) - self._least_gain:
            self.round, self.least = round_, value


class EarlyStopping:
    """Follows one or more values that should fall. The best round is the latest of their bests."""

    def __init__(
        self, n_values: int, patience: int, tolerance: float = 0.0, least_gain: float = 0.0
    ) -> None:
        """An improvement counts if it is over `least_gain`, plus `tolerance` times those before."""
        self._bests = [_Best(tolerance, least_gain) for _ in range(n_values)]
        self._rounds, self._patience = 0, patience

    def update(self, values: Sequence[float]) -> None:
        """Take the next round's values."""
        self._rounds += 1
        for best, value in zip(self._bests, values, strict=True):
            best.update(self._rounds, value)

    @property
    def best_round(self) -> int:
        return max(best.round for best in self._bests)

    @property
    def should_stop(self) -> bool:
        return self._rounds - self.best_round >= self._patience

    @property
    def has_judged(self) -> bool:
        """Whether the first value was ever finite."""
        return math.isfinite(self._bests[0].least)
