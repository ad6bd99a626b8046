"""Checking what comes with the rows: targets, weights and offsets."""

import math
import sys
from typing import Any

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.groups import renumbered

MAX_POSITION = 10_000


class InvalidRow(ValueError):
    """A label is not allowed in one row."""

    def __init__(self, message: str, row: int | None = None) -> None:
        """The first "{row}" in `message` stands for the row."""
        super().__init__(message.replace("{row}", "a row" if row is None else f"row {row}", 1))
        self._message = message

    def unnumbered(self) -> "InvalidRow":
        """The same error from a worker, whose rows are not numbered as the user's are."""
        return InvalidRow(self._message)


def to_host(values: Any) -> np.ndarray:
    """A NumPy array from a list, a series, a frame, or an array on any device."""
    if hasattr(values, "detach"):  # PyTorch
        tensor = values.detach().cpu()
        # NumPy lacks this type.
        return (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy()
    if hasattr(values, "__cuda_array_interface__"):
        import cupy

        # `asarray` would first copy one of CuPy's own to the current card.
        return (values if isinstance(values, cupy.ndarray) else cupy.asarray(values)).get()
    if np.ma.is_masked(values):
        return values.astype(object).filled(np.nan)
    return np.asarray(values)


def name_of(values: Any) -> str | None:
    """The name of a series."""
    name = getattr(values, "name", None)
    return name if isinstance(name, str) else None


def per_row(values: Any, name: str, n_rows: int) -> np.ndarray:
    """An array with one entry or one row of entries for each row of X."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} must be dense, not a sparse matrix.")
    array = to_host(values)
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {n_rows} rows, and {name} "
            f"has shape {array.shape}."
        )
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    return array


def one_per_row(values: Any, name: str, n_rows: int) -> np.ndarray:
    """A flat array with one entry for each row of X."""
    array = per_row(values, name, n_rows)
    if array.size != n_rows:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}.")
    return array.reshape(-1)


def joined(name: str, parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate one label's arrays from the batches or partitions of a table."""
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"A row of {name} has different shapes in different batches: {shapes}.")
    kinds = {part.dtype.kind for part in parts}
    alike = len(kinds) == 1 or kinds <= set("biuf")  # or NumPy would turn numbers into text
    return np.concatenate(parts, dtype=None if alike else object)


def finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Convert to float64, and refuse anything that is not a finite number."""
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}. Convert it to a unit.")
    try:
        floats = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, with none missing: {error}.") from error
    require(np.isfinite(floats), floats, name, "finite, not NaN or infinity")
    return floats


def require(valid: np.ndarray, values: np.ndarray, name: str, allowed: str) -> None:
    """Raise an error that names the first value that is not `valid`, if there is one."""
    if not valid.all():
        first = tuple(np.argwhere(~valid)[0])
        raise InvalidRow(f"{name} must be {allowed}, but {{row}} has {values[first]}.", first[0])


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Check `sample_weight`, and give it as float64 by row."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = finite_floats(one_per_row(sample_weight, "sample_weight", n_rows), "sample_weight")
    require(weights >= 0, weights, "sample_weight", "zero or more, not negative")
    return weights


def check_offset(offset: Any, n_rows: int) -> np.ndarray | None:
    """Check an offset, and give it as float64 [row, output]. One number serves every row."""
    if offset is None:
        return None
    if np.isscalar(offset):
        offset = np.full(n_rows, offset)
    floats = finite_floats(per_row(offset, "offset", n_rows), "offset")
    return floats if floats.ndim == 2 else floats[:, None]


def weighted_rows(
    weights: np.ndarray | None, communicator: Communicator = ALONE
) -> np.ndarray | None:
    """The rows that count, or None if they all do."""
    if weights is None or not communicator.any(weights == 0):
        return None
    if not communicator.any(weights):
        raise ValueError("Every sample weight is zero; at least one must be non-zero.")
    return np.flatnonzero(weights)


def check_present(y: np.ndarray, name: str = "y") -> None:
    """Refuse labels of any type that are missing or infinite."""
    if y.dtype.kind == "f":
        require(np.isfinite(y), y, name, "a value, not NaN or infinity")
    elif y.dtype.kind in "mM":
        require(~np.isnat(y), y, name, "a value, not missing")
    elif y.dtype == object and any(map(_is_missing, set(y.flat))):
        require(~np.vectorize(_is_missing)(y), y, name, "a value, not missing, NaN or infinity")


def _is_missing(label: Any) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    same = label == label
    return label is None or not (same is True or same is np.True_) or label in (math.inf, -math.inf)


def check_ids(ids: Any, name: str, n_rows: int) -> np.ndarray:
    """Check ids of any type, and number them as `renumbered` does."""
    ids = one_per_row(ids, name, n_rows)
    check_present(ids, name)
    return renumbered(ids)


def check_positions(position: Any, n_rows: int) -> np.ndarray:
    """Check where each row was shown, and give it as int32."""
    positions = finite_floats(one_per_row(position, "position", n_rows), "position")
    valid = (positions >= 0) & (positions <= MAX_POSITION) & (positions % 1 == 0)
    require(valid, positions, "position", f"an integer from 0 to {MAX_POSITION:,}")
    return positions.astype(np.int32)
