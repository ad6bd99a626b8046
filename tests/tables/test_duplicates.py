"""Telling which rows are copies."""

import numpy as np
from scipy.sparse import csr_array

from gbdt_gpu.tables.cells import Coded, Typed
from gbdt_gpu.tables.duplicates import duplicate_ids, row_hashes
from gbdt_gpu.tables.held import Held
from gbdt_gpu.tables.sources import Matrix, SparseMatrix


def ids(table, y=None):
    return duplicate_ids(row_hashes(table), np.zeros(table.n_rows) if y is None else y).tolist()


def test_equal_rows_share_a_number_however_they_are_held():
    X = np.array([[0, 1], [1, 0], [-0.0, 1], [0, 0], [np.nan, 0], [0, 0], [-np.nan, 0]])
    sparse = csr_array(X + 9 * (X == 0) * (np.arange(7) == 3)[:, None])
    sparse.data[sparse.data == 9] = 0  # stored zeros
    assert ids(Matrix(X)) == ids(SparseMatrix(sparse)) == [0, 1, 0, 2, 3, 2, 3]
    text = Coded(np.array([0, 1, 2, -1, 0]), ["a", "a", None])
    counts = Typed(np.array([2**62, 2**62, 1, 2, 2**62 + 1]), np.array([0, 0, 1, 1, 0], bool))
    assert ids(Held([text, counts], None, 5)) == [0, 0, 1, 1, 2]


def test_many_equal_rows_are_copies_only_if_their_targets_agree():
    table = Matrix(np.arange(400)[:, None] // 20)
    assert ids(table) == (np.arange(400) // 20).tolist()
    assert ids(table, np.arange(400) % 2) == list(range(400))
    assert ids(Matrix(np.arange(400)[:, None] % 2)) == list(range(400))


def test_equal_rows_that_agree_no_more_than_chance_are_not_copies():
    table = Matrix(np.arange(400)[:, None] // 2)
    assert ids(table, np.random.default_rng(0).integers(0, 2, 400)) == list(range(400))


def test_a_fine_target_tells_copies_apart_among_coarse_features():
    pairs = np.arange(400) // 2
    assert ids(Matrix(pairs[:, None] % 3), np.sin(pairs)) == pairs.tolist()
