"""`gbdt-gpu check` compares every feature with the CPU, and times the libraries."""

import re

import pytest

from gbdt_gpu.cli import checking, main, timing


def check(capsys, *options):
    with pytest.raises(SystemExit) as ended:
        main(["check", "--rows", "300", *options])
    return ended.value.code, capsys.readouterr().out


def test_a_sound_gpu_passes(new_machine, capsys):
    status, report = check(capsys, "--timed-rows", "0")
    assert status == 0, report
    assert "emulated h100, 8,192 MiB, compute capability 9.0, driver for CUDA 13.0" in report
    assert report.count(" same\n") == len(list(checking.trials(300, 0))) > 25


def test_a_fault_is_named_by_its_feature(new_machine, capsys, monkeypatch):
    chosen = [each for each in checking.trials(300, 0) if each[0] in ("apply", "shap_values")]
    monkeypatch.setattr(checking, "trials", lambda *_: [*chosen, ("crash", lambda _: 1 / 0)])
    new_machine.runs = lambda kernel: kernel != "shap.explain"
    status, report = check(capsys, "--timed-rows", "0")
    assert status == 1
    assert re.search(r"apply +same\n +shap_values +DIFFERS.*\n +crash +FAILED with Zero", report)


def test_without_a_gpu_it_gives_the_cause_and_times_the_cpu(new_machine, capsys, monkeypatch):
    new_machine.count = 0
    # Their threads spin, which is very slow beside another test.
    peers = [(*peer[:2], peer[2] | {"n_jobs": 1}, peer[3]) for peer in timing.PEERS]
    monkeypatch.setattr(timing, "PEERS", [*peers, ("json", "Absent", {}, {})])
    status, report = check(capsys, "--timed-rows", "3000")
    assert status == 1
    assert "FAILED: No NVIDIA card" in report
    losses = dict(re.findall(r"(\w+) on cpu .* s, test log loss ([\d.]+)", report))
    for peer in ("xgboost", "lightgbm"):
        assert float(losses[peer]) == pytest.approx(float(losses["gbdt_gpu"]), rel=0.05)
    assert re.search("json on cpu +did not run: .*Absent", report)
