"""Arrays that live on a GPU, read in place through CuPy."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from gbdt_gpu.tables.cells import Rows, float_type
from gbdt_gpu.tables.encoding import code_type
from gbdt_gpu.tables.schema import Column
from gbdt_gpu.tables.sources import Matrix


class DeviceMatrix(Matrix):
    """A CuPy array or a PyTorch tensor on a GPU. Its blocks stay there."""

    def __init__(self, array: Any, torch: Any = None) -> None:
        try:
            import cupy
        except ImportError as error:
            raise RuntimeError(
                "X is on a GPU, and reading it there needs CuPy. "
                "Install gbdt-gpu[cuda12] or gbdt-gpu[cuda13], or move X to the CPU."
            ) from error
        from gbdt_kernels.cuda.device import Device, selected

        if not isinstance(array, cupy.ndarray):
            with selected(_holder(cupy, array, torch)):  # or CuPy would copy it to the current GPU
                array = cupy.asarray(array)
        super().__init__(array)
        self.device = self.array.device.id
        self._cupy, self._torch, self._device = cupy, torch, Device(self.array.device.id)
        self._lookups: dict[Column, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the table as the host's, since another process may lack the GPU or the room."""
        return Matrix, (self.on_host(slice(None), slice(None)),)

    def stream(self) -> Any:
        """The stream on which the array's own library would now work on it."""
        if self._torch is None:
            return self._cupy.cuda.get_current_stream(self.device)
        handle = self._torch.cuda.current_stream(self.device).cuda_stream
        return self._cupy.cuda.Stream.from_external(
            SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        )

    def on_host(self, rows: Rows, columns: slice) -> np.ndarray:
        with self._device.in_use():  # or the copy would stay in the user's pool
            return self.array[:, columns][rows].get()

    def block(self, rows: Rows, columns: slice) -> Any:
        return self.array[:, columns][rows].astype(float_type(self.array.dtype), copy=False)

    def as_float32(self) -> Any:
        with self._device.in_use():  # which waits for whatever is writing the array
            return super().as_float32()

    def recode(self, rows: Rows, index: int, column: Column) -> Any:
        cupy = self._cupy
        if column not in self._lookups:
            self._lookups[column] = [cupy.asarray(a) for a in _lookup(column, self.array.dtype)]
        keys, codes = self._lookups[column]
        # The host subtracts an origin, and names an unseen category.
        if not keys.shape[0] or column.is_closed:
            return cupy.asarray(super().recode(rows, index, column))
        values = self.array[:, index][rows].astype(keys.dtype)
        found = cupy.searchsorted(keys[:-1], values)
        return cupy.where(keys[found] == values, codes[found], codes.dtype.type("nan"))[:, None]

    def like_input(self, result: Any) -> Any:
        return result if self._torch is None else self._torch.from_dlpack(result)


def _holder(cupy: Any, array: Any, torch: Any) -> int:
    """The GPU that holds another library's array. An empty array has no address."""
    if torch:
        return array.device.index
    address = array.__cuda_array_interface__["data"][0]
    return cupy.cuda.runtime.pointerGetAttributes(address).device if address else 0


def _lookup(column: Column, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The sorted categories that an array of this type can hold, and their codes."""
    numbers = [value for value in column.categories if isinstance(value, int | float)]
    wide: Any = {"f": np.float64, "u": np.uint64}.get(dtype.kind, np.int64)
    if dtype.kind == "f":
        keys = [value for value in numbers if float(value) == value]
    else:
        limits = np.iinfo(wide)
        keys = [v for v in numbers if isinstance(v, int) and limits.min <= v <= limits.max]
    keys.sort()
    return np.array(keys, wide), np.array([column.codes[key] for key in keys], code_type(column))
