"""Choosing, for each tree, the chances that give gradient-based sampling its share of the rows.

They are judged from a few thousand rows, the *probe*. An error there changes the share by a few
thousandths and biases nothing, since each row is reweighted by the chance that it really had.
"""

from functools import partial

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges
from gbdt_gpu.backends.steps import Step
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.gradient_sampling import CHANCES, size_of
from gbdt_kernels.rules.primitives import Array

PROBE_ROWS = 4096
MOST_EXPONENT = 60  # of the threshold and the hessian's weight, so that their ratio is finite


class GradientSampler:
    """Its step fills `searched` with a sample of the gradients of the moment."""

    def __init__(
        self, backend: Backend, grad_hess: Array, partition: RowPartition, share: float
    ) -> None:
        self._backend, self._communicator = backend, partition.communicator
        self._grad_hess, self._share = grad_hess, share
        self.searched = backend.xp.zeros(grad_hess.shape, np.int64)
        own = partition.rows.astype(np.int32)
        self._places = backend.upload(partition.find(_probe(partition.n_rows)))
        self._numbers = backend.upload(np.pad(own, (0, padded(len(own)) - len(own))))
        self._chances = np.zeros(len(grad_hess), CHANCES)
        self._reweight = backend.sampling_step(
            self._chances, self._numbers, grad_hess, self.searched
        )

    def step(self, seeds: np.ndarray) -> Step:
        """Bind the drawing of a sample, by whatever `seeds` will then hold."""
        own = np.zeros((len(self._chances), len(self._places)), np.int64)
        probing = self._backend.fetching_step(self._grad_hess, self._places, own)
        judging = SharedExchanges(self._communicator, [partial(self._judge, own, seeds)])
        return self._backend.in_order([probing, judging, self._reweight])

    def _judge(self, own: np.ndarray, seeds: np.ndarray, _: Seat) -> Exchanging[None]:
        parts = yield [own.reshape(-1)] * self._communicator.size
        words = np.hstack([part.reshape(len(own), -1) for part in parts])
        for output, halves in enumerate(words.view(np.float32)):
            g, h = np.abs(halves[::2]), np.abs(halves[1::2])
            # The hessian sets the chances of the rows whose steps are under half the typical one.
            apart = _mean_exponent(g) - _mean_exponent(h) - 1
            weight = 2.0 ** min(max(apart, -MOST_EXPONENT), MOST_EXPONENT)
            sizes = size_of(g, h.astype(np.float64), weight)
            self._chances[output] = seeds[output], threshold_for(sizes, self._share), weight


def threshold_for(sizes: np.ndarray, share: float) -> float:
    """The threshold t at which the mean of min(1, size / t) is `share`.

    The sizes are added in rising order, so that their order in the table does not matter.
    """
    totals = np.sort(sizes).cumsum()
    # If all but the smallest k rows are certain, those k have this many draws between them.
    draws = np.arange(1, len(sizes) + 1) - (1 - share) * len(sizes)
    possible = draws > 0
    threshold = np.fmin.reduce(totals[possible] / draws[possible], initial=2.0**MOST_EXPONENT)
    return max(threshold, 2.0**-MOST_EXPONENT)


def _mean_exponent(values: np.ndarray) -> int:
    """The mean binary exponent of the values that are not zero."""
    exponents = values.view(np.int32) >> 23
    return int(exponents.sum(dtype=np.int64)) // max(int(np.count_nonzero(exponents)), 1)


def _probe(rows: int) -> np.ndarray:
    """Draw a row from each of some equal runs, since a fixed stride might follow a pattern."""
    count = min(rows, PROBE_ROWS)
    starts = np.arange(count + 1) * rows // count
    return starts[:-1] + draw(0, np.arange(count)) % np.diff(starts)
