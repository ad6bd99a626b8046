"""What every kind of derived feature provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived.inputs import Computation, GivenInputs
from gbdt_kernels.rules.derived import TERM

# Reads one of a feature's arrays from a model file, given its name, type and length or None.
ArrayReader = Callable[[str, Any, int | None], np.ndarray]
Stored = tuple[dict[str, Any], dict[str, np.ndarray]]


class Recipe(NamedTuple):
    """How a GPU computes a feature; see `gbdt_kernels.rules.derived`."""

    kind: int
    terms: np.ndarray
    keys: np.ndarray = np.empty(0, np.int64)
    values: np.ndarray = np.empty(0)


def terms_of(columns: Sequence[int], schema: Schema) -> np.ndarray:
    """A TERM for each of these columns."""
    sizes = [len(schema.columns[column].categories) for column in columns]
    terms = np.zeros(len(columns), TERM)
    terms["column"], terms["digits"] = columns, [size and size + 1 for size in sizes]
    return terms


class Derived(ABC):
    """A feature that is computed from some of the user's columns."""

    columns: tuple[int, ...]
    reads_only_codes: ClassVar[bool] = False  # of categories, which a Dataset keeps with its bins

    @classmethod
    @abstractmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        """Prepare to compute [feature, row] for features of one `batch`.

        Each gets the bits that it would get alone.
        """

    @property
    def batch(self) -> Hashable:
        """Features of one kind that agree in this can share their work."""
        return None

    def compute(self, schema: Schema, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The feature of each row, from the floats or codes of each of `columns`."""
        given = GivenInputs(dict(zip(self.columns, inputs, strict=True)), len(inputs[0]))
        return self.together([self], schema)(given)[0]

    def recipe(self, schema: Schema) -> Recipe:
        """Its form for a GPU. A kind that has none `needs_host`."""
        raise TypeError(f"Only the host computes a {type(self).__name__}.")

    @property
    def needs_host(self) -> bool:
        return type(self).recipe is Derived.recipe

    @property
    def shares(self) -> np.ndarray:
        """Each column's share of the feature's importance."""
        return np.full(len(self.columns), 1 / len(self.columns))

    @abstractmethod
    def as_column(self, named: Sequence[Column]) -> Column:
        """The feature as people are shown it, given all the user's columns with their names."""

    @abstractmethod
    def stored(self) -> Stored:
        """Its entry in the model file's header, beside "columns"; and its arrays by name."""

    @classmethod
    @abstractmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        """Undo `stored`. Raise ValueError if the file is damaged."""


class Formula(Derived):
    """A number that no table of categories could hold, so that a model carries it whole.

    To add a kind, subclass this and list it in `KINDS`. Binning, prediction, SHAP, merging, warm
    starts and the model file then take it up.
    """

    kind: ClassVar[str]  # in the model file
    family: ClassVar[str]  # in the parameter `derived_features`

    def __eq__(self, other: object) -> bool:
        if not (type(other) is type(self) and other.columns == self.columns):
            return False
        (entry, arrays), (others, other_arrays) = self.stored(), other.stored()
        return entry == others and all(np.array_equal(arrays[k], other_arrays[k]) for k in arrays)

    def contributions(self, schema: Schema) -> Computation:
        """Prepare to compute how far each column takes each row from a typical one's value.

        The result is [column, row]. Only the ratios within a row matter.
        """
        return lambda inputs: np.repeat(self.shares[:, None], inputs.n_rows, axis=1)

    def needed_categories(self, schema: Schema) -> dict[int, np.ndarray]:
        """By categorical column, a mask of the categories that it tells from an unseen one."""
        return {}

    def recoded(self, digits: Callable[[int], np.ndarray]) -> Self:
        """The same feature under other categories.

        `digits` gives for a column the present digit of each new one; see `category_keys`.
        """
        return self


def checked_shares(shares: np.ndarray) -> np.ndarray:
    """Check the `shares` of a file's feature."""
    expect((shares >= 0).all() and abs(shares.sum() - 1) < 1e-6, "a feature's shares are not valid")
    return shares
