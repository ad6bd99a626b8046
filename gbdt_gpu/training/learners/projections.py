"""Linear scores of the standardised numbers and the small categories, which trees cannot form.

Three or more classes get shrunk discriminant scores. Any other output gets a ridge regression of
its Newton steps, which suits every loss. A training row's score comes from the other folds of the
rows, so that the trees trust it no more than a new row's deserves.
"""

import numpy as np

from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.tables.derived import Projection
from gbdt_gpu.training.learners.inputs import FOLDS, LearnerInputs, Targets, finite_quantiles
from gbdt_gpu.training.learners.ridge import Moments, best_penalty, products
from gbdt_gpu.training.target_encoding import LearnedFeatures
from gbdt_kernels.rules.derived import digits_of, off_center

MOST_NUMBERS, MOST_TERMS, MOST_CLASSES = 128, 256, 32
MOST_SCREENED = 1024  # columns of a wide table
LEAST_EVIDENCE = 3.5  # standard errors, so that next to no column is chosen by chance
LEAST_ROWS = 4  # of a category that gets an effect
WIDEST = 1e150  # range whose square float64 holds


def learn_projections(inputs: LearnerInputs) -> LearnedFeatures:
    """Learn a projection for each output or class that weighs most."""
    sample, targets = inputs.sample, _targets(inputs)
    design = _Design(inputs, targets)
    if len(design.columns) < 2:
        return LearnedFeatures()
    table = np.vstack([np.ones(sample.n_rows), design.terms, targets.values]).T
    fold_ids = inputs.folds_of(sample.rows)
    fold_rows = [np.flatnonzero(fold_ids == fold) for fold in range(FOLDS)]
    folds = [Moments.of(table[own], targets.weights[own], len(design.terms)) for own in fold_rows]
    whole = Moments(np.sum([fold.sums for fold in folds], axis=0), len(design.terms))
    penalty, means = best_penalty(whole, folds), whole.means[: whole.terms]
    fit = Moments.discriminants if _has_many_classes(inputs) else Moments.ridge

    by_target = zip(targets.labels, fit(whole, penalty).T, strict=True)
    derived = tuple(design.projection(label, own, whole) for label, own in by_target)
    values = np.empty((len(derived), sample.n_rows))
    for own, fold in zip(fold_rows, folds, strict=True):
        coefficients = fit(whole.without(fold), penalty)
        values[:, own] = products(coefficients, design.terms[:, own] - means[:, None])
    return inputs.learned(derived, sample.rows, values)


def _targets(inputs: LearnerInputs) -> Targets:
    targets = inputs.targets(inputs.sample.rows, "linear")
    if _has_many_classes(inputs):
        assert inputs.data.y is not None
        classes = inputs.sample.rows.of(inputs.data.y[:, 0]).astype(np.intp)
        counts = np.bincount(classes)
        chosen = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
        chosen = chosen[counts[chosen] > 0]
        labels = [f"discriminant_{own}" for own in chosen]
        return Targets((classes == chosen[:, None]) * 1.0, targets.weights, labels)
    return targets


def _has_many_classes(inputs: LearnerInputs) -> bool:
    task = inputs.context.task
    return isinstance(task, Classification) and len(task.classes) > 2


class _Design:
    """The sample as `terms` [term, row]: each number, and then a flag for each common digit."""

    def __init__(self, inputs: LearnerInputs, targets: Targets) -> None:
        numeric, categorical = _columns(inputs, targets)
        numbers = inputs.sample.floats(numeric)
        usable, self._ranges = _ranges(numbers)
        numbers, numeric = numbers[usable], numeric[usable]
        missing = numbers != numbers
        numbers = off_center(numbers, *self._ranges.T[..., None])
        self._spreads = np.sqrt((numbers * numbers).mean(axis=1))
        terms = [numbers / self._spreads[:, None]]
        self.columns = numeric.tolist()
        self._flagged: list[np.ndarray] = []  # by column, a mask of its digits that have a term

        def flag(digits: np.ndarray, mask: np.ndarray) -> None:
            self._flagged.append(mask)
            terms.append(digits == np.flatnonzero(mask)[:, None])

        for own, count in zip(missing, missing.sum(axis=1), strict=True):
            flag(~own, np.array([count >= LEAST_ROWS, False]))
        room = MOST_TERMS - sum(map(len, terms))
        codes = inputs.sample.floats(categorical)
        for column, digits in zip(categorical.tolist(), digits_of(codes), strict=True):
            size = len(inputs.schema.columns[column].categories) + 1
            is_common = np.bincount(digits, minlength=size) >= LEAST_ROWS
            if 1 < is_common.sum() <= room:
                flag(digits * is_common[digits], is_common)
                self.columns.append(column)
                room -= is_common.sum()
        self.terms = np.concatenate(terms)

    def projection(self, label: str, coefficients: np.ndarray, whole: Moments) -> Projection:
        """The feature that has these coefficients, and whose columns each add 0 on average."""
        count, means = len(self._spreads), whole.means
        variances = np.zeros(len(self.columns))
        variances[:count] = coefficients[:count] ** 2
        effects, start = [], count
        for place, flagged in enumerate(self._flagged):
            if not flagged.any():
                effects.append(np.zeros(len(flagged)))
                continue
            span = slice(start, start := start + flagged.sum())
            # A rare category counts as a missing one, and so the model need not name it.
            like_missing = flagged[0] and place >= count
            own = np.full(len(flagged), coefficients[span][0] if like_missing else 0.0)
            own[flagged] = coefficients[span]
            mean = (coefficients[span] * means[span]).sum()
            variances[place] += max((coefficients[span] ** 2 * means[span]).sum() - mean * mean, 0)
            effects.append(own - mean)
        variances += not variances.any()
        shares, slopes = variances / variances.sum(), coefficients[:count] / self._spreads
        return Projection(tuple(self.columns), label, self._ranges, slopes, tuple(effects), shares)


def _ranges(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the columns that vary, and the `Projection.ranges` of those.

    The bounds lie half the width of the middle nine tenths beyond it, or for a column of nearly
    one value, at its extremes.
    """
    least, low, high, most = finite_quantiles(numbers, [0, 0.05, 0.95, 1])
    with np.errstate(all="ignore"):
        margin = (high - low) / 2
        low, high = np.where(margin > 0, [low - margin, high + margin], [least, most])
        usable = (high - low > 1 / WIDEST) & (high - low < WIDEST)
    low, high = low[usable], high[usable]
    above = np.clip(numbers[usable], low[:, None], high[:, None]) - low[:, None]
    return usable, np.column_stack([low, low + np.nanmean(above, axis=1), high])


def _columns(inputs: LearnerInputs, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """Choose the numeric and the categorical columns, within the largest interaction group."""
    numeric, categorical = inputs.numbers, inputs.small_categories
    if inputs.groups.size:
        members = np.unpackbits(inputs.groups.view(np.uint8), axis=1, bitorder="little")
        largest = members[np.append(numeric, categorical)].sum(axis=0).argmax()
        numeric, categorical = (own[members[own, largest] > 0] for own in (numeric, categorical))
    if len(numeric) > MOST_NUMBERS:
        numeric = _screened(inputs, numeric, targets)
    return numeric, categorical[:MOST_TERMS]


def _screened(inputs: LearnerInputs, numeric: np.ndarray, targets: Targets) -> np.ndarray:
    """Those of a wide table's columns whose bins clearly rise or fall with some target."""
    numeric, bins = inputs.sample.pilot.columns(numeric, MOST_SCREENED)
    pulls = np.ascontiguousarray(targets.pulls().T)
    evidence = []
    for part in np.array_split(bins, -(-len(bins) // MOST_NUMBERS)):
        ranks = np.ascontiguousarray((part - part.mean(axis=1, keepdims=True)).T)
        agreement, variance = products(pulls, ranks), products(pulls * pulls, ranks * ranks)
        evidence.append((np.abs(agreement) / np.sqrt(variance + 1e-300)).max(axis=0))
    scores = np.concatenate(evidence)
    best = np.argsort(-scores, kind="stable")[:MOST_NUMBERS]
    return numeric[np.sort(best[scores[best] >= LEAST_EVIDENCE])]
