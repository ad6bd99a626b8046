"""The measurements of a card run, though in the emulator their figures mean nothing."""

import sys
from pathlib import Path

import pytest


@pytest.fixture
def card(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import card

    return card


def report(card, command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["card.py", *command.split()])
    card.main()
    return capsys.readouterr().out


def test_each_main_kernel_gets_a_rate(gpu, card, monkeypatch, capsys):
    command = f"kernels --rows {gpu.size(90, 100_000)} --columns 2 --repeats 1"
    lines = report(card, command, monkeypatch, capsys).splitlines()[5:]
    figures = {
        name: len(cells) for name, *cells in (line.replace("|", "").split() for line in lines)
    }
    assert figures.pop("histogram.sum_histograms") == 5
    assert list(figures.values()).count(3) == 8


def test_the_crossover_is_the_first_size_that_the_gpu_wins(card, monkeypatch, capsys):
    monkeypatch.setattr(card, "in_new_process", lambda on, rows, _: rows if on == "cpu" else 300)
    command = "crossover --rows 1600 --columns 5 --rounds 10 --threads 2"
    assert "of 10_000." in report(card, command, monkeypatch, capsys)  # at 400 rows


def test_a_fit_is_timed_in_a_new_process(card):
    options = card.argparse.Namespace(columns=2, rounds=1, threads=1)
    assert isinstance(card.in_new_process("cpu", 100, options), float)
