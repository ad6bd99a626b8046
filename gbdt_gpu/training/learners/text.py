"""Features of free text: a linear score for each output, a few strong words, and the length.

A score is a ridge regression of the Newton steps on TF-IDF of hashed tokens. A training row's comes
from the other folds of the rows. A column whose scores predict nothing gets no feature at all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gbdt_gpu.collectives.groups import distinct
from gbdt_gpu.collectives.partition import Sample
from gbdt_gpu.tables import Column
from gbdt_gpu.tables.derived import TextFeature
from gbdt_gpu.tables.derived.inputs import texts_of
from gbdt_gpu.tables.derived.text import LENGTH, SCORE, WORD, measurer
from gbdt_gpu.tables.stats import RARE
from gbdt_gpu.tables.words import Tokens, in_runs, tokenize
from gbdt_gpu.training.learners.inputs import FOLDS, LearnerInputs, Targets
from gbdt_gpu.training.pilot import drawn_rows
from gbdt_gpu.training.target_encoding import LEAST_CATEGORIES, LearnedFeatures
from gbdt_kernels.rules.draws import DRAWS, draw
from gbdt_kernels.rules.elementary import log64

GLANCE = 2000  # distinct values, which tell whether a column is text
LEAST_NOVEL = 0.05  # of the rows, whose values are too rare for an encoding to learn
LEAST_PHRASES = 0.25  # of the values, which have several words
LEAST_SHARED = 8  # words that recur in different values
SHORT = 100  # characters; in longer texts their runs add much to the time and little else
MOST_ROWS, MOST_TOKENS, MOST_HASHES = 200_000, 1 << 22, 1 << 16  # that scores are learned from
LEAST_MISSING = 0.05  # of the training rows; see `_hidden`
HIDING_DRAWS = -8  # random stream id; negative, so never a tree's number
PENALTY, ITERATIONS = 2.0, 10
LEAST_EVIDENCE, LEAST_WORD_EVIDENCE, MOST_WORDS = 3.0, 6.0, 6  # the first two in standard errors


def learn_text(inputs: LearnerInputs) -> LearnedFeatures:
    """Add the features of each column of free text."""
    columns = np.flatnonzero(inputs.schema.categorical & inputs.is_free).tolist()
    return LearnedFeatures.joined(*(_features(inputs, column) for column in columns))


def _glance(column: Column) -> Sequence[Any]:
    """An even sample of a column's distinct values."""
    return column.categories[:: len(column.categories) // GLANCE + 1]


def _is_text(column: Column) -> bool:
    """Whether a column holds phrases that share words, as neither ids nor plain categories do."""
    if len(column.categories) < LEAST_CATEGORIES or not column.has_rare:
        return False
    values = _glance(column)
    if column.level_type or not all(isinstance(value, str) for value in values):
        return False
    values = [value[: 2 * SHORT] for value in values]
    tokens = tokenize(values, characters=False)
    # An id may have parts, but it has no spaces, and nor is it in a script that needs none.
    spaced = [len(value.split(None, 1)) > 1 or not value.isascii() for value in values]
    if ((tokens.word_counts > 1) & spaced).mean() < LEAST_PHRASES:
        return False
    hashes, counts = np.unique(tokens.hashes, return_counts=True)
    return np.isin(hashes[counts > 1], tokens.words).sum() >= LEAST_SHARED


def _features(inputs: LearnerInputs, column: int) -> LearnedFeatures:
    own = inputs.schema.columns[column]
    if not _is_text(own):
        return LearnedFeatures()
    codes, partition = inputs.bins.codes[column], inputs.data._partition
    counts = inputs.data._category_counts(column)
    if counts[counts < RARE].sum() < max(LEAST_NOVEL * counts.sum(), 1):
        return LearnedFeatures()
    length = float(np.mean(list(map(len, _glance(own)))))
    characters = length <= SHORT
    most = min(MOST_ROWS, MOST_TOKENS / (length * (2 if characters else 1 / 3)))
    drawn = drawn_rows(partition, most / counts.sum())
    rows = Sample(partition, drawn.positions[codes[drawn.positions] >= 0])
    codes, group_ids = drawn.of(codes), drawn.of(inputs.row_groups.ids)
    is_present = codes >= 0
    places, texts = texts_of(codes[is_present], own.categories)
    tokens = _joined([tokenize(texts[run], characters) for run in in_runs(texts)])
    corpus, targets = _Corpus(tokens, places), inputs.targets(rows, "text")
    if not len(corpus.hashes):
        return LearnedFeatures()
    weights, unseen = corpus.scores(targets, inputs.folds_of(rows))
    useful = np.flatnonzero(_evidence(unseen, targets, group_ids[is_present]) >= LEAST_EVIDENCE)
    if not len(useful):
        return LearnedFeatures()

    def feature(measure: str, label: str, hashes: Any = (), weights: Any = ()) -> TextFeature:
        arrays = np.array(hashes, np.int32), np.array(weights, np.float32)
        return TextFeature((column,), measure, label, characters, *arrays)

    derived = [feature(SCORE, targets.labels[k], corpus.hashes, weights[k]) for k in useful]
    derived += [feature(WORD, f"word_{k}", [h]) for k, h in enumerate(corpus.strong_words(targets))]
    derived.append(feature(LENGTH, "word_count"))
    values = np.full((len(derived), len(drawn)), np.nan)
    values[: len(useful), is_present] = np.where(tokens.word_counts[places], unseen[useful], np.nan)
    values[len(useful) :, is_present] = measurer(derived[len(useful) :])(tokens)[:, places]
    values[:, _hidden(codes, counts, group_ids)] = np.nan
    return inputs.learned(derived, drawn, values)


def _hidden(codes: np.ndarray, counts: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Choose a few rare texts to hide, so that the trees learn what to do when one is missing.

    That is how a new text arrives in a categorical column whose categories are the old ones.
    """
    is_rare = (codes >= 0) & (counts[codes] < RARE)
    share = min((LEAST_MISSING * len(codes) - (codes < 0).sum()) / max(is_rare.sum(), 1), 0.5)
    return is_rare & (draw(draw(0, HIDING_DRAWS), group_ids) < share * DRAWS)


def _joined(runs: list[Tokens]) -> Tokens:
    starts = np.cumsum([0, *(len(run.word_counts) for run in runs)])
    runs = [run._replace(texts=run.texts + starts[k]) for k, run in enumerate(runs)]
    return Tokens(*map(np.concatenate, zip(*runs, strict=True)))


def _evidence(scores: np.ndarray, targets: Targets, group_ids: np.ndarray) -> np.ndarray:
    """How clearly each score [target, row] agrees with its target, in standard errors."""
    agreement = (scores - scores.mean(axis=1, keepdims=True)) * targets.pulls()
    _, groups = distinct(group_ids)
    by_group = np.array([np.bincount(groups, own) for own in agreement])
    return by_group.sum(axis=1) / np.sqrt((by_group * by_group).sum(axis=1) + 1e-300)


class _Corpus:
    """Some distinct texts, as a matrix of ones for the tokens that recur in them.

    SciPy's products with it only add, in order, so fusing a multiplication cannot change a bit.
    """

    def __init__(self, tokens: Tokens, places: np.ndarray) -> None:
        """`places` gives each row's text."""
        hashes, columns, counts = np.unique(tokens.hashes, return_inverse=True, return_counts=True)
        is_kept = np.zeros(len(hashes), bool)
        is_kept[np.argsort(-counts, kind="stable")[:MOST_HASHES]] = True
        is_kept &= counts > 1  # a token of one text could be a person's name or number
        self.hashes, counts, n_texts = hashes[is_kept], counts[is_kept], len(tokens.word_counts)
        kept = is_kept[columns]
        sizes = np.bincount(tokens.texts[kept], minlength=n_texts)
        entries = np.ones(sizes.sum()), (is_kept.cumsum() - 1)[columns[kept]]
        self._ones = csr_array((*entries, np.append(0, sizes.cumsum())), (n_texts, len(counts)))
        self._places, self._is_word = places, np.isin(self.hashes, tokens.words)
        self._row_scales = 1 / np.sqrt(np.maximum(sizes, 1))[:, None]
        squares = (1 + log64(n_texts / counts)) ** 2  # of the inverse document frequencies
        self._squares = (squares * counts.sum() / ((squares * counts).sum() or 1.0))[:, None]

    def _by_text(self, values: np.ndarray) -> np.ndarray:
        """Sum [..., row] to [text, everything else]."""
        rows = values.reshape(-1, len(self._places))
        return np.column_stack(
            [np.bincount(self._places, own, len(self._row_scales)) for own in rows]
        )

    def scores(self, targets: Targets, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights [target, token], and each row's scores [target, row] from the other folds.

        Every fold's regression and the whole's are solved side by side, by conjugate gradients on
        the dual, in which a text with no rows has no weight.
        """
        trains, count = folds != np.arange(FOLDS + 1)[:, None], len(targets.values)
        weights = np.tile(trains * targets.weights, (count, 1, 1))
        means = (weights * targets.values[:, None]).sum(axis=2) / (weights.sum(axis=2) + 1e-300)
        roots = np.sqrt(self._by_text(weights))
        pulls = self._by_text(weights * (targets.values[:, None] - means[..., None]))
        scales, left = roots * self._row_scales, pulls / np.maximum(roots, 1e-150)

        def primal(dual: np.ndarray) -> np.ndarray:
            return self._squares * (self._ones.T @ (scales * dual))

        dual, direction, size = np.zeros_like(left), left, (left * left).sum(axis=0)
        for _ in range(ITERATIONS):
            image = scales * (self._ones @ primal(direction)) + PENALTY * direction
            step = size / ((direction * image).sum(axis=0) + 1e-300)
            dual, left = dual + step * direction, left - step * image
            before, size = size, (left * left).sum(axis=0)
            direction = left + size / (before + 1e-300) * direction
        coefficients = primal(dual)
        fitted = (self._row_scales * (self._ones @ coefficients)).reshape(-1, count, FOLDS + 1)
        return coefficients[:, FOLDS :: FOLDS + 1].T, fitted[self._places, :, folds].T

    def strong_words(self, targets: Targets) -> np.ndarray:
        """The hashes of the words that most clearly move a target, which trees may then combine."""
        pulls = self._by_text(targets.pulls())
        sums, energies = self._ones.T @ pulls, self._ones.T @ (pulls * pulls)
        evidence = (np.abs(sums) / np.sqrt(energies + 1e-300)).max(axis=1) * self._is_word
        best = np.argsort(-evidence, kind="stable")[:MOST_WORDS]
        return self.hashes[best[evidence[best] >= LEAST_WORD_EVIDENCE]]
