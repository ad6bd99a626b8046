"""A progress bar for long fits."""

import sys
from collections.abc import Iterable

QUIET_SECONDS = 1.0


def with_progress(rounds: range, title: str, verbose: str | int) -> Iterable[int]:
    """Wrap the rounds in a bar. With "auto" it shows only on a long fit that someone watches."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if verbose == "auto" else verbose):
        return rounds
    from tqdm import tqdm

    return tqdm(rounds, title, unit="round", delay=QUIET_SECONDS if verbose == "auto" else 0)
