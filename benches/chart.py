"""Draws docs/performance.svg from the first table of docs/performance.md: python3 benches/chart.py"""

import html
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| [^|]+ \| \**([\d.]+)×\** \| ([\d.]+)×", re.MULTILINE)
LEFT, WIDTH, TOP, ROW_HEIGHT = 400, 380, 50, 26


def draw(rows: list[tuple[str, float, float]]) -> str:
    scale = WIDTH / max(max(ratio, target) for _, ratio, target in rows)
    width, height = LEFT + WIDTH + 70, TOP + ROW_HEIGHT * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="12" y="26" font-size="15">Items a second on one core, as a multiple of RedisBloom (black marks are targets)</text>',
    ]
    for index, (name, ratio, target) in enumerate(rows):
        y, colour = TOP + index * ROW_HEIGHT, "#3b7dd8" if ratio >= target else "#e0913a"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{html.escape(name.replace("`", ""))}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="18" fill="{colour}"/>',
            f'<rect x="{LEFT + target * scale - 1:.0f}" y="{y - 2}" width="2" height="22"/>',
            f'<text x="{LEFT + max(ratio, target) * scale + 8:.0f}" y="{y + 13}">{ratio:g}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    paragraphs = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n\n")
    found = ROW.findall(next(paragraph for paragraph in paragraphs if paragraph.startswith("|")))
    rows = [(name, float(ratio), float(target)) for name, ratio, target in found]
    (DOCS / "performance.svg").write_text(draw(rows), encoding="utf-8")
