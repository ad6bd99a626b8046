"""Draw the manual's pictures from its own examples: python docs/pictures.py

An image that follows a Python block at once, and lies in pictures/, is the figure that it leaves.
"""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"^```python\n((?s:.*?))^```\n(?:\n!\[.*\]\((pictures/.*)\))?", re.MULTILINE)


def draw(page: Path) -> None:
    namespace = {"__name__": "__main__"}
    for code, picture in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, page, "exec"), namespace)
        if picture:
            plt.savefig(DOCS / picture, dpi=100, bbox_inches="tight")
        plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in sorted(DOCS.glob("*.md")):
            if "](pictures/" in page.read_text("utf-8"):
                draw(page)
