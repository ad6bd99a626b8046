"""Reading a dictionary of settings as LightGBM does, with its aliases and its values as text."""

import json
from collections.abc import Mapping
from typing import Any

from gbdt_gpu.estimators.foreign_names import MAIN_NAMES, main_names

OBJECTIVE_NAMES = main_names("""
regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse
regression_l1 l1 mean_absolute_error mae
mape mean_absolute_percentage_error
multiclass softmax
cross_entropy xentropy
""")
# An objective's name stands for its usual metric.
METRIC_NAMES = main_names("""
l2 mean_squared_error mse regression regression_l2
rmse l2_root root_mean_squared_error
l1 mae mean_absolute_error regression_l1
mape mean_absolute_percentage_error
binary_logloss binary
multi_logloss multiclass softmax
cross_entropy xentropy
ndcg lambdarank rank_xendcg
map mean_average_precision
none na null custom
""")
NO_METRIC = "none"
# The settings whose values are words, which may be in any case.
WORDS = ("objective", "metric", "boosting", "data_sample_strategy", "device_type")


class Settings(dict[str, Any]):
    """LightGBM's settings under their main names, and the reasons why some cannot be honoured."""

    def __init__(self) -> None:
        self.refusals: list[str] = []

    @classmethod
    def of(cls, params: Mapping[str, Any], is_strict: bool) -> "Settings":
        """Give each setting one value. If it has two, LightGBM's rule picks, unless `is_strict`.

        LightGBM takes any value as text too, and None or an empty value as absent.
        """
        given = cls()
        for name in sorted(params, key=_precedence):
            main, value = MAIN_NAMES.get(name, name), params[name]
            value = value.tolist() if hasattr(value, "tolist") else value
            value = value.lower() if main in WORDS and isinstance(value, str) else parsed(value)
            if value in (None, "", [], ()):
                continue
            if given.setdefault(main, value) != value and is_strict:
                raise ValueError(f"{main} is set to {given[main]!r}, and to {value!r} as {name}.")
        return given

    @property
    def objective(self) -> Any:
        """The objective under its main name, or the user's function."""
        asked = self.get("objective", "regression")
        return OBJECTIVE_NAMES.get(asked, asked) if isinstance(asked, str) else asked

    def metrics(self) -> list[str]:
        """Take the metrics out, under their main names."""
        names = (str(name).lower() for name in self.listed("metric"))
        return [METRIC_NAMES.get(name, name) for name in names]

    def cutoffs(self) -> list[int]:
        """Take out the ranks down to which the ranking metrics look."""
        return self.listed("eval_at") or [1, 2, 3, 4, 5]

    def refuse(self, name: str, value: Any, reason: str) -> None:
        """Note a setting that cannot be honoured, so that one error can list them all."""
        self.refusals.append(f"{name}={value!r}: {reason}.")

    def number(self, name: str, default: float) -> Any:
        """Take a setting out, as the type of its default."""
        value = self.pop(name, default)
        if not isinstance(value, int | float) or (isinstance(default, int) and value % 1):
            self.refuse(name, value, f"it must be a number like {default}")
            return default
        return type(default)(value)

    def listed(self, name: str) -> list[Any]:
        """Take a setting out as a list, whether it is one, text with commas, or one item."""
        value = self.pop(name, [])
        if isinstance(value, str):
            return [parsed(item.strip()) for item in value.split(",")]
        if isinstance(value, set):  # whose own order changes from run to run
            return sorted(value)
        return list(value) if isinstance(value, list | tuple | range) else [value]


def _precedence(name: str) -> tuple[bool, bool, int, str]:
    """Sort a setting's names as LightGBM prefers them: the main one, and then the shortest."""
    yields = name in ("n_estimators", "n_jobs", "objective")  # an estimator lets any other win
    return yields, MAIN_NAMES.get(name) != name, len(name), name


def parsed(value: Any) -> Any:
    """The number, flag or list that a text spells, or else the value as it is."""
    try:
        return json.loads(value.lower()) if isinstance(value, str) else value
    except ValueError:
        return value
