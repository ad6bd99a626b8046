"""Every example script runs, and so does every Python block and command of the manual."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from gbdt_gpu.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHELL = re.compile(r"^```sh\n(.*?)^```", re.DOTALL | re.MULTILINE)
HEAVY = re.compile(r"^import (mlflow|shap)$", re.MULTILINE)  # which only test-heavy installs
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    # A reader closes each window, and shap would otherwise draw its next plot over the last.
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    yield
    plt.close("all")


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page):
    """The blocks of a page share a namespace, and a failure shows the page's own line."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        for package in HEAVY.findall(block[1]):
            pytest.importorskip(package)
        exec(compile(lines_above + block[1], page, "exec"), namespace)


def test_the_commands_of_the_manual(capsys):
    """On made-up files with the names and columns that the pages use."""
    rng = np.random.default_rng(0)
    X, grades = rng.random((90, 2)), rng.integers(3, size=90)
    houses = pd.DataFrame({"id": range(90), "area": X[:, 0], "price": 5 * X[:, 0] + X[:, 1]})
    for name in "houses", "new", "sold":
        houses.to_csv(f"{name}.csv", index=False)
    for name in "train", "test":
        dump_svmlight_file(X, grades, f"{name}.txt", query_id=np.arange(90) // 9)
    blocks = (block for page in PAGES for block in SHELL.findall(page.read_text("utf-8")))
    lines = [line for block in blocks for line in block.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("gbdt-gpu ")]
    assert commands
    for command in commands:
        with pytest.raises(SystemExit) as stop:
            main(command)
        assert stop.value.code == 0, capsys.readouterr().err
