"""The commands, and how they fail. Only the command that is run is imported."""

import gc
import importlib
import signal
import sys
import warnings
from collections.abc import Sequence

import typer

from gbdt_gpu.cli.messages import say
from gbdt_gpu.model.atomic import STOP_SIGNALS

# Each command's module, and its line in the list of commands.
COMMANDS = {
    "demo": ("about", "Train on handwritten digits, and print the time and score."),
    "train": ("training", "Train a model on a file, and save it."),
    "predict": ("predicting", "Write a prediction for each row of a file."),
    "evaluate": ("scoring", "Score a model on a file that has the true values."),
    "report": ("scoring", "Write one web page of metrics and charts."),
    "info": ("about", "Show versions and devices, and why a GPU is not usable."),
    "check": ("checking", "Check a GPU against the CPU, time it, and print a report."),
    "warmup": ("about", "Compile every kernel now, so that no later run waits."),
}


def _app(chosen: Sequence[str]) -> typer.Typer:
    """The whole program, in which each command but those `chosen` is only a line of help."""
    app = typer.Typer(
        help="Train gradient-boosted trees on CSV, TSV and Parquet files, on a GPU or a CPU.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, (module, summary) in COMMANDS.items():
        command = lambda: None  # noqa: E731
        if name in chosen:
            command = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        app.command(name, short_help=summary)(command)
    return app


def _exit_on_signals() -> None:
    """Make SIGTERM and SIGHUP unwind the command as Ctrl-C does, so that it removes its files."""

    def stop(number: int, frame: object) -> None:
        for each in STOP_SIGNALS:  # a second one must not cut the removal short
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for each in STOP_SIGNALS:
        if signal.getsignal(each) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(each, stop)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure is one message and a non-zero status."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        app = _app([word for word in words if word in COMMANDS][:1])
        if arguments is None:  # the process is ours
            gc.freeze()  # it need not search its modules for garbage
            _exit_on_signals()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            app(arguments, prog_name="gbdt-gpu")
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            say(f"Error: {error.strerror}: {error.filename}")
        else:
            say(f"Error: {str(error) or type(error).__name__}")
        sys.exit(1)
