"""Draws the results that cpu.py or gpu.py wrote with --json as an SVG bar chart: Camshaft's speed over each peer's."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

from comparison import BEST_PEER

COLOURS = ["#2f6fb3", "#e08a2c", "#4c9a5a"]
LEFT, TOP, PLOT_WIDTH, BAR, GAP = 190, 56, 480, 12, 9

Speedups = dict[str, dict[str, float]]  # By row, then by peer.


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def draw(title: str, rows: Speedups) -> Iterator[str]:
    peers = list(dict.fromkeys(peer for speedups in rows.values() for peer in speedups))
    scale = PLOT_WIDTH / max(1.0, *(ratio for speedups in rows.values() for ratio in speedups.values()))
    pitch = BAR * len(peers) + GAP
    bottom = TOP + pitch * len(rows)
    size = f'width="{LEFT + PLOT_WIDTH + 60}" height="{bottom + 24}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(10, 20, title, 'font-size="15" font-weight="bold"')
    for index, (peer, colour) in enumerate(zip(peers, COLOURS, strict=False)):
        yield bar(LEFT + 160 * index, 32, BAR, colour)
        yield text(LEFT + 160 * index + 17, 42, f"against {peer}")
        for row, speedups in enumerate(rows.values()):
            if peer in speedups:
                y = TOP + pitch * row + BAR * index
                yield bar(LEFT, y, speedups[peer] * scale, colour)
                yield text(LEFT + speedups[peer] * scale + 4, y + 10, f"{speedups[peer]:.2f}x", 'font-size="11"')
    for row, name in enumerate(rows):
        yield text(LEFT - 8, TOP + pitch * row + (pitch - GAP) / 2 + 4, name, 'text-anchor="end"')
    yield f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>'
    yield text(LEFT + scale, bottom + 14, "same speed", 'text-anchor="middle"')
    yield "</svg>"


def label(model: str, batch: int) -> str:
    return model if batch == 1 else f"{model}, batch {batch}"


def read_speedups(paths: list[Path]) -> Speedups:
    return {
        label(**row["case"]): {peer: ratio for peer, ratio in row["speedups"].items() if peer != BEST_PEER}
        for path in paths
        for row in json.loads(path.read_text())["rows"]
        if row["speedups"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--title", required=True)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    rows = read_speedups(arguments.results)
    if not rows:
        parser.error("no row of the results has both Camshaft's time and a peer's")
    arguments.output.write_text("\n".join(draw(arguments.title, rows)) + "\n")


if __name__ == "__main__":
    main()
