"""Compiling in other processes.

Numba compiles one function at a time in a process, so only processes can work side by side. They
also keep the compiler apart from the libraries that the user's process has loaded, such as the
older linker that PyTorch brings.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import traceback
from typing import Any

from gbdt_kernels.cuda.errors import DeviceError
from gbdt_kernels.cuda.signatures import Build, Cubin

IDLE_SECONDS = 10  # starting takes a second, so a worker waits this long for the next kernel
_idle: dict[Any, threading.Timer] = {}
_lock = threading.Lock()


def _take_worker() -> Any:
    with _lock:
        while _idle:
            worker, timer = _idle.popitem()
            timer.cancel()
            if worker.poll() is None:
                return worker
            worker.communicate()  # which closes its pipes
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,  # Ctrl-C is for the user's process, whose end closes the pipe
    )


def _rest(worker: Any) -> None:
    def dismiss() -> None:
        with _lock:
            waiting = _idle.pop(worker, None)
        if waiting:
            worker.communicate()

    with _lock:
        timer = _idle[worker] = threading.Timer(IDLE_SECONDS, dismiss)
        timer.daemon = True
        timer.start()


def compile_elsewhere(build: Build, output: str) -> Cubin:
    """Run `compiler.compile_kernel` in a worker. Each calling thread gets a worker of its own."""
    worker = _take_worker()
    try:
        pickle.dump((build, output), worker.stdin)
        worker.stdin.flush()
        answer = pickle.load(worker.stdout)
    except BaseException as error:
        worker.kill()
        worker.communicate()
        if not isinstance(error, EOFError | OSError):
            raise
        answer = f"The compiler's process ended with status {worker.returncode}."
    else:
        _rest(worker)
    if isinstance(answer, str):
        raise DeviceError(f"The kernel {build.kernel} did not compile. {answer}")
    return answer


def _answer(build: Build, output: str) -> Cubin | str:
    try:
        from gbdt_kernels.cuda.compiler import compile_kernel

        return compile_kernel(build, output)
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()


def _serve() -> None:
    """Answer requests until the pipe closes."""
    gc.set_threshold(200_000)  # collecting as usual takes a fifth of the time
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what a library prints must not get among the answers
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
    os._exit(0)  # tearing Numba down would take longer than a small kernel does


if __name__ == "__main__":
    _serve()
