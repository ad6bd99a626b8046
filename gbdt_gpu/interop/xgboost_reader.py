"""XGBoost's models."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.export.extra import require
from gbdt_gpu.interop.foreign import DAMAGED, Foreign, float32_edges, refusal


def from_object(model: Any) -> Foreign:
    booster = model
    if hasattr(model, "get_booster"):
        booster = model.get_booster()
        if model.missing is not None and not math.isnan(model.missing):
            raise refusal(f"it treats {model.missing} as a missing value, where NaN is needed")
        if hasattr(model, "best_iteration"):  # the estimator predicts with no later round
            booster = booster[: model.best_iteration + 1]
    return _foreign(json.loads(booster.save_raw("json")), getattr(model, "classes_", None))


def from_file(path: Path) -> Foreign:
    content = path.read_bytes()
    if not content[1:].lstrip().startswith(b'"'):
        return from_object(_binary_booster(path, content))
    try:
        document = json.loads(content)
    except ValueError as error:
        raise refusal(DAMAGED) from error
    return _foreign(document)


def _binary_booster(path: Path, content: bytes) -> Any:
    """Treelite reads this format, but drops the names and refuses the categories."""
    try:
        import xgboost
    except ImportError as error:
        raise ImportError(
            f"{path} is in XGBoost's binary format. Install xgboost, or save the model as .json."
        ) from error
    try:
        return xgboost.Booster(model_file=bytearray(content))
    except xgboost.core.XGBoostError as error:
        raise refusal(DAMAGED) from error


def _foreign(document: dict[str, Any], classes: np.ndarray | None = None) -> Foreign:
    if "learner" not in document:
        raise refusal("the file is JSON, but is not what XGBoost's save_model writes")
    booster = document["learner"]["gradient_booster"]
    if booster["name"] == "gblinear":
        raise refusal("it is linear (gblinear), and has no trees")
    # Treelite refuses a model that holds its categories' values, so they are taken out first.
    encoders = booster.get("gbtree", booster)["model"].pop("cats", {}).get("enc", [])
    categories = {column: dict(enumerate(_values(each))) for column, each in enumerate(encoders)}
    trees = require("treelite").frontend.from_xgboost_json(json.dumps(document))
    return Foreign(
        trees, _edges, document["learner"].get("feature_names") or None, categories, classes
    )


def _edges(thresholds: np.ndarray) -> np.ndarray:
    """XGBoost sends a value left if its float32 is less than the threshold."""
    return float32_edges(np.nextafter(thresholds, -np.inf))


def _values(encoder: dict[str, Any]) -> list[Any]:
    if "offsets" not in encoder:
        return encoder["values"]
    text = np.array(encoder["values"]).astype(np.uint8).tobytes()
    if not text.isascii():  # XGBoost counts characters but cuts bytes, and loses the last ones
        raise refusal("XGBoost garbles categories that are not ASCII. Train it on their codes")
    return [text[start:stop].decode() for start, stop in itertools.pairwise(encoder["offsets"])]
