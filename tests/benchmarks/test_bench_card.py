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


@pytest.fixture
def trial(card):
    import card_trial

    return card_trial


def test_a_trial_keeps_each_result_and_outlives_a_failure(trial, monkeypatch, tmp_path):
    commands = {"fails": "echo one; exit 3", "hangs": "sleep 600", "passes": "echo three"}
    steps = [trial.Step(name, 1, command) for name, command in commands.items()]
    monkeypatch.setattr(trial, "steps", lambda _: steps)
    # Only the step that hangs has a limit, so a slow machine changes nothing.
    run, limits = trial.run, {"hangs": 0.01}
    monkeypatch.setattr(trial, "run", lambda step, _, log: run(step, limits.get(step.name), log))
    monkeypatch.setattr(sys, "argv", ["card_trial.py", str(tmp_path)])
    with pytest.raises(SystemExit, match="True"):
        trial.main()
    rows = (tmp_path / "summary.md").read_text().splitlines()[2:]
    outcomes = [row.split(" | ")[1] for row in rows]
    assert outcomes == ["failed with status 3", "ran out of time", "passed"]
    assert (tmp_path / "fails.txt").read_text().endswith("\none\n")


def test_a_trial_runs_a_real_step(trial, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sys, "argv", ["card_trial.py", str(tmp_path), "--steps", "check"])
    with pytest.raises(SystemExit, match="True"):
        trial.main()
    assert (tmp_path / "check.txt").read_text().endswith("cuda:0 did not pass.\n")


def modelled(command, monkeypatch, capsys):
    import gpu_model

    monkeypatch.setattr(sys, "argv", ["gpu_model.py", *command.split()])
    gpu_model.main()
    return [part.splitlines()[1:] for part in capsys.readouterr().out.split("\n\n")]


def test_the_model_gives_each_kernel_its_time(card, machine, monkeypatch, capsys):
    import gpu_profile

    table, _, (_, host) = modelled("900 9 4 --after 1 --trees 1 --host", monkeypatch, capsys)
    times = {name: float(time) for name, _, time, *_ in map(str.split, table)}
    assert times.pop("all") == pytest.approx(sum(times.values()), abs=len(times) / 2)
    assert min(times.values()) > gpu_profile.LAUNCH_MICROSECONDS
    assert host.startswith("Host, measured: ")


def test_the_model_gives_each_scenario_a_line(card, machine, monkeypatch, capsys):
    (lines,) = modelled("900 9 4 --after 1 --scenario upload predict", monkeypatch, capsys)
    assert [line.split()[0] for line in lines] == ["upload", "predict"]
    for line in lines:
        whole, in_kernels, *_, kilobytes, _ = map(float, line.replace(",", "").split()[2:10])
        assert whole > in_kernels > 0
        assert kilobytes > 900 * 9 / 1000


def test_the_model_counts_what_cupy_does_itself(card, machine):
    import cupy

    import gpu_profile

    values, profile = cupy.zeros(250, "f4"), gpu_profile.Profile()
    profile.start(machine)
    float((values[1:].reshape(-1, 3) + 1).sum())
    summary = profile.summary()
    assert [summary[name] for name in ("CuPy's own", "waits", "copies")] == [2, 1, 1]
