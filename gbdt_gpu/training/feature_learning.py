"""Learning the features that a model derives from the user's columns.

A new kind needs a `Formula` class, which computes it at prediction time, and a learner here.
"""

from collections.abc import Callable

from gbdt_gpu.training.category_effects import learn_effects
from gbdt_gpu.training.learners.calendar import learn_calendar
from gbdt_gpu.training.learners.crosses import learn_crosses
from gbdt_gpu.training.learners.inputs import LearnerInputs
from gbdt_gpu.training.learners.pairs import learn_pairs
from gbdt_gpu.training.learners.projections import learn_projections
from gbdt_gpu.training.learners.text import learn_text
from gbdt_gpu.training.pilot import steps_by_output
from gbdt_gpu.training.target_encoding import LearnedFeatures, large_columns, learn_encodings

# By the names in `derived_features`. None depends on a model's seed or on the shape of its trees.
LEARNERS: dict[str, Callable[[LearnerInputs], LearnedFeatures]] = {
    "projections": learn_projections,
    "pairs": learn_pairs,
    "crosses": learn_crosses,
    "calendar": learn_calendar,
    "text": learn_text,
}


def learn_features(inputs: LearnerInputs) -> LearnedFeatures:
    """Run the learners that the parameters ask for, and join their features in order."""
    known, asked = (
        inputs.context.learned.setdefault(inputs.data, {}),
        inputs.params.derived_features,
    )
    known |= {family: LEARNERS[family](inputs) for family in asked if family not in known}
    return LearnedFeatures.joined(_target_encodings(inputs), *(known[family] for family in asked))


def _target_encodings(inputs: LearnerInputs) -> LearnedFeatures:
    data, params = inputs.data, inputs.params
    if not params.target_encoding or not large_columns(inputs.schema):
        return LearnedFeatures()
    groups = inputs.row_groups
    encodings = learn_encodings(data, groups.ids, params.random_state, *inputs.derivatives)
    if not encodings.unusable:
        return encodings
    outputs = steps_by_output(*inputs.derivatives, data._partition.communicator)
    effects = learn_effects(data, params, encodings, groups, outputs)
    return LearnedFeatures.joined(encodings, effects)
