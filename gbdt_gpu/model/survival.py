"""From a survival model's scores to risks and curves, with the same bits on every processor."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.model import links
from gbdt_gpu.model.links import Arithmetic, Link
from gbdt_gpu.model.result import Finish, FitResult
from gbdt_gpu.tables.labels import finite_floats, require, to_host
from gbdt_kernels.rules import survival as rules
from gbdt_kernels.rules.elementary import exp64, log64
from gbdt_kernels.rules.primitives import Array

KEY = "curves"  # in `FitResult.loss_state`: `Curves` as a dict
DISTRIBUTIONS = {"lognormal": rules.NORMAL, "loglogistic": rules.LOGISTIC, "weibull": rules.EXTREME}
CELLS_AT_ONCE = 1 << 14  # whose many temporary arrays stay in cache


class Curves(NamedTuple):
    """What turns a score into a curve: a baseline hazard, or a distribution and its scale."""

    rounds: int  # of the model that it was estimated for
    times: Sequence[float] = ()
    log_hazards: Sequence[float] = ()  # cumulative, at each of the times, for a score of 0
    distribution: str | None = None
    scale: float | None = None


def risks(link: Link, values: np.ndarray) -> np.ndarray:
    """Turn scores or predictions so that the greater means the earlier event."""
    return values if link == links.identity else -values


def curves_of(fit: FitResult) -> Curves:
    record = fit.loss_state.get(KEY)
    if not record or record["rounds"] != fit.model.n_rounds:
        raise ValueError(
            "Survival curves are estimated when a fit ends, and this model was taken before that. "
            "Finish it with warm_start=True."
        )
    return Curves(**record)


def survival_at(fit: FitResult, times: Any) -> Finish:
    """Make the `Finish` that gives each row's chance of outlasting each of the times."""
    curves, times = curves_of(fit), finite_floats(np.atleast_1d(to_host(times)), "times")
    if times.ndim != 1 or not len(times):
        raise ValueError(f"times must be a list of one or more times, not of shape {times.shape}.")
    require(times >= 0, times, "times", "zero or more")
    if curves.distribution:
        by_time = np.where(times > 0, log64(times), -np.inf)
    else:
        by_time = np.array([-np.inf, *curves.log_hazards])
        by_time = by_time[np.searchsorted(curves.times, times, "right")]
    return functools.partial(_chances, curves.distribution, curves.scale, by_time[:, None])


def _chances(
    distribution: str | None, scale: Any, by_time: np.ndarray, arithmetic: Arithmetic, scores: Array
) -> Array:
    """`by_time` has the log of each time, or with no distribution the log of its hazard."""
    own, step = arithmetic.download(scores)[0], max(CELLS_AT_ONCE // len(by_time), 1)
    chances = np.empty((len(by_time), len(own)))
    for first in range(0, len(own), step):
        rows = slice(first, first + step)
        if distribution:
            z = ((by_time - own[rows]) / scale).clip(-2 * rules.FAR, 2 * rules.FAR)
            chances[:, rows] = rules.tails(DISTRIBUTIONS[distribution], z)[1]
        else:
            chances[:, rows] = exp64(-exp64(by_time + own[rows]))
    return arithmetic.upload(chances)
