"""Measures false-positive rates in both layouts, and draws docs/rates.svg: python3 benches/rates.py"""

import math
import socket
from pathlib import Path

from redis import Redis
from support import server

RATES = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
FILTERS = 200
# Name, layout, options, items, colour.
SERIES = [
    ("native: capacity 100, non-scaling, full", "native", ["NONSCALING"], 100, "#3b7dd8"),
    ("native: grown from 100 to 12,700", "native", [], 12_700, "#2a9d6f"),
    ("redisbloom: capacity 100, non-scaling, full", "redisbloom", ["NONSCALING"], 100, "#e0913a"),
    ("redisbloom: grown from 100 to 12,700", "redisbloom", [], 12_700, "#c8483c"),
]
LEFT, TOP, DECADE_WIDTH, DECADE_HEIGHT = 70, 30, 110, 55


def measure(port: int, rate: float, options: list[str], items: int) -> float:
    """Returns the mean false-positive rate of many filters, with enough checks to expect about 200 hits or more in total."""
    client, probes, hits = Redis(port=port), max(20_000, round(1 / rate)), 0
    non_members = b"".join(b"$9\r\nx%08d\r\n" % number for number in range(probes))
    with socket.create_connection(("127.0.0.1", port)) as raw:
        replies = raw.makefile("rb")
        for number in range(FILTERS):
            client.delete("f")
            client.execute_command("BF.RESERVE", "f", rate, 100, *options)
            client.execute_command("BF.MADD", "f", *range(number * items, (number + 1) * items))
            raw.sendall(b"*%d\r\n$10\r\nBF.MEXISTS\r\n$1\r\nf\r\n" % (probes + 2) + non_members)
            replies.readline()
            hits += replies.read(4 * probes).count(b"1")
    return hits / probes / FILTERS


def place(requested: float, measured: float) -> tuple[float, float]:
    return LEFT + DECADE_WIDTH * (-1 - math.log10(requested)), TOP - DECADE_HEIGHT * math.log10(measured)


def line(points: list[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{" ".join(f"{x:.0f},{y:.0f}" for x, y in points)}" fill="none" {style}/>'


def draw(results: list[list[float]]) -> str:
    right, bottom = place(RATES[-1], 1e-7)
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="470" font-family="sans-serif" font-size="13">',
        '<rect width="660" height="470" fill="white"/>',
        '<text x="12" y="18">Measured rate (on or below the dashed line, the rate is held)</text>',
        f'<text x="{(LEFT + right) / 2:.0f}" y="{bottom + 42:.0f}" text-anchor="middle">Requested rate</text>',
    ]
    for rate in [*RATES, 1e-7]:
        x, y = place(rate, rate)
        parts += [line([(LEFT, y), (right, y)], 'stroke="#ddd"'), f'<text x="20" y="{y + 4:.0f}">{rate:.0e}</text>']
        parts += [f'<text x="{x:.0f}" y="{bottom + 20:.0f}" text-anchor="middle">{rate:.0e}</text>'] if rate in RATES else []
    for index, ((name, *_, colour), measured) in enumerate(zip(SERIES, results, strict=True)):
        parts.append(line(list(map(place, RATES, measured)), f'stroke="{colour}" stroke-width="2.5"'))
        parts.append(f'<text x="340" y="{48 + 18 * index}" fill="{colour}">{name}</text>')
    parts.append(line([place(rate, rate) for rate in RATES], 'stroke="black" stroke-dasharray="5"'))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    results = []
    for name, layout, options, items, _ in SERIES:
        with server("--appendonly", "no", "--bf-layout", layout) as port:
            results.append([measure(port, rate, options, items) for rate in RATES])
        print(name, [f"{measured / rate:.2f}" for rate, measured in zip(RATES, results[-1], strict=True)])
    (Path(__file__).parents[1] / "docs/rates.svg").write_text(draw(results), encoding="utf-8")
