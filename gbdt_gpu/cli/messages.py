"""Telling the user things. It imports no numerical library, so that the help stays quick."""

from collections.abc import Sequence
from typing import Any

import typer


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    typer.echo(message, err=True)


def listing(items: Sequence[Any], limit: int = 20) -> str:
    """The first items, for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + more
