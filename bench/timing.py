"""Timing fits, and printing Markdown tables."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, TypeVar

import joblib

from cases import Case
from gbdt_gpu.model.atomic import write_whole
from peers import PEERS, Library, LightGBM, Product, QuantizedLightGBM, peers_for

Value = TypeVar("Value")
EQUAL_QUALITY = 1.01
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def parser(description: str | None, peers: bool = False) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    made.add_argument("--threads", type=int, default=joblib.cpu_count(), help="default: all cores")
    if peers:
        made.add_argument(
            "--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all installed"
        )
    return made


def timed(work: Callable[..., Value], *arguments: Any, **options: Any) -> tuple[float, Value]:
    start = time.perf_counter()
    value = work(*arguments, **options)
    return time.perf_counter() - start, value


def cpu_timed(work: Callable[..., Value], *arguments: Any, **options: Any) -> tuple[float, Value]:
    """As `timed`, in the CPU time of all threads, which other processes hardly disturb."""
    start = time.process_time()
    value = work(*arguments, **options)
    return time.process_time() - start, value


def least_time(work: Callable[[], object], repeats: int) -> float:
    """Noise only ever adds time."""
    return min(timed(work)[0] for _ in range(repeats))


class Table:
    """Prints each row at once. Columns named in `ratios` end with a geometric mean and range."""

    def __init__(self, title: str, columns: Sequence[str], ratios: Sequence[str] = ()) -> None:
        self._columns = [*columns, *ratios]
        self._ratios: dict[str, list[float]] = {name: [] for name in ratios}
        print(f"\n### {title}\n")
        self._print(self._columns)
        self._print(["---"] * len(self._columns))

    def row(self, *cells: Any) -> None:
        for name, cell in zip(self._columns, cells, strict=False):
            if name in self._ratios and cell is not None:
                self._ratios[name].append(cell)
        self._print(cells)

    def summarise(self) -> None:
        for label, summary in (("Geometric mean", geometric_mean), ("Least", min), ("Most", max)):
            found = [self._ratios.get(name) for name in self._columns[1:]]
            self._print([f"**{label}**", *(summary(each) if each else None for each in found)])

    def _print(self, cells: Sequence[Any]) -> None:
        texts = [_text(cell) for cell in cells] + [""] * (len(self._columns) - len(cells))
        print(f"| {' | '.join(texts)} |", flush=True)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


@dataclass
class Result:
    whole: float
    boosting: float
    loss: float
    notes: tuple[float, ...] = ()


def warm_up(library: type[Library], case: Case) -> None:
    fit(library(case.warm_up()))


def fit(library: Library) -> tuple[float, float, Any]:
    """The seconds of the whole fit and of its boosting, and the model."""
    ingest, data = timed(library.ingest, library.case.train)
    boosting, model = timed(library.boost, data)
    return ingest + boosting, boosting, model


def measure(kind: type[Library], case: Case) -> Result:
    warm_up(kind, case)
    library = kind(case)
    whole, boosting, model = fit(library)
    return Result(whole, boosting, case.test_loss(library.predict(model, case.test.X)))


class Race(Table):
    """A row for each library. The product's comes last, with its ratios.

    A speed-up is against the fastest peer. The loss ratio is against LightGBM on the CPU, or the
    best peer where LightGBM does not run.
    """

    def __init__(self, title: str, labels: Sequence[str], notes: Sequence[str] = ()) -> None:
        columns = [*labels, "Library", "Whole fit, s", "Boosting, s", *notes, "Test loss"]
        super().__init__(title, columns, ["Whole speed-up", "Boosting speed-up", "Loss ratio"])
        self._title = title
        self._cases: list[dict[str, Any]] = []

    def run(
        self,
        labels: Sequence[Any],
        case: Case,
        names: Collection[str],
        measure: Callable[[type[Library], Case], Result] = measure,
    ) -> None:
        def show(name: str, result: Result, *ratios: float) -> None:
            times = result.whole, result.boosting
            self.row(*labels, name, *times, *result.notes, result.loss, *ratios)

        counted: dict[type[Library], Result] = {}
        for peer in peers_for(case, names):
            try:
                result = measure(peer, case)
            except Exception as error:  # a build without CUDA, say, which only trying reveals
                print(f"{peer.name} failed on {labels}: {error}", file=sys.stderr)
                self.row(*labels, f"{peer.name} (failed)")
                continue
            plain = counted.get(LightGBM, result)
            if peer is QuantizedLightGBM and result.loss > EQUAL_QUALITY * plain.loss:
                show(f"{peer.name} (worse loss, so not counted)", result)
            else:
                show(peer.name, result)
                counted[peer] = result

        ours, peers, ratios = measure(Product, case), list(counted.values()), []
        if peers:
            reference = counted.get(LightGBM) or min(peers, key=lambda each: each.loss)
            ratios = [
                min(each.whole for each in peers) / ours.whole,
                min(each.boosting for each in peers) / ours.boosting,
                ours.loss / reference.loss,
            ]
        show(f"**{Product.name}**", ours, *ratios)
        seconds = {kind.name: each.whole for kind, each in {Product: ours, **counted}.items()}
        self._cases.append({"labels": list(labels), "seconds": seconds})

    def save(self, path: Path) -> None:
        """Write the whole fits of the libraries that counted, for `chart.py`."""
        results = {"title": self._title, "cases": self._cases}
        write_whole(path, json.dumps(results, indent=1).encode())
