"""One tree as a picture. It grows to the right, so that each leaf has a line to itself."""

from typing import Any

from gbdt_gpu.explain.canvas import BLUE, GREY, axes_or_new, literal
from gbdt_gpu.explain.trees import Node, number_in_words
from gbdt_gpu.tables import Column

LISTED_CATEGORIES = 4  # two to a line
LISTED_VALUES = 4  # of a vector leaf, also two to a line
INCHES_PER_LEVEL, INCHES_PER_LEAF = 2.5, 0.7


def draw_tree(ax: Any, nodes: list[Node], features: list[Column], max_depth: int | None) -> Any:
    """Draw a tree's nodes down to `max_depth`, and return the axes."""
    shown = [node for node in nodes if max_depth is None or node.depth <= max_depth]
    splits = {node.node: node for node in shown if node.leaf is None and node.depth != max_depth}
    heights = _heights(splits)
    levels, lines = max(node.depth for node in shown) + 1, len(splits) + 1
    ax = axes_or_new(ax, INCHES_PER_LEVEL * levels, INCHES_PER_LEAF * (lines + 1))
    columns = {column.name: column for column in features}
    for node in shown:
        place = node.depth, heights[node.node]
        if node.value is not None:
            text, colour = _leaf_text(node.value), "#eef6ee"
        elif node.node in splits:
            text, colour = _question(node, columns[node.column]), "#e8f0fa"
        else:
            text, colour = "more splits", "white"
        cover = f"{node.rows:,} rows" if nodes[0].rows else f"hessian {node.hessian:.4g}"
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": GREY}
        ax.text(*place, f"{text}\n{cover}", ha="center", va="center", fontsize=8, bbox=box)
        if node.parent is not None:
            parent = nodes[node.parent]
            side, answer = ("left", "yes") if parent.left == node.node else ("right", "no")
            answer += ", missing" if parent.missing == side else ""
            corner = parent.depth, place[1]
            ax.plot(
                *zip((parent.depth, heights[parent.node]), corner, place, strict=True),
                color=GREY,
                linewidth=1,
            )
            ax.annotate(
                answer, (parent.depth + 0.03, place[1]), fontsize=7, color=BLUE, va="bottom"
            )
    ax.set(xlim=(-0.5, levels - 0.5), ylim=(lines - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _heights(splits: dict[int, Any]) -> dict[int, float]:
    """Give each leaf a line, in order, and put each split midway between its children."""
    heights: dict[int, float] = {}
    waiting = [0]
    while waiting:
        at = waiting.pop()
        if at in splits:
            waiting += splits[at].right, splits[at].left
        else:
            heights[at] = len(heights)
    for at, split in reversed(splits.items()):
        heights[at] = (heights[split.left] + heights[split.right]) / 2
    return heights


def _leaf_text(value: float | list[float]) -> str:
    """Write a leaf's value, or the largest of a vector leaf's, each after its output's number."""
    if not isinstance(value, list):
        return f"{value:+.4g}"
    largest = sorted(enumerate(value), key=lambda pair: -abs(pair[1]))
    return _in_pairs([f"[{output}] {own:+.3g}" for output, own in largest], LISTED_VALUES)


def _in_pairs(items: list[str], most: int) -> str:
    """List items two to a line. If there are too many, the last place counts the rest."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return ",\n".join(", ".join(items[at : at + 2]) for at in range(0, len(items), 2))


def _question(node: Node, column: Column) -> str:
    """Write a split as the condition under which a row goes left."""
    name = literal(str(node.column))
    if node.threshold is not None:
        return f"{name} ≤ {number_in_words(node.threshold, column)}"
    assert node.categories is not None
    lines = _in_pairs([literal(category, 18) for category in node.categories], LISTED_CATEGORIES)
    return f"{name} in\n{{{lines}}}"
