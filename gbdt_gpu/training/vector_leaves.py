"""What a model with vector leaves adds to a round. Its grower sees one output: the projection."""

import numpy as np

from gbdt_gpu.backends.base import Grower, GrowerInputs, Step
from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges, gathered, totalled
from gbdt_gpu.backends.vector_passes import VectorInputs
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_kernels.rules.records import Rows
from gbdt_kernels.rules.vector_leaves import Vectors

LEAST_SIZE = 2.0**-60  # of the largest output's gradients, so that the projection stays in range


def check_vector_leaves(loss: Loss, directions: np.ndarray) -> None:
    """Refuse a loss or monotone constraints with which the outputs cannot share their trees."""
    if loss.link.is_distribution:
        cause = "a predictive distribution, whose mean and spread are in different units"
    elif directions.any():
        cause = "monotonic_cst, since the search for splits does not see each output's values"
    else:
        return
    raise ValueError(
        f"multi_strategy='multi_output_tree' cannot be used with {cause}. "
        "Use 'one_output_per_tree'."
    )


def projected_rows(labels: DeviceLabels) -> Rows:
    """Make the rows of one output that the grower reads."""
    scores = labels.rows.scores[:1]
    return labels.rows._replace(
        scores=scores, grad_hess=labels.backend.xp.zeros(scores.shape, np.int64)
    )


class VectorLeaves:
    """Binds the passes over rows and outputs that come before and after each tree's growth."""

    def __init__(
        self,
        labels: DeviceLabels,
        gradient_sizes: np.ndarray,
        inputs: GrowerInputs,
        grower: Grower,
        values: np.ndarray,
    ) -> None:
        """`values` [leaf, output] is where the host will put each tree's."""
        backend, rows = labels.backend, labels.rows
        self._labels, self._state = labels, grower.trees.state
        self._tops = backend.xp.zeros(2 * len(rows.scores), np.int32)
        vectors = Vectors(
            rows.grad_hess, rows.scores, backend.upload(_emphasis(gradient_sizes)),
            inputs.rows.grad_hess[0], grower.leaves[0], inputs.sampling_group_ids, self._tops,
        )  # fmt: skip
        self.passes = backend.vector_passes(
            VectorInputs(vectors, inputs.settings, self._state, values)
        )

    def summing(self) -> Step:
        """Bind the summing of the leaves, over all the workers of a cluster."""
        backend, partition = self._labels.backend, self._labels.partition
        own, communicator = self.passes.summing(), partition.communicator

        def share_tops(_: Seat) -> Exchanging[None]:
            tops = backend.download(self._tops)
            everyones = yield from gathered(tops.astype(np.int64), communicator.size)
            self._tops[...] = backend.upload(everyones.max(axis=0).astype(tops.dtype))

        def add_up(_: Seat) -> Exchanging[None]:
            sums = self.passes.sums[: self._state["splits"][0] + 1, : len(self._tops)]
            sums[...] = yield from totalled(sums, communicator.size)

        before, after = (SharedExchanges(communicator, [job]) for job in (share_tops, add_up))
        return backend.in_order([before, own, after]) if partition.is_distributed else own


def _emphasis(gradient_sizes: np.ndarray) -> np.ndarray:
    """Weigh the outputs so that gradients of these sizes count alike, with a mean square of 1.

    An output whose size is 0 has nothing to learn, and gets no weight.
    """
    varies = gradient_sizes > 0
    if not varies.any():
        return np.ones(len(varies), np.float32)
    sizes = np.maximum(gradient_sizes / gradient_sizes.max(), LEAST_SIZE)
    weights = varies / sizes
    return (weights / np.sqrt(np.mean(weights * weights))).astype(np.float32)
