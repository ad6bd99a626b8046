"""A user's own loss, as array code on the device's arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.losses.base import Loss, Measure
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_kernels.rules.primitives import Array

MAX_STEPS = 60
MAX_HALVINGS = 60
GAUSS_NODES = (0.21132486540518713, 0.7886751345948129)  # of two-point quadrature from 0 to 1


class Custom(Loss):
    """Wraps `function(y, score)`, which gives a gradient and a hessian.

    The built-in loss `like` lends it a link and metrics.
    """

    def __init__(self, function: Callable[..., Any], like: Loss) -> None:
        self._function, self._like = function, like
        self.n_outputs, self.link = like.n_outputs, like.link
        self.default_metric, self.g_scale = like.default_metric, like.g_scale
        self.damping = like.damping

    def check_monotone(self) -> None:
        self._like.check_monotone()

    def gradient_sizes(self, labels: Labels) -> np.ndarray:
        return self._like.gradient_sizes(labels)

    def constants(self) -> list[float]:
        return self._like.constants()

    def measure(self, labels: DeviceLabels) -> Measure:
        return self._like.measure(labels)

    def measure_change(self, labels: DeviceLabels) -> Measure:
        """Measure how far the mean loss has moved since the last call.

        The function gives no value, so this integrates its gradient along each row's step.
        """
        xp, rows, weight = labels.backend.xp, labels.rows, labels.total_weight()
        before, weights = labels.as_given(rows.scores).copy(), labels.as_given(rows.weights[None])

        def gradient(scores: Array) -> Array:
            try:
                return self._derivatives(xp, labels.as_given(rows.targets).copy(), scores)[0]
            except Exception as error:
                error.add_note("Early stopping called your loss function on held-out rows.")
                raise

        def measure() -> float:
            step = labels.as_given(rows.scores) - before
            slope = sum(gradient(before + node * step) for node in GAUSS_NODES) / len(GAUSS_NODES)
            before[...] = labels.as_given(rows.scores)
            changes = slope * step.reshape(len(step), self.n_outputs).T * weights
            return float(labels.host.total(labels.backend.download(changes)).sum()) / weight

        return measure

    def _derivatives(self, xp: Any, y: Array, scores: Array) -> list[Array]:
        """Call the function and check its result. Return each array as [output, row]."""
        # A worker may have no rows.
        result = self._function(y, scores) if len(scores) else (scores, scores)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError(
                "A loss function must return two arrays: the gradient and the hessian."
            )
        g, h = (xp.asarray(part) for part in result)
        if g.shape != scores.shape or h.shape not in ((), scores.shape):
            raise ValueError(
                f"The loss function was given scores of shape {scores.shape}, but returned a "
                f"gradient of shape {g.shape} and a hessian of shape {h.shape}."
            )
        h = xp.maximum(h + xp.zeros(scores.shape), 0.0)
        return [part.reshape(len(scores), self.n_outputs).T for part in (g, h)]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        """Take Newton steps from zero, halving each until the mean gradient shrinks."""
        xp, shape = backend.xp, (len(labels),) + (self.n_outputs,) * (self.n_outputs > 1)
        y = backend.upload(
            labels.targets[0] if len(labels.targets) == 1 else labels.targets.T
        ).copy()
        offset = (
            xp.zeros(shape)
            if labels.offset is None
            else backend.upload(labels.offset.reshape(shape))
        )
        weights = 1.0 if labels.weights is None else backend.upload(labels.weights)

        def sums(constants: np.ndarray) -> list[np.ndarray]:
            with np.errstate(all="ignore"):  # a trial step may overflow, and is then halved
                parts = self._derivatives(xp, y, offset + backend.upload(constants))
                return [labels.total(backend.download(part * weights)) for part in parts]

        constants = np.zeros(self.n_outputs)
        g, h = sums(constants)
        if (h == 0).all():
            raise ValueError(
                "The loss function gave no positive hessian. Return ones if it has none."
            )
        for _ in range(MAX_STEPS):
            step = -g / np.where(h > 0, h, np.inf)
            for _ in range(MAX_HALVINGS):
                new_g, new_h = sums(constants + step)
                if np.abs(new_g).sum() <= np.abs(g).sum():
                    break
                step /= 2
            else:
                break
            constants, g, h = constants + step, new_g, new_h
            if np.abs(step).max() <= 1e-12 * np.abs(constants).max():
                break
        return constants

    def gradient_step(self, labels: DeviceLabels) -> Step:
        return functools.partial(self._emit, labels)

    def _emit(self, labels: DeviceLabels) -> None:
        rows, count = labels.rows, len(labels.host)
        # The function gets copies, so that changing them in place cannot corrupt the fit.
        y, scores = labels.as_given(rows.targets).copy(), labels.as_given(rows.scores).copy()
        halves = rows.grad_hess.view(np.float32).reshape(self.n_outputs, -1, 2)
        g, h = self._derivatives(labels.backend.xp, y, scores)
        halves[:, :count, 0] = g * self.g_scale * rows.weights[:count]
        halves[:, :count, 1] = h * rows.weights[:count]
