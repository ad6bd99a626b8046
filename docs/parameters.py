"""Write parameters.md and api.md from the docstrings: python docs/parameters.py"""

import inspect
import re
from pathlib import Path

import gbdt_gpu as g
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.cross_validation import CrossValidation
from gbdt_gpu.estimators.reference import SHARED
from gbdt_gpu.model.atomic import write_whole
from gbdt_gpu.runtime import predictor

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/parameters.py from the docstrings. Edit those, and run it again. -->"
API_HEAD = """\
# Methods and functions

[Parameters](parameters.md) has the arguments of the constructors and of `fit`. Below, `X` is a
[table](tables.md), `offset` is [added to the scores](training.md#weights-and-offsets), and
`n_rounds` uses only the model's first rounds.
"""
HEAD = """\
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


def members(owner: type, base: type = object) -> dict[str, object]:
    """The public methods and properties that this package gives a class, beyond those of `base`."""
    ours = [kind for kind in owner.__mro__ if kind.__module__.startswith("gbdt_gpu")]
    return {
        name: member
        for kind in reversed(ours)
        if not issubclass(base, kind)
        for name, member in vars(kind).items()
        if (inspect.isfunction(member) or isinstance(member, property))
        and not name.startswith(("_", "set_"))
    }


def call(name: str, member: object) -> str:
    """How to use a function or a property, without the annotations."""
    if not callable(member):
        return name
    given = inspect.signature(member).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def listing(title: str, named: dict[str, object]) -> str:
    """A table of each one's docstring, up to any list of parameters."""
    rows = [f"## {title}", "", "| Name | What it does |", "|---|---|"]
    for name, member in sorted(named.items()):
        text = re.split(r"\n\n\w+\n-+\n", inspect.getdoc(member) or "")[0]
        if name != "fit":
            rows.append(f"| `{call(name, member)}` | {' '.join(text.split())} |")
    return "\n".join(rows)


def pages() -> dict[str, str]:
    """The text of each page, by the name of its file."""
    sections = [section(*each) for each in SECTIONS.items()]
    estimators = g.GBDTRegressor, g.GBDTClassifier, g.GBDTRanker, g.GBDTSurvival, g.RankNet
    functions = "load", "import_model", "from_lightgbm_params", "warmup"
    metrics = "ndcg", "mean_average_precision", "mean_reciprocal_rank", "pairwise_accuracy"
    listings = {
        "Every tree estimator": members(BaseGBDT),
        **{f"`{kind.__name__}`": members(kind, BaseGBDT) for kind in estimators},
        "`Dataset`": members(g.Dataset),
        "Functions": {name: getattr(g, name) for name in functions},
        "`ranking_metrics`": {name: getattr(g.ranking_metrics, name) for name in metrics},
        "`runtime`": {"load": predictor.load}
        | members(predictor.Classifier)
        | members(predictor.SurvivalPredictor),
    }
    parts = {
        "parameters.md": [HEAD.strip(), table(SHARED), *sections],
        "api.md": [API_HEAD.strip(), *(listing(*each) for each in listings.items())],
    }
    return {name: f"{NOTICE}\n" + "\n\n".join(own) + "\n" for name, own in parts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        write_whole(DOCS / name, text.encode())
