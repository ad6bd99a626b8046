"""Write parameters.md from the docstrings: python docs/parameters.py"""

import inspect
import re
from pathlib import Path

import gbdt_gpu as g
from gbdt_gpu.estimators.cross_validation import CrossValidation
from gbdt_gpu.estimators.reference import SHARED
from gbdt_gpu.model.atomic import atomic_write

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
<!-- Written by docs/parameters.py from the docstrings. Edit those, and run it again. -->
# Parameters

Every parameter of an estimator is a keyword. [Defaults](defaults.md) explains the tuned values.

## Every tree estimator
"""
SECTIONS = {
    "GBDTRegressor": g.GBDTRegressor,
    "GBDTClassifier": g.GBDTClassifier,
    "GBDTRanker": g.GBDTRanker,
    "GBDTSurvival": g.GBDTSurvival,
    "fit": g.GBDTRegressor.fit,
    "GBDTRanker.fit": g.GBDTRanker.fit,
    "RankNet": g.RankNet,
    "Dataset": g.Dataset,
    "Dataset.from_batches": g.Dataset.from_batches,
    "Dataset.from_parquet": g.Dataset.from_parquet,
    "cross_validate": g.cross_validate,
    "CrossValidation": CrossValidation,
    "Progress": g.Progress,
    "Checkpoint": g.Checkpoint,
}


def table(entries: str) -> str:
    """From numpydoc's entries: a line of "names : type, default=value", and indented text."""
    rows = [["Name", "Type", "Default", "Meaning"], ["---"] * 4]
    for head, text in re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", entries, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        kind, _, default = kind.partition(", default=")
        names = ", ".join(f"`{name}`" for name in names.split(", "))
        rows.append([names, kind, default and f"`{default}`", " ".join(text.split())])
    columns = [column for column in zip(*rows, strict=True) if any(column[2:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def section(title: str, documented: object) -> str:
    text = (inspect.getdoc(documented) or "").removesuffix(SHARED.strip())
    prose, *entries = re.split(r"\n\n(?:Parameters|Attributes)\n-+\n", text)
    paragraphs = [" ".join(paragraph.split()) for paragraph in prose.split("\n\n")]
    return "\n\n".join([f"## `{title}`", *paragraphs, *map(table, entries)])


def page() -> str:
    sections = [section(*each) for each in SECTIONS.items()]
    return f"{HEAD}\n" + "\n\n".join([table(SHARED), *sections]) + "\n"


if __name__ == "__main__":
    with atomic_write(PAGE) as temporary:
        temporary.write_text(page(), "utf-8")
