"""LightGBM's callbacks. Each is called with a `CallbackEnv` before or after every round."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from gbdt_gpu.model.parameters import NOT_NEGATIVE, check, integer, list_of
from gbdt_gpu.training.progress import announce
from gbdt_gpu.training.stopping import EarlyStopping

_say: Callable[[str], Any] = announce


def register_logger(
    logger: Any, info_method_name: str = "info", warning_method_name: str = "warning"
) -> None:
    """Send the callbacks' lines to this logger. Warnings stay with the `warnings` module."""
    global _say
    _say = getattr(logger, info_method_name)


@dataclass
class CallbackEnv:
    """Where a fit has got to. `iteration` counts from 0."""

    model: Any
    params: dict[str, Any]
    iteration: int
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: Any  # None before a round


class EarlyStopException(Exception):
    """A callback raises this to end a fit. `best_iteration` counts from 0."""

    def __init__(self, best_iteration: int, best_score: list[Any]) -> None:
        super().__init__(best_iteration, best_score)
        self.best_iteration, self.best_score = best_iteration, best_score


def _line(iteration: int, results: list[Any], show_stdv: bool = True) -> str:
    parts = [f"[{iteration + 1}]"]
    for name, metric, value, _, *spread in results:
        parts.append(f"{name}'s {metric}: {value:g}")
        parts[-1] += f" + {spread[0]:g}" if spread and show_stdv else ""
    return "\t".join(parts)


@dataclass(eq=False)
class log_evaluation:
    """Show the scores every `period` rounds."""

    period: int = 1
    show_stdv: bool = True
    order: ClassVar[int] = 10

    def __call__(self, env: CallbackEnv) -> None:
        if self.period > 0 and env.evaluation_result_list and not (env.iteration + 1) % self.period:
            _say(_line(env.iteration, env.evaluation_result_list, self.show_stdv))


@dataclass(eq=False)
class record_evaluation:
    """Keep every score in a dictionary, by set and then by metric."""

    eval_result: dict[str, dict[str, list[float]]]
    order: ClassVar[int] = 20

    def __post_init__(self) -> None:
        if not isinstance(self.eval_result, dict):
            raise TypeError(f"record_evaluation takes a dictionary, not {self.eval_result!r}.")

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for name, metric, value, _, *spread in env.evaluation_result_list:
            own = (
                {f"{metric}-mean": value, f"{metric}-stdv": spread[0]}
                if spread
                else {metric: value}
            )
            for key, number in own.items():
                self.eval_result.setdefault(name, {}).setdefault(key, []).append(number)


class reset_parameter:
    """Set the learning rate of each round, from a list or from a function of the round's number."""

    order, before_iteration = 10, True

    def __init__(self, **kwargs: Any) -> None:
        self.kwargs = kwargs

    def __call__(self, env: CallbackEnv) -> None:
        done, rounds = env.iteration - env.begin_iteration, env.end_iteration - env.begin_iteration
        for name, values in self.kwargs.items():
            if not callable(values) and not (hasattr(values, "__len__") and len(values) == rounds):
                raise ValueError(
                    f"{name} needs a function, or a value for each of {rounds} rounds."
                )
            env.params[name] = values(done) if callable(values) else values[done]
            env.model.reset_parameter({name: env.params[name]})


@dataclass(eq=False)
class early_stopping:
    """Stop once any metric on any validation set has not improved for `stopping_rounds`.

    An improvement must be over `min_delta`, which may be a list with a value for each metric.
    """

    stopping_rounds: int
    first_metric_only: bool = False
    verbose: bool = True
    min_delta: Any = 0.0
    order: ClassVar[int] = 30

    def __post_init__(self) -> None:
        check("stopping_rounds", self.stopping_rounds, [integer(-(2**31))])
        check("min_delta", self.min_delta, [NOT_NEGATIVE, list_of("such numbers", NOT_NEGATIVE)])

    def __call__(self, env: CallbackEnv) -> None:
        if self.stopping_rounds <= 0:
            return
        if env.iteration == env.begin_iteration:
            self._start(env)
        self._seen.append(results := env.evaluation_result_list)
        for place, stopping in self._watched.items():
            value, maximize = results[place][2:4]
            stopping.update([-value if maximize else value])
            if stopping.should_stop or env.iteration + 1 == env.end_iteration:
                best = (
                    env.begin_iteration + stopping.best_round - 1,
                    self._seen[stopping.best_round - 1],
                )
                if self.verbose:
                    ending = "Stopped early" if stopping.should_stop else "Ran every round"
                    _say(f"{ending}. The best iteration is:\n{_line(*best)}")
                raise EarlyStopException(*best)

    def _start(self, env: CallbackEnv) -> None:
        if not (results := env.evaluation_result_list):
            raise ValueError("Early stopping needs a validation set and a metric.")
        metrics = list(dict.fromkeys(result[1] for result in results))
        deltas = list(self.min_delta) if hasattr(self.min_delta, "__len__") else [self.min_delta]
        deltas = deltas if len(deltas) > 1 else (deltas or [0.0]) * len(metrics)
        if len(deltas) != len(metrics):
            raise ValueError(f"min_delta must be one number, or one for each of {metrics}.")
        judges = dict(zip(metrics[:1] if self.first_metric_only else metrics, deltas, strict=False))
        self._seen: list[Any] = []
        self._watched = {
            place: EarlyStopping(1, self.stopping_rounds, least_gain=judges[metric])
            for place, (name, metric, *_) in enumerate(results)
            if metric in judges and name != env.model._train_data_name
        }
        if not self._watched:
            _say("Early stopping is off, since only the training set is scored.")
