"""The parameter reference is complete, true and current."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

from gbdt_gpu import (
    Checkpoint,
    Dataset,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    GBDTSurvival,
    RankNet,
)

DOCS = Path(__file__).parents[2] / "docs"


def test_the_pages_are_current():
    pages = runpy.run_path(str(DOCS / "parameters.py"))["pages"]()
    for name, written in pages.items():
        assert (DOCS / name).read_text("utf-8") == written, "run python docs/parameters.py"
    assert "` |  |" not in pages["api.md"], "a public name has no docstring"


@pytest.mark.parametrize(
    "documented",
    [GBDTRegressor, GBDTClassifier, GBDTRanker, GBDTSurvival, RankNet, Dataset, Checkpoint],
)
def test_every_parameter_is_documented_with_its_default(documented):
    parameters = inspect.signature(documented).parameters
    listed = set()
    for head in re.findall(r"^\w.*", inspect.getdoc(documented).split("---\n")[1], re.MULTILINE):
        names = head.partition(" : ")[0].split(", ")
        listed.update(names)
        if default := head.partition(", default=")[2]:
            assert default == repr(parameters[names[0]].default).replace("'", '"'), head
    assert listed == set(parameters)
