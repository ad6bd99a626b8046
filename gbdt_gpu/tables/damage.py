"""Checking what a model's file says, whether the file is ours or another library's."""

from typing import Any

import numpy as np

# What reading a damaged file's content may raise, beside the errors of its container.
MISREADINGS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def expect(condition: Any, fault: str) -> None:
    """Raise a ValueError that says `fault`, unless all of `condition` holds."""
    if not np.all(condition):
        raise ValueError(fault)
