"""Watching a fit, stopping it, and saving it as it goes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gbdt_gpu.model.parameters import check, integer


@dataclass(frozen=True)
class Progress:
    """What a callback is given after each round. It returns True to stop the fit.

    Attributes
    ----------
    iteration : int
        The number of finished rounds.
    history : dict
        As the estimator's `history_`, so far.
    snapshot : function
        Gives a fitted estimator with the rounds so far.
    """

    iteration: int
    history: dict[str, dict[str, list[float]]]
    snapshot: Callable[[], Any]


class CallbackRunner:
    """Calls the user's callbacks once a round, even if the fit has to start again."""

    def __init__(self, callbacks: Iterable[Callable[[Progress], Any]] | None) -> None:
        self._callbacks = [] if callbacks is None else list(callbacks)
        self._answers: dict[int, bool] = {}  # by round

    def should_stop(self, progress: Progress) -> bool:
        """Call each callback, even after one has said stop."""
        if progress.iteration not in self._answers:
            answers = [callback(progress) for callback in self._callbacks]
            self._answers[progress.iteration] = any(answers)
        return self._answers[progress.iteration]


@dataclass(frozen=True)
class Checkpoint:
    """A callback that saves the model to a file as the fit goes.

    To resume, `load(path)`, set `warm_start=True`, and fit again on the same data.

    Parameters
    ----------
    path : str or path
        The file, which each save replaces whole.
    every : int, default=50
        The rounds between saves.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    path: str | os.PathLike[str]
    every: int = 50

    def __post_init__(self) -> None:
        check("every", self.every, [integer(1)])

    def __call__(self, progress: Progress) -> None:
        if progress.iteration % self.every == 0:
            progress.snapshot().save(self.path)
