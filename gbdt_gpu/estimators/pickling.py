"""Pickles that name nothing but the estimator's public class, so that modules can move freely."""

import json
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gbdt_gpu.model import model_file
from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.tables import Schema


class Pickling:
    """Pickles a fit as the bytes of its model file, and RankNet's schema as JSON.

    Parameters and metadata are pickled as they are, since they may be functions or anything else.
    A public subclass sets `__module__ = "gbdt_gpu"`, which is the name that a pickle then records.
    """

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if fit := state.pop("_fit", None):
            classes = fit.task.classes
            if classes is not None and classes.dtype == object:  # which JSON might alter or refuse
                state["_classes"] = classes
                fit = replace(fit, task=Classification(np.arange(len(classes))))
            saved = model_file.Saved(type(self).__name__, {}, fit, None, {})
            state["_model_file"] = model_file.to_bytes(saved)
        if schema := state.pop("schema_", None):
            state["_schema"] = json.dumps(schema.to_json())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if content := state.pop("_model_file", None):
            state["_fit"] = model_file.read(content).fit
        if "_classes" in state:
            state["_fit"] = replace(state["_fit"], task=Classification(state.pop("_classes")))
        if schema := state.pop("_schema", None):
            state["schema_"] = Schema.from_json(json.loads(schema))
        vars(self).update(state)

    def __copy__(self) -> Self:
        """Share the fit, where `copy` would by default write and read its file."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other
