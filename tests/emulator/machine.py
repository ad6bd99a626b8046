"""The emulated machine: its GPUs' limits, which of them have started, and which one is current."""

import threading

CARDS = {  # compute capability, multiprocessors, and KiB of shared memory for a block
    "h100": (90, 132, 227),
    "turing": (75, 40, 64),  # a T4
    "ada": (89, 58, 99),  # an L4
    "blackwell": (120, 84, 99),  # an RTX 5080
}


class CudaError(RuntimeError):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


class Machine:
    """Tests may change any attribute. `reset` puts them back."""

    def reset(self, card):
        self.card, self.count, (self.capability, processors, shared) = card, 1, CARDS[card]
        self.facts = {  # as CuPy names a device's attributes
            "MultiProcessorCount": processors, "MaxSharedMemoryPerBlockOptin": shared << 10,
            "ClockRate": 1, "MemoryClockRate": 1, "GlobalMemoryBusWidth": 8,
        }  # fmt: skip
        self.driver_version = 13000
        self.started = set()
        self.refusals = {}  # ordinal -> the error that starting it raises
        self.runs = lambda kernel: True  # by name; a test of memory alone may skip the slow ones
        self.finds_races = True
        self.observer = None  # is given each Kernel that runs, and its counters
        self.listener = lambda kind, name, size: None  # is given each other call; see `report`
        self._thread = threading.local()

    @property
    def current(self):
        return getattr(self._thread, "ordinal", 0)

    def report(self, kind, name, size=0):
        """Tell of a "launch" by CuPy itself, a "copy", a "wait", an "allocation" or a "graph".

        `size` is the bytes that it reads and writes, moves or takes.
        """
        self.listener(kind, name, size)

    def count_gpus(self):
        if self.driver_version < 13000:
            raise CudaError(35, "cudaErrorInsufficientDriver")
        if not self.count:
            raise CudaError(100, "cudaErrorNoDevice")
        return self.count

    def has_context(self):
        return hasattr(self._thread, "ordinal")

    def start(self, ordinal=None):
        """Make a GPU current. As in CUDA, this or any other use gives it a context."""
        ordinal = self.current if ordinal is None else ordinal
        if ordinal in self.refusals:
            raise self.refusals[ordinal]
        self.started.add(ordinal)
        self._thread.ordinal = ordinal
        return ordinal


machine = Machine()
machine.reset("h100")
