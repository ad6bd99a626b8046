"""Differences, products and ratios of the numeric columns that a pilot fit gains most from.

Trees must approximate these by steps, so those that best explain what the pilot left are kept.
"""

import itertools
from dataclasses import replace

import numpy as np

from gbdt_gpu.backends import open_backend
from gbdt_gpu.binning.fitting import fit_bin_mapper
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import Derivations, Pair, table_of
from gbdt_gpu.tables.derived.inputs import GivenInputs, Inputs
from gbdt_gpu.tables.derived.pairs import OPERATIONS
from gbdt_gpu.training.learners.evidence import Evidence
from gbdt_gpu.training.learners.inputs import LearnerInputs, finite_quantiles
from gbdt_gpu.training.pilot import Steps
from gbdt_gpu.training.target_encoding import LearnedFeatures

TREES, RATE = 6, 0.5  # of the pilot, over all the outputs
STRONGEST, MOST_PAIRS = 10, 16
PIECES = 16  # of a candidate's range
FEW_ROWS = 512  # that suffice to cut those, and to find a typical row and the columns' shares


def learn_pairs(inputs: LearnerInputs) -> LearnedFeatures:
    """Choose up to MOST_PAIRS features of two columns."""
    schema, sample = inputs.schema, inputs.sample
    numeric = inputs.numbers[inputs.bins.bin_mapper.bins[inputs.numbers] > 3]  # and no flag
    numeric = numeric[[not schema.columns[c].origin for c in numeric]]
    if len(numeric) < 2:
        return LearnedFeatures()
    gains, unexplained = _pilot(inputs)
    strongest = np.sort(numeric[np.argsort(-gains[numeric], kind="stable")[:STRONGEST]])
    strongest = strongest[gains[strongest] > 0]
    rows = np.arange(0, sample.n_rows, sample.n_rows // FEW_ROWS + 1)
    few = GivenInputs(
        dict(zip(strongest.tolist(), sample.floats(strongest)[:, rows], strict=True)), len(rows)
    )
    if not (candidates := _candidates(inputs, strongest, few)):
        return LearnedFeatures()
    table = table_of(Derivations(schema, candidates)(sample))
    with open_backend("cpu", 1) as host:
        bins = host.bin(table, slice(0, table.n_rows), fit_bin_mapper(table, rows, PIECES, 1))
    best = Evidence(unexplained).strongest(bins[:, : table.n_rows], MOST_PAIRS)
    derived = tuple(_with_shares(candidates[place], schema, few) for place in best)
    return inputs.as_computed(derived)


def _pilot(inputs: LearnerInputs) -> tuple[np.ndarray, list[Steps]]:
    """Each column's gain in a few trees, and the steps that those leave unexplained."""
    sample, width = inputs.sample, inputs.data.shape[1]
    usable = np.union1d(np.flatnonzero(~inputs.schema.categorical), inputs.small_categories)
    gains, unexplained = np.zeros(width), []
    for steps in sample.outputs:
        splits, fitted = sample.pilot.grow(steps, usable, -(-TREES // len(sample.outputs)), RATE)
        own = np.bincount(splits["feature"], splits["gain"], width)
        gains += own / (own.sum() or 1.0)
        unexplained.append(steps._replace(values=steps.values - fitted))
    return gains, unexplained


def _candidates(inputs: LearnerInputs, columns: np.ndarray, few: Inputs) -> list[Pair]:
    """Every operation on every two columns that may meet. Dates are only subtracted from dates."""
    (medians,) = finite_quantiles(few.floats(columns), [0.5])
    typical = {c: m for c, m in zip(columns.tolist(), medians.tolist(), strict=True) if m == m}
    candidates = []
    for operation, (a, b) in itertools.product(OPERATIONS, itertools.combinations(typical, 2)):
        dates = sum(inputs.schema.columns[c].kind == "datetime" for c in (a, b))
        if operation == "/" and not typical[b]:
            a, b = b, a
        if inputs.may_meet(a, b) and (not dates or (dates, operation) == (2, "-")):
            candidates.append(Pair((a, b), operation, (typical[a], typical[b])))
    return candidates


def _with_shares(pair: Pair, schema: Schema, few: Inputs) -> Pair:
    """Share a pair's importance as its columns do its value in an average row."""
    with np.errstate(all="ignore"):
        first, second = np.abs(pair.contributions(schema)(few))
        shares = first / (first + second)
    shares = shares[np.isfinite(shares)]
    return replace(pair, first_share=float(shares.mean())) if len(shares) else pair
