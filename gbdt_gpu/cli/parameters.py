"""The estimators' parameters as options, taken from their signatures and docstrings."""

import ast
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.model.parameters import check_parameters

ESTIMATORS: dict[str, Any] = {
    "regression": GBDTRegressor,
    "classification": GBDTClassifier,
    "ranking": GBDTRanker,
}
_PYTHON_ONLY = ("callbacks", "cv", "warm_start")  # --group and --time stand in for cv
_WORDS = {"none": None, "true": True, "false": False}


def with_estimator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `**parameters` by an option for each estimator parameter."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    helps: dict[str, dict[str, str]] = {}
    for task, estimator in ESTIMATORS.items():
        for name, parameter in inspect.signature(estimator).parameters.items():
            if name not in signature.parameters and name not in _PYTHON_ONLY:
                text = f"{_summary(estimator, name)} [default: {parameter.default}]"
                helps.setdefault(name, {})[task] = text
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, typer.Option(metavar="VALUE", help=_help(texts))],
        )
        for name, texts in helps.items()
    ]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return command


def parsed_options(options: dict[str, str | None]) -> dict[str, Any]:
    """The parameters that the options give as text, checked."""
    given = {name: _parse(text) for name, text in options.items() if text is not None}
    check_parameters(given)
    return given


def make_estimator(task: str, given: dict[str, Any]) -> Any:
    """The task's estimator, with the given parameters."""
    estimator = ESTIMATORS[task]()
    if others := sorted(given.keys() - estimator.get_params().keys()):
        raise ValueError(f"--{others[0].replace('_', '-')} does not apply to {task}. See --task.")
    return estimator.set_params(**given)


def _parse(text: str) -> Any:
    """A Python literal, or else a word."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)


def _summary(estimator: type, name: str) -> str:
    """The first paragraph of a parameter's numpydoc entry."""
    entry = re.search(rf"^{name} *:.*\n((?: +\S.*\n?)+)", inspect.getdoc(estimator) or "", re.M)
    return " ".join(entry[1].replace("`", "").split()) if entry else ""


def _help(texts: dict[str, str]) -> str:
    """One text for an option, from each task's."""
    if len(texts) == len(ESTIMATORS) and len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return " ".join(f"For {task}: {text}" for task, text in texts.items())
