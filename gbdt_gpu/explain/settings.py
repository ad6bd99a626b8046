"""How a model was fitted, in words for its report."""

from typing import Any

import numpy as np

from gbdt_gpu.explain.trees import column_names
from gbdt_gpu.losses.registry import LOSSES
from gbdt_gpu.model.model_file import RUNNING
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.training.constraints import monotone_directions
from gbdt_gpu.version import __version__

CONSTRAINTS = ("monotonic_cst", "interaction_cst")
LONGEST_LIST = 60  # a longer one, such as a fold's row numbers, is only counted


def settings_of(estimator: Any, fit: FitResult) -> dict[str, str]:
    """The loss, the parameters with each "auto" as it came out, the constraints and the version."""
    given, specs = estimator.get_params(deep=False), LOSSES[estimator._loss_family]
    values = given | estimator.chosen_params_
    own = specs[given["loss"]].options if given["loss"] in list(specs) else {}
    apart = {"loss", *CONSTRAINTS, *RUNNING, *(n for spec in specs.values() for n in spec.options)}
    if fit.params.early_stopping:  # `chosen_params_` would repeat the fit, and so has it off
        values["early_stopping"] = True
    if not fit.stage:  # as in an imported model, whose defaults say nothing of its fit
        kind = type(estimator)
        values = {n: None if _plain(v) == _plain(getattr(kind, n)) else v for n, v in given.items()}

    def listed(names: Any) -> str:
        typed = {name: _plain(values[name]) for name in names}
        return ", ".join(f"{k}={v}" for k, v in typed.items() if v not in ("None", "'auto'"))

    loss = [_plain(given["loss"]).strip("'"), listed(own), "with an offset" * fit.model.uses_offset]
    return {
        "Loss": ", ".join(filter(None, loss)),
        "Parameters": listed(name for name in values if name not in apart),
        "Constraints": _constraints(given, fit),
        "Version": f"Reported by gbdt_gpu {__version__}",
    }


def _plain(value: Any) -> str:
    """A parameter as it would be typed, or a function's name."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):
        is_long = len(value) > LONGEST_LIST
        return f"[{len(value):,} values]" if is_long else f"[{', '.join(map(_plain, value))}]"
    value = float(f"{value:.6g}") if isinstance(value, float) else value
    return getattr(value, "__name__", repr(value))


def _constraints(given: dict[str, Any], fit: FitResult) -> str:
    names = np.array(column_names(fit.model.schema), object)
    directions = monotone_directions(given["monotonic_cst"], fit.model.schema)
    sentences = [
        f"Never {moves} with {', '.join(names[directions == direction])}."
        for direction, moves in ((1, "falls"), (-1, "rises"))
        if (directions == direction).any()
    ]
    if given["interaction_cst"] is not None:
        sentences.append(f"Interactions: {_plain(given['interaction_cst'])}.")
    return " ".join(sentences) or ("None" if fit.stage else "None recorded")
