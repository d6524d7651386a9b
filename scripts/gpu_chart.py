"""Draws docs/gpu.svg from the first GPU table of docs/performance.md.

python scripts/gpu_chart.py
"""

from collections.abc import Iterator
from itertools import dropwhile, takewhile
from math import ceil
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {"f16": "#1f6feb", "f32": "#e08a1e"}
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 720, 130, 50, 52, 30, 11


def speedups() -> dict[str, dict[str, float]]:
    """For each model and dtype, the time of the CUDA graph over vitric's."""
    lines = (DOCS / "performance.md").read_text().splitlines()
    table = takewhile(bool, dropwhile(lambda line: "f16 graph" not in line, lines))
    header, _, *rows, _ = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    models = [dict(zip(header, row, strict=True)) for row in rows]
    return {
        model["model"]: {dtype: float(model[f"{dtype} graph"]) / float(model[f"{dtype} vitric"]) for dtype in COLOURS}
        for model in models
    }


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(x: float, y: float, length: float, dtype: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR}" fill="{COLOURS[dtype]}"/>'


def chart(models: dict[str, dict[str, float]]) -> Iterator[str]:
    bottom = TOP + ROW * len(models)
    unit = (WIDTH - LEFT - RIGHT) / ceil(max(max(ratios.values()) for ratios in models.values()))
    size = f'width="{WIDTH}" height="{bottom + 24}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#24292f">'
    yield f'<rect {size} fill="white"/>'
    yield text(LEFT, 20, "Speed-up on PyTorch with CUDA graphs, batch 1, NVIDIA H100", 'font-weight="bold"')
    for position, dtype in enumerate(COLOURS):
        yield bar(LEFT + 60 * position, 29, BAR, dtype) + text(LEFT + 60 * position + 16, 39, dtype)
    for row, (model, ratios) in enumerate(models.items()):
        yield text(LEFT - 8, TOP + ROW * row + BAR + 4, model, 'text-anchor="end"')
        for position, (dtype, ratio) in enumerate(ratios.items()):
            y = TOP + ROW * row + (BAR + 1) * position
            yield bar(LEFT, y, ratio * unit, dtype) + text(LEFT + ratio * unit + 4, y + 10, f"{ratio:.1f}x")
    yield f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="#24292f" stroke-dasharray="4 3"/>'
    yield text(LEFT + unit, bottom + 14, "PyTorch", 'text-anchor="middle"')
    yield "</svg>"


if __name__ == "__main__":
    (DOCS / "gpu.svg").write_text("\n".join(chart(speedups())) + "\n")
