"""The commands, and how they fail."""

import gc
import sys
import warnings
from collections.abc import Sequence

import typer

from gbdt_gpu.cli.about import demo, info
from gbdt_gpu.cli.options import say
from gbdt_gpu.cli.predicting import predict
from gbdt_gpu.cli.scoring import evaluate, report
from gbdt_gpu.cli.training import train

app = typer.Typer(
    help="Train gradient-boosted trees on CSV, TSV and Parquet files, on a GPU or a CPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, train, predict, evaluate, report, info):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure is one message and a non-zero status."""
    if arguments is None:  # the process is ours, and need not search its modules for garbage
        gc.freeze()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            app(arguments, prog_name="gbdt-gpu")
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            say(f"Error: {error.strerror}: {error.filename}")
        else:
            say(f"Error: {str(error) or type(error).__name__}")
        sys.exit(1)
