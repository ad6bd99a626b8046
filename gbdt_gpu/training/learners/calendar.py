"""The parts of each date that vary."""

import warnings

import numpy as np

from gbdt_gpu.tables import Column
from gbdt_gpu.tables.derived import CalendarPart, Derivations
from gbdt_gpu.tables.derived.calendar import CYCLES
from gbdt_gpu.tables.zones import Offsets, offsets_of
from gbdt_gpu.training.learners.inputs import LearnerInputs, finite_quantiles
from gbdt_gpu.training.target_encoding import LearnedFeatures

# Of its cycle. Over a shorter span, a part says no more than the date does, and would send later
# rows back to the earliest ones when it starts again.
LEAST_SPAN = 0.85


def learn_calendar(inputs: LearnerInputs) -> LearnedFeatures:
    """Add the parts that vary, and whose cycle the training rows have about gone through."""
    schema = inputs.schema
    dates = [
        c for c in schema.recoded if schema.columns[c].kind == "datetime" and inputs.is_free[c]
    ]
    if not dates:
        return LearnedFeatures()
    first, last = finite_quantiles(inputs.sample.floats(np.array(dates)), [0, 1])
    candidates = [
        CalendarPart((column,), part, offsets)
        for column, span in zip(dates, last - first, strict=True)
        for offsets in [_offsets(schema.columns[column])]
        for part, cycle in CYCLES.items()
        if span >= LEAST_SPAN * cycle
    ]
    least, most = finite_quantiles(Derivations(schema, candidates)(inputs.sample), [0, 1])
    derived = tuple(candidates[place] for place in np.flatnonzero(least < most))
    return inputs.as_computed(derived)


def _offsets(column: Column) -> Offsets:
    if (offsets := offsets_of(column.zone)) is None:
        warnings.warn(
            f"The time zone {column.zone!r} of the column {column.name!r} is not known here, so "
            "its dates' parts are taken in UTC. Convert it to a named zone, or install tzdata.",
            stacklevel=1,
        )
    return offsets or Offsets.fixed(0)
