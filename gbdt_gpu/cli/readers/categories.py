"""Read a column of text as categories."""

import warnings
from collections.abc import Collection
from typing import Any

from gbdt_gpu.cli.readers.conventions import MISSING, Conventions
from gbdt_gpu.cli.readers.sheet import tidy
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.values import plain_text


def categories(name: str, saved: Coded, rules: Conventions, known: Collection[Any]) -> Coded:
    """Tidy the cells, and make those that mean no value null. `known` ones stay as they are."""
    texts = [str(x) if x in known else tidy(str(x or "")) for x in saved.levels]
    markers = rules.markers
    if not known and not rules.missing:
        # A column has one way to say "missing", so beside empty cells NA is a region.
        lowered = {text.lower() for text in texts}
        markers = set([each for each in MISSING if each in lowered][:1])
    new = {text for text in texts if text not in known and text.lower() not in markers}
    spelled = _respelled(name, sorted(new), known) if new else {}
    return Coded(saved.codes, [x if x in known else spelled.get(x) for x in texts])


def _respelled(name: str, texts: list[str], known: Collection[Any]) -> dict[str, str]:
    """Give each new text the spelling of its twin that the model knows, if there is one.

    Twins within a file become one only if they differ in their spaces. Others stay apart, with a
    warning, since "US" and "us" may really differ.
    """
    words = [text for text in known if isinstance(text, str)]
    twins = {plain_text(text): text for text in words}
    if len(twins) == len(words) > 0:
        return {text: twins.get(plain_text(text), text) for text in texts}
    spelled = dict(zip(texts, texts, strict=True))
    spelled = {text: spelled.get(" ".join(text.split()), text) for text in texts}
    for text in spelled.values():
        if (twin := twins.setdefault(plain_text(text), text)) != text:
            message = f"Column {name!r} keeps {text!r} and {twin!r} apart, as different values."
            warnings.warn(f"{message} If they are one, spell them alike.", stacklevel=1)
            break
    return spelled
