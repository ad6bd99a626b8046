"""The commands that need no file."""

import platform
import time
from importlib import metadata
from typing import Annotated

import typer

import gbdt_gpu
from gbdt_gpu.cli.options import Device

_PACKAGES = ("numpy", "numba", "scikit-learn", "narwhals", "duckdb")
_GPU_PACKAGES = ("cupy-cuda12x", "cupy-cuda13x", "cupy")


def demo(device: Device = "auto") -> None:
    """Train on scikit-learn's handwritten digits; print the device, time and test score."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from gbdt_gpu.cli.score_line import score_line

    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(f"Data: handwritten digits, {len(y_train):,} training rows of {X.shape[1]} columns")
    start = time.perf_counter()
    model = gbdt_gpu.GBDTClassifier(device=device).fit(X_train, y_train)
    print(f"Device: {model.device_}")
    print(f"Fit time: {time.perf_counter() - start:.2f} s")
    print(f"Test score on {len(y_test)} rows: {score_line(model, X_test, y_test)}")


def info() -> None:
    """Show versions and devices, and why a GPU is not usable."""
    from gbdt_gpu.backends import describe_devices
    from gbdt_kernels.cuda.cubins import TOOLS

    print(f"gbdt-gpu {gbdt_gpu.__version__}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in dict.fromkeys(_PACKAGES + _GPU_PACKAGES + TOOLS):
        if found := next(iter(metadata.distributions(name=package)), None):
            print(f"{package} {found.version}")
    print("Devices:", *describe_devices(), sep="\n  ")


def warmup(
    device: Annotated[
        str, typer.Option(help="cpu, or cuda or cuda:1 and so on for that GPU's kernels as well.")
    ] = "cpu",
) -> None:
    """Compile every kernel into the disk cache, so that no later fit or prediction waits."""
    start = time.perf_counter()
    gbdt_gpu.warmup(device)
    print(f"Ready in {time.perf_counter() - start:.1f} s.")
