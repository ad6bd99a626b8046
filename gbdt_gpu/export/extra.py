"""The packages of the `interop` extra."""

import importlib
from typing import Any


def require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"This needs {package}: pip install 'gbdt-gpu[interop]'") from error
