"""Draws the scaling curve as SVG, on logarithmic axes, where linear growth is a straight line."""

from collections.abc import Mapping, Sequence
from math import log

from benchmarks.model.azure import Targets

# A schedule's run reads or writes up to eight rows.
CEILING = Targets().account / 8
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 690, 60, 360
_LOWEST, _HIGHEST = 20, 5000
_COLOURS = ("#0b62a4", "#c2570c")


def draw(workers: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    def x(count: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * log(count) / log(workers[-1]), 1)

    def y(rate: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * log(rate / _LOWEST) / log(_HIGHEST / _LOWEST), 1)

    parts = [_text(_LEFT, 30, "Runs started a second at a 09:00 peak (modelled)", "start", size=17)]
    for rate in (30, 100, 300, 1000, 3000):
        parts += [
            _line([(_LEFT, y(rate)), (_RIGHT, y(rate))], "#e4e4e4"),
            _text(60, y(rate) + 4, f"{rate:,}", "end"),
        ]
    parts += [_text(x(count), _BOTTOM + 20, str(count)) for count in workers]
    parts.append(
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, "Workers, of one core and 32 slots each (dashed: linear)")
    )
    parts.append(_line([(_LEFT, y(CEILING)), (_RIGHT, y(CEILING))], "#555", dashes="2 3"))
    parts.append(_text(_LEFT + 4, y(CEILING) + 16, "One account's target", "start"))
    for (name, rates), colour in zip(series.items(), _COLOURS, strict=True):
        reach = min(workers[-1], _HIGHEST / rates[0])
        points = [(x(count), y(rate)) for count, rate in zip(workers, rates, strict=True)]
        parts += [
            _line([points[0], (x(reach), y(reach * rates[0]))], colour, dashes="5 5"),
            _line(points, colour, 2.5),
        ]
        parts += [f'<circle cx="{a}" cy="{b}" r="4" fill="{colour}"/>' for a, b in points]
        parts.append(_text(points[1][0] + 10, points[1][1] + 20, name, "start", colour=colour))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif">'
    return "\n".join([head, '<rect width="720" height="420" fill="white"/>', *parts, "</svg>", ""])


def _line(points: Sequence[tuple[float, float]], colour: str, width: float = 1, dashes: str = "none") -> str:
    path = " ".join(f"{a},{b}" for a, b in points)
    stroke = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{path}" fill="none" {stroke}/>'


def _text(x: float, y: float, text: str, anchor: str = "middle", size: int = 13, colour: str = "#222") -> str:
    return (
        f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" font-size="{size}" fill="{colour}">{text}</text>'
    )
