"""Draws docs/performance.svg from the first table of docs/performance.md: python3 benches/chart.py"""

import html
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# Captures the workload in a row's first column, and the ratio in its fourth.
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| [^|]+ \| ([\d.]+)× \|", re.MULTILINE)
LEFT = 400
WIDTH = 380
TOP = 50
ROW_HEIGHT = 26
BAR_COLOUR = "#3b7dd8"


def draw(rows: list[tuple[str, str]]) -> str:
    """Each row is a workload and its ratio. The ratio is text, so that its label has the same digits as the table."""
    scale = WIDTH / max(float(ratio) for _, ratio in rows)
    width = LEFT + WIDTH + 70
    height = TOP + ROW_HEIGHT * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="12" y="26" font-size="15">Items per second on one core: mayhold as a multiple of RedisBloom</text>',
    ]
    for index, (name, ratio) in enumerate(rows):
        y = TOP + index * ROW_HEIGHT
        length = float(ratio) * scale
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{html.escape(name.replace("`", ""))}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="18" fill="{BAR_COLOUR}"/>',
            f'<text x="{LEFT + length + 8:.0f}" y="{y + 13}">{ratio}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    paragraphs = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n\n")
    first_table = next(paragraph for paragraph in paragraphs if paragraph.startswith("|"))
    (DOCS / "performance.svg").write_text(draw(ROW.findall(first_table)), encoding="utf-8")
