"""What a fit leaves behind: the model, and how it came about."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.links import Arithmetic
from gbdt_gpu.model.tasks import Task
from gbdt_kernels.rules.primitives import Array

History = dict[str, dict[str, list[float]]]  # by validation set, then metric, then round
# From scores [output, row] to results [column, row], or [row].
Finish = Callable[[Arithmetic, Array], Array]


def no_results(model: Model, finish: Finish, arithmetic: Arithmetic) -> Array:
    """What `finish` gives for no rows, in the shape and type that it gives for some."""
    return finish(arithmetic, np.zeros((model.n_outputs, 1))).T[:0]


@dataclass(frozen=True)
class ResolvedParams:
    """The parameters that a fit used, with no "auto" left but in `min_child_weight`."""

    n_estimators: int
    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    min_child_weight: float | str
    min_split_gain: float
    l1_regularization: float
    l2_regularization: float
    max_bins: int
    subsample: float
    max_features: float | str | None
    max_features_per_tree: float | str | None
    target_encoding: bool
    early_stopping: bool
    n_iter_no_change: int
    random_state: int
    # Those with a default came with format 2 of the model file.
    splitter: str = "best"
    sampling_method: str = "uniform"
    multi_strategy: str = "one_output_per_tree"
    derived_features: tuple[str, ...] = ()
    blend: tuple[dict[str, Any], ...] | None = None
    subsample_period: int = 1
    category_smoothing: float | None = None
    category_l2: float | None = None
    min_samples_category_split: int | None = None


class Trial(TypedDict):
    """How one candidate did in the race of a default fit."""

    candidate: str
    params: dict[str, Any]  # those that a race may vary, as it was raced
    metric: str
    score: float  # on held-out rows, at its best round
    best_round: int
    dropped: bool  # for falling behind, while it was still improving
    weight: float  # in the final model
    curve: list[float]  # its score after each round


@dataclass(frozen=True)
class Stage:
    """The last fit of a model, which a warm start on the same rows resumes."""

    first_round: int  # the rounds before it came from other rows
    rows: str  # their fingerprint
    automatic: bool  # whether n_estimators was "auto"
    ending: str  # a hash of its last targets, which shows where a later table goes beyond them
    repeated_rows: int = 0  # with which its table began, and that the stage before had too


@dataclass(frozen=True)
class FitResult:
    """A model, its task, and the record of its fit. `loss_state` is what the loss learned."""

    model: Model
    task: Task
    params: ResolvedParams
    history: History
    loss_state: dict[str, Any] = field(default_factory=dict)
    stage: Stage | None = None
    trials: tuple[Trial, ...] = ()
    best_score: float | None = None  # on held-out rows, if those chose the rounds

    @property
    def leader(self) -> Trial | None:
        """The candidate with the most weight in the model, if there was a race."""
        return max(self.trials, key=lambda trial: trial["weight"], default=None)

    @property
    def learning_curves(self) -> tuple[History, int | None]:
        """The scores by round, and the round that they chose, if any.

        A fit that raced on its own folds has no validation set, and gives its leader's.
        """
        if self.history or not (leader := self.leader):
            return self.history, self.model.n_rounds if self.params.early_stopping else None
        return {"held_out": {leader["metric"]: list(leader["curve"])}}, leader["best_round"]

    def predictions(self, arithmetic: Arithmetic, scores: Array) -> Array:
        """From scores to what `predict` gives. Like the next two, it is a `Finish`."""
        return self.task.predictions(arithmetic, self.model.link, scores)

    def probabilities(self, arithmetic: Arithmetic, scores: Array) -> Array:
        """From scores to what `predict_proba` gives."""
        return self.model.link.function(arithmetic, scores)

    def decisions(self, arithmetic: Arithmetic, scores: Array) -> Array:
        """From scores to what `decision_function` gives."""
        return scores[0] if len(scores) == 1 else scores
