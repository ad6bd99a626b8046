"""The effects of pairs of small categorical columns, beyond what each has on its own.

Like a direct split, such a feature has seen its rows' targets. So it is made only where the pair's
effect is clear, and it has a number only for the cells with many rows.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from gbdt_gpu.tables.derived import CategoryLookup, category_keys
from gbdt_gpu.tables.derived.lookups import CROSS
from gbdt_gpu.training.learners.evidence import Evidence
from gbdt_gpu.training.learners.inputs import LearnerInputs
from gbdt_gpu.training.pilot import Steps
from gbdt_gpu.training.target_encoding import LearnedFeatures, labels_by_output
from gbdt_kernels.rules.derived import digits_of

MOST_CROSSED, MOST_CROSSES = 24, 12  # columns, and features
LEAST_EVIDENCE = 3.0  # standard errors
LEAST_ROWS = 20  # of a cell that gets a number, and as many again shrink it to zero
SWEEPS = 2


def learn_crosses(inputs: LearnerInputs) -> LearnedFeatures:
    """Encode the pairs that best explain what the columns, each on its own, do not."""
    if len(inputs.small_categories) < 2:
        return LearnedFeatures()
    found = sorted(_crosses(inputs), key=lambda each: -each[0])[:MOST_CROSSES]
    derived = tuple(cross for _, cross in found)
    return inputs.as_computed(derived)


def _crosses(inputs: LearnerInputs) -> Iterator[tuple[float, CategoryLookup]]:
    """Yield the clear crosses of each output, each after its evidence."""
    sample, columns = inputs.sample, inputs.small_categories
    codes = dict(zip(columns.tolist(), sample.floats(columns), strict=True))
    digits = {column: digits_of(own) for column, own in codes.items()}
    strongest = columns[Evidence(sample.outputs).strongest(digits.values(), MOST_CROSSED)].tolist()
    left = [_without_effects(steps, [digits[c] for c in strongest]) for steps in sample.outputs]
    judge, labels = Evidence(left), labels_by_output(CROSS, sample.derivatives[1])
    for a, b in itertools.combinations(strongest, 2):
        if not inputs.may_meet(a, b):
            continue
        cells = category_keys(inputs.schema, (a, b), [codes[a], codes[b]])
        evidence = judge.of(cells)
        for output in np.flatnonzero(evidence >= LEAST_EVIDENCE):
            steps, counts = left[output], np.bincount(cells)
            if len(keys := np.flatnonzero(counts >= LEAST_ROWS)):
                sums = np.bincount(cells, steps.values * steps.weights)[keys]
                weights = np.bincount(cells, steps.weights)[keys] * (1 + LEAST_ROWS / counts[keys])
                cross = CategoryLookup((a, b), keys, sums / weights, 0.0, labels[output])
                yield evidence[output], cross


def _without_effects(steps: Steps, digits: list[np.ndarray]) -> Steps:
    """Take the mean of each column's categories out of the steps, in turn."""
    values = steps.values
    for own in digits * SWEEPS:
        weights = np.maximum(np.bincount(own, steps.weights), 1e-300)
        values = values - (np.bincount(own, values * steps.weights) / weights)[own]
    return steps._replace(values=values)
