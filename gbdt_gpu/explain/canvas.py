"""Matplotlib, which is optional, and users' text made safe for it."""

import importlib
from typing import Any

LONGEST_LABEL = 32
BLUE, RED, GREY = "#2b6cb0", "#d1495b", "#9aa0a6"


def matplotlib_module(name: str) -> Any:
    """Import a part of Matplotlib, or name the extra that installs it."""
    try:
        return importlib.import_module(f"matplotlib.{name}")
    except ImportError as error:
        raise ImportError(
            "Plots and reports need Matplotlib, which comes with the extra gbdt-gpu[plot]."
        ) from error


def axes_or_new(ax: Any, width: float = 6.4, height: float = 4.0) -> Any:
    if ax is not None:
        return ax
    return matplotlib_module("pyplot").subplots(figsize=(width, height), layout="constrained")[1]


def literal(text: str, longest: int = LONGEST_LABEL) -> str:
    """Shorten and escape a label, so that it is not read as mathematics and is valid in SVG."""
    text = text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return "".join(c if c.isprintable() else " " for c in text).replace("$", r"\$")
