"""One page about a model and a labelled table. It has no script, and fetches nothing."""

import base64
import html
import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gbdt_gpu.explain import plots
from gbdt_gpu.explain.canvas import matplotlib_module
from gbdt_gpu.explain.outcomes import GROUPS, Outcomes, outcomes_of, output_names
from gbdt_gpu.explain.sample import Sample, largest
from gbdt_gpu.explain.settings import settings_of
from gbdt_gpu.explain.trees import column_names
from gbdt_gpu.model.atomic import write_whole
from gbdt_gpu.model.result import FitResult

RANKED_COLUMNS, DEPENDENT_COLUMNS = 12, 6
LARGE, SMALL = (5.4, 3.6), (3.6, 2.8)  # inches
LOOK = {
    "svg.fonttype": "none",  # the browser sets the text, so any script has its letters
    "svg.hashsalt": "gbdt_gpu",  # in place of random ids
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
BY_PREDICTION = f"The rows in up to {GROUPS} groups of equal weight, by rising prediction."
# Each chart's title, its note, and the function that draws it. These are by the kind of outcomes.
FIRST_CHARTS = {
    "classes": ("Calibration", BY_PREDICTION, plots.actual_against_expected),
    "amounts": ("Actual against expected", BY_PREDICTION, plots.actual_against_expected),
    "ranks": ("Relevance by score", BY_PREDICTION, plots.actual_against_expected),
    "rates": (
        "Actual against expected rate",
        f"The rows in up to {GROUPS} groups of equal exposure, by their prediction with no offset.",
        plots.actual_against_expected,
    ),
    "times": (
        "Survival by risk",
        "Kaplan-Meier's curve for each quarter of the rows, and dashed, the model's.",
        plots.survival,
    ),
}
CLASS_CHARTS = (
    ("ROC curve", "The trade between hits and false alarms, over all thresholds.", plots.roc),
    ("Precision and recall", "A dashed line is what guessing would give.", plots.precision_recall),
    ("Lift", "How many times as common a class is among the top rows as among all.", plots.lift),
)
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.4 system-ui, sans-serif; color: #202124; background: white;
  max-width: 1100px; margin: 0 auto; padding: 8px 24px; overflow-wrap: anywhere }}
h1 {{ font-size: 24px; margin-bottom: 4px }}
h2 {{ font-size: 17px; margin: 16px 0 2px }}
p, dt {{ color: #5f6368; font-size: 13px; margin: 0 0 6px }}
dl {{ display: flex; flex-wrap: wrap; gap: 10px }}
dl div {{ background: #f1f4f9; border-radius: 6px; padding: 8px 16px }}
dd {{ font-size: 22px; margin: 0 }}
main, .small {{ display: grid; gap: 0 24px }}
main {{ grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)) }}
.small {{ grid-template-columns: repeat(auto-fill, minmax(min(280px, 100%), 1fr)) }}
img {{ width: 100% }}
th, td {{ font-size: 13px; text-align: left; vertical-align: top; padding: 2px 16px 2px 0 }}
th {{ white-space: nowrap }}
</style></head><body>
<h1>{title}</h1><p>{facts}</p>
<dl>{metrics}</dl>
<table>{settings}</table>
<main>{sections}</main>
<h2>Dependence</h2>
<p>What each of the strongest columns adds to a row's raw score, against its value.</p>
<div class="small">{dependence}</div>
</body></html>
"""


@dataclass(frozen=True)
class Report:
    """An HTML page about a model, which a notebook shows inline. `metrics` has its figures."""

    metrics: dict[str, float]
    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to an HTML file, whole or not at all."""
        write_whole(path, self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        """Wrap the page in a frame, so that its styles and the notebook's stay apart."""
        return (
            f'<iframe title="Model report" sandbox srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 900px; border: 0"></iframe>'
        )


def make_report(
    estimator: Any, fit: FitResult, X: Any, y: Any, sample_weight: Any, offset: Any, qid: Any
) -> Report:
    """Score the rows, draw the charts, and fill in the page."""
    style = matplotlib_module("style")
    outcomes = outcomes_of(estimator, fit, X, y, sample_weight, offset, qid)
    sample, model = Sample(fit.model, X, estimator.n_jobs, outcomes.nonzero_weight_rows), fit.model
    target = f" of {estimator.target_name_}" if estimator.target_name_ else ""
    weighted = "" if sample_weight is None else ", by weight"
    facts = (
        f"{len(model.forest.outputs):,} trees on {len(sample.columns):,} columns. "
        f"Scored on {len(outcomes.weights):,} rows{weighted}."
    )
    if len(sample.shap) < len(outcomes.weights):
        facts += f" The SHAP charts show {len(sample.shap):,} of them."
    with style.context(["default", LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        page = PAGE.format(
            title=html.escape(f"{type(estimator).__name__}{target}"),
            facts=facts,
            metrics="".join(
                f"<div><dt>{html.escape(name)}</dt><dd>{_figure(value)}</dd></div>"
                for name, value in outcomes.metrics.items()
            ),
            settings="".join(
                f"<tr><th>{name}</th><td>{html.escape(words)}</td></tr>"
                for name, words in settings_of(estimator, fit).items()
            ),
            sections="\n".join(_sections(estimator, fit, outcomes, sample)),
            dependence="\n".join(_dependence(sample, output_names(estimator, fit))),
        )
    return Report(outcomes.metrics, page)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def _sections(estimator: Any, fit: FitResult, outcomes: Outcomes, sample: Sample) -> Iterator[str]:
    """Yield the HTML of the large charts."""
    yield _section(*FIRST_CHARTS[outcomes.kind], outcomes)
    if plots.separable_series(outcomes):
        yield from (_section(*chart, outcomes) for chart in CLASS_CHARTS)
    curves, chosen = fit.learning_curves
    if metrics := plots.metrics_in(curves):
        yield _section(
            "Learning curve", "The validation score after each round of the fit.",
            plots.learning_curve, curves, metrics[0], chosen,
        )  # fmt: skip
    names = column_names(fit.model.schema)
    yield _section(
        "Importance", "How far each column's splits lowered the training loss.",
        plots.importance, names, estimator.feature_importances_, "share of gain", RANKED_COLUMNS,
    )  # fmt: skip
    if fit.model.n_outputs == 1:
        yield _section(
            "SHAP summary", "What each column adds to the raw score, with a dot for each row.",
            plots.shap_summary, sample, 0, RANKED_COLUMNS,
        )  # fmt: skip
    else:
        yield _section(
            "SHAP summary", "How far each column moves a raw score, over all rows and outputs.",
            plots.importance, names, sample.effects.mean(axis=1), "mean |SHAP|", RANKED_COLUMNS,
        )  # fmt: skip


def _dependence(sample: Sample, outputs: list[str]) -> Iterator[str]:
    """Yield a small chart for each strong column, on the output that it moves most."""
    effects = sample.effects
    for column in largest(effects.sum(axis=1), DEPENDENT_COLUMNS):
        output = int(effects[column].argmax())
        label = "SHAP value" if len(outputs) == 1 else f"SHAP, {outputs[output]}"
        title = f"Dependence on {sample.columns[column].name}"
        yield _picture(title, SMALL, plots.dependence, sample, column, output, label)


def _section(title: str, note: str, draw: Callable[..., None], *arguments: Any) -> str:
    picture = _picture(title, LARGE, draw, *arguments)
    return f"<section><h2>{title}</h2><p>{note}</p>{picture}</section>"


def _picture(
    title: str, size: tuple[float, float], draw: Callable[..., None], *arguments: Any
) -> str:
    """Draw a chart, and return it as an `img` element that holds its own SVG."""
    figure, svg = matplotlib_module("figure").Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots(), *arguments)
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(title)}" src="data:image/svg+xml;base64,{data}">'
