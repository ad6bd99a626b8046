"""Showing how a fit is going: a progress bar, or lines that go through `logging`."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator

from gbdt_gpu.model.result import FitResult, History

LOGGER = logging.getLogger("gbdt_gpu")
QUIET_SECONDS = 1.0

Scores = Callable[[], dict[str, float]]  # the latest, by what to call each; the first matters most


def announce(message: str) -> None:
    """Log a line that the user has asked for, or print it if `logging` would drop it."""
    if LOGGER.isEnabledFor(logging.INFO) and LOGGER.hasHandlers():
        LOGGER.info(message)
    else:
        print(message, flush=True)


def with_progress(
    rounds: range, title: str, verbose: str | int, scores: Scores = dict
) -> Iterable[int]:
    """Show the rounds as `verbose` asks. "auto" shows a bar on a long fit that someone watches."""
    if period := _period(verbose):
        return _with_lines(rounds, title, period, scores)
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if verbose == "auto" else verbose):
        return rounds
    return _with_bar(rounds, title, QUIET_SECONDS if verbose == "auto" else 0, scores)


def latest_scores(history: History, deciding: int | None) -> dict[str, float]:
    """Each set's last values, beginning with those of the deciding set, or else of the last."""
    names = [*history][::-1]
    names.sort(key=lambda name: name != f"validation_{deciding}")
    return {f"{name} {m}": own[-1] for name in names for m, own in history[name].items() if own}


def report_fit(fit: FitResult, device: str, verbose: str | int) -> None:
    """Log how a fit came out."""
    score = "" if fit.best_score is None else f", with a held-out score of {fit.best_score:g}"
    say = announce if _period(verbose) else LOGGER.info
    say(f"Fitted {fit.model.n_rounds:,} rounds on {device}{score}.")


def _period(verbose: str | int) -> int:
    """The rounds between lines, or 0 for none. 1 is True, which asks for the bar."""
    return 0 if isinstance(verbose, str) or verbose < 2 else verbose


def _with_lines(rounds: range, title: str, period: int, scores: Scores) -> Iterator[int]:
    for round_ in rounds:
        yield round_
        if (round_ + 1) % period == 0:
            values = (f"{name}: {value:g}" for name, value in scores().items())
            announce("  ".join([f"{title} [{round_ + 1}]", *values]))


def _with_bar(rounds: range, title: str, delay: float, scores: Scores) -> Iterator[int]:
    from tqdm import tqdm

    with tqdm(desc=title, total=len(rounds), unit="round", delay=delay) as bar:
        for round_ in rounds:
            yield round_
            if first := next(iter(scores().items()), None):
                bar.set_postfix_str(f"{first[0]}={first[1]:.5g}", refresh=False)
            bar.update()
