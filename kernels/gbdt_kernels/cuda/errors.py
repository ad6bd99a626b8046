"""The errors that tell a GPU's failure from the user's."""


class DeviceError(RuntimeError):
    """A GPU cannot start, compile its kernels or give the CPU's results."""


class NoGpuError(DeviceError):
    """The machine has no GPU, no driver or no CuPy, so nobody expects a GPU to be used."""


class OutOfDeviceMemory(MemoryError):
    """An allocation on a GPU failed."""
