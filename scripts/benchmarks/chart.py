"""The README's bar chart, as SVG."""

from collections.abc import Iterator
from html import escape
from math import ceil

COLOURS = {"f16": "#1f6feb", "f32": "#e08a1e"}
WIDTH = 720
LEFT_MARGIN = 130
RIGHT_MARGIN = 50
TOP_MARGIN = 52
ROW_HEIGHT = 30
BAR_HEIGHT = 11


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, dtype: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR_HEIGHT}" fill="{COLOURS[dtype]}"/>'


def elements(title: str, speedups: dict[str, dict[str, float]]) -> Iterator[str]:
    left = LEFT_MARGIN
    bottom = TOP_MARGIN + ROW_HEIGHT * len(speedups)
    unit = (WIDTH - left - RIGHT_MARGIN) / ceil(max(max(ratios.values()) for ratios in speedups.values()))
    size = f'width="{WIDTH}" height="{bottom + 24}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#24292f">'
    yield f'<rect {size} fill="white"/>'
    yield text(WIDTH / 2, 20, title, 'font-weight="bold" text-anchor="middle"')
    dtypes = [dtype for dtype in COLOURS if all(dtype in ratios for ratios in speedups.values())]
    for position, dtype in enumerate(dtypes):
        yield bar(left + 60 * position, 29, BAR_HEIGHT, dtype) + text(left + 60 * position + 16, 39, dtype)
    for row, (model, ratios) in enumerate(speedups.items()):
        top = TOP_MARGIN + ROW_HEIGHT * row
        yield text(left - 8, top + BAR_HEIGHT + 4, model, 'text-anchor="end"')
        for position, dtype in enumerate(dtypes):
            y = top + (BAR_HEIGHT + 1) * position
            length = ratios[dtype] * unit
            yield bar(left, y, length, dtype) + text(left + length + 4, y + 10, f"{ratios[dtype]:.1f}x")
    yield f'<path d="M{left + unit:.0f} {TOP_MARGIN - 4}V{bottom}" stroke="#24292f" stroke-dasharray="4 3"/>'
    yield text(left + unit, bottom + 14, "PyTorch", 'text-anchor="middle"')
    yield "</svg>"


def draw(title: str, speedups: dict[str, dict[str, float]]) -> str:
    """`speedups` is by model, and then by dtype."""
    return "\n".join(elements(title, speedups)) + "\n"
