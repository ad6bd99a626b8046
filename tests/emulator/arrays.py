"""The part of CuPy's array interface that the product uses, at least as strict as CuPy."""

import weakref
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from emulator.heap import get_allocator
from emulator.machine import machine

allocations = weakref.WeakValueDictionary()  # address -> the NumPy array that owns it
ordinals = {}  # address -> the GPU that it is on


def _unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value._array
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a host array was used where a device array is needed")
    return value


def _operand(value):
    if isinstance(value, tuple | list):
        raise TypeError("a list was used where a device array is needed")
    return _unwrap(value)


def _flushed(array):
    """CuPy compiles its own kernels with -ftz=true, which makes zeros of float32's subnormals."""
    if array.dtype == np.float32:
        array[abs(array) < np.finfo(np.float32).tiny] *= 0
    return array


def _arrays_in(values):
    for value in values:
        if isinstance(value, tuple | list):
            yield from _arrays_in(value)
        elif isinstance(value, DeviceArray):
            yield value._array


def _launched(name, result, *inputs):
    """Report the kernel that CuPy runs to make `result`, unless that is a view."""
    arrays = list(_arrays_in(inputs))
    if result.size and not any(np.may_share_memory(result._array, each) for each in arrays):
        machine.report("launch", name, result.nbytes + sum(each.nbytes for each in arrays))
    return result


def _report_index(name, part, index):
    """Report the kernel that moves `part` of an array. A mask is first counted for the host."""
    indices = list(_arrays_in([index]))
    machine.report("launch", name, 2 * part.nbytes + sum(each.nbytes for each in indices))
    if any(each.dtype == bool for each in indices):
        machine.report("wait", "for a size")


def _report_copy(direction, host, size):
    while isinstance(host, np.ndarray | memoryview):
        host = host.base if isinstance(host, np.ndarray) else host.obj
    machine.report("copy", direction + ", pinned" * isinstance(host, _Pinned), size)


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    machine.report("allocation", "pinned", size)
    return _Pinned(size)


def on_device(function, copies=0):
    """`copies` of the result are the scratch that CuPy takes while it works."""

    def wrapped(*arguments, **options):
        if options.get("kind", "stable") != "stable" or "casting" in options:
            raise ValueError(f"CuPy does not take {options}")
        options = {name: _unwrap(value) for name, value in options.items()}
        result = DeviceArray(np.asarray(function(*_unwrap(arguments), **options)))
        get_allocator()(copies * result.nbytes)
        if function is np.unique:
            machine.report("wait", "for a size")
        return _launched(function.__name__, result, *arguments)

    return wrapped


class DeviceArray(NDArrayOperatorsMixin):
    __cuda_array_interface__ = property(lambda self: self._array.__array_interface__)

    def __init__(self, array):
        if array.dtype.kind not in "biuf":
            raise TypeError(f"CuPy has no arrays of {array.dtype}")
        self._array, owner = array, array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if allocations.get(owner.ctypes.data) is not owner:
            weakref.finalize(owner, id, get_allocator()(owner.nbytes))  # holds it until then
            ordinals[owner.ctypes.data], allocations[owner.ctypes.data] = machine.start(), owner
        self.device = SimpleNamespace(id=ordinals[owner.ctypes.data])
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        self.ndim, self.size, self.flags = array.ndim, array.size, array.flags
        self.nbytes = array.nbytes
        self.data = SimpleNamespace(ptr=array.ctypes.data)

    def __reduce__(self):
        return asarray, (self.get(),)  # so it comes back on whichever GPU is current

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        with np.errstate(all="ignore"):
            options = {"out": _unwrap(out)} if out else {}
            result = getattr(ufunc, method)(*map(_operand, inputs), **options)
        result = DeviceArray(_flushed(np.asarray(result)))
        size = sum(each.nbytes for each in _arrays_in([result, *inputs]))
        machine.report("launch", ufunc.__name__, size)
        return result

    def __getitem__(self, index):
        part = self._array[_unwrap(index, host_allowed=True)]
        if isinstance(part, np.ndarray) and not np.may_share_memory(part, self._array):
            _report_index("gather", part, index)
        return DeviceArray(np.asarray(part))

    def __setitem__(self, index, value):
        value = _operand(value)
        if isinstance(value, np.ndarray) and value.dtype != self.dtype:
            value = _flushed(value.astype(self.dtype))
        self._array[_unwrap(index, host_allowed=True)] = value
        _report_index("assign", self._array[_unwrap(index, host_allowed=True)], index)

    def astype(self, dtype, order="K", copy=True):
        result = self._array.astype(dtype, order, copy=copy)
        result = DeviceArray(result if result.dtype == self.dtype else _flushed(result))
        return _launched("astype", result, self)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def get(self, out=None):
        get_allocator()(0 if self.flags.c_contiguous else self.nbytes)
        _report_copy("to the host", out, self.nbytes)
        machine.report("wait", "for a copy")
        if out is None:
            return self._array.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._array
        return out

    def set(self, array, stream=None):
        assert isinstance(array, np.ndarray)
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        assert self.flags.c_contiguous
        _report_copy("to the GPU", array, self.nbytes)
        self._array[...] = array

    T = property(on_device(np.transpose))


for name in [
    "all",
    "argmax",
    "clip",
    "copy",
    "cumsum",
    "max",
    "mean",
    "min",
    "reshape",
    "sum",
    "swapaxes",
    "take",
    "view",
]:
    setattr(DeviceArray, name, on_device(getattr(np.ndarray, name)))


def asarray(array, dtype=None):
    if isinstance(array, DeviceArray):
        return array if dtype is None else array.astype(dtype, copy=False)
    if interface := getattr(array, "__cuda_array_interface__", None):
        array = np.asarray(SimpleNamespace(__array_interface__=interface))
        origin, owner = allocation_at(array.ctypes.data)
        if ordinals[origin] == machine.current:  # or else CuPy copies it
            memory, start = owner.ravel("K").view(np.uint8), array.ctypes.data - origin
            view = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
            return asarray(DeviceArray(view), dtype)
    array = np.array(array, dtype)
    _report_copy("to the GPU", array, array.nbytes)
    return DeviceArray(array)


def live_allocations():
    """Copy `allocations` in one step, since other threads may be allocating and freeing."""
    owners = {reference.key: reference() for reference in allocations.valuerefs()}
    return {start: owner for start, owner in owners.items() if owner is not None}


def allocation_at(address):
    """The start of the allocation that holds an address, and the array that owns it."""
    owners = live_allocations().items()
    return next((start, owner) for start, owner in owners if 0 <= address - start < owner.nbytes)


def empty(shape, dtype=float, order="C"):
    array = np.empty(shape, dtype, order)
    array.ravel("K").view(np.uint8)[:] = 0x55
    return DeviceArray(array)


FUNCTIONS = {
    "ndarray": DeviceArray,
    "asarray": asarray,
    "empty": empty,
    "argsort": on_device(np.argsort, copies=3),  # the keys, and a second buffer for each array
    "sort": on_device(np.sort, copies=4),
    "unique": on_device(np.unique, copies=4),
    **{
        name: on_device(getattr(np, name))
        for name in [
            "arange",
            "concatenate",
            "cumsum",
            "maximum",
            "minimum",
            "searchsorted",
            "stack",
            "take",
            "where",
            "zeros",
        ]
    },
}
