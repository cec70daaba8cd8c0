"""A comparison as one HTML page, with no scripts and nothing to fetch."""

import collections
import math
from collections.abc import Sequence
from html import escape

from .layer import Layer

# Okabe and Ito's palette, whose colours stay distinct for colour-blind readers.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8a8a"]
_BACKENDS = {"htp": "NPU", "cpu": "CPU", "gpu": "GPU", "cpu+htp": "CPU and NPU", "cpu+gpu": "CPU and GPU", "": "folded"}
_WIDTH, _HEIGHT, _LEFT, _TOP = 1000, 260, 48, 12

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .25rem } h2 { font-size: 1.1rem; margin: 1.75rem 0 .5rem }
svg { width: 100%; height: auto; font-size: 12px } svg text { fill: currentColor }
.note { opacity: .75 } .scroll { overflow-x: auto }
.key { white-space: nowrap; margin-right: 1.25rem }
.dot { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 50% }
table { border-collapse: collapse; width: 100%; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem .6rem; border-bottom: 1px solid #8884; white-space: nowrap }
.number { text-align: right } .low { color: #d55e00; font-weight: 600 } tr:target { background: #e69f0033 }
"""


def _place(layer: Layer) -> str:
    return " ".join(filter(None, [_BACKENDS.get(layer.backend, layer.backend), layer.precision]))


def _decibels(value: float) -> str:
    return "exact" if value == math.inf else f"{value:.1f}"


def _chart(layers: Sequence[Layer], threshold: float, colours: dict[str, str]) -> str:
    finite = [layer.sqnr_db for layer in layers if abs(layer.sqnr_db) < 300]
    step = 10 if max([threshold, *finite]) <= 80 else 20
    low = step * math.floor(max(min([0, *finite]), -20) / step)
    high = step * math.ceil(max([threshold, step, *finite]) / step + 0.01)

    def y(decibels: float) -> float:
        return _TOP + _HEIGHT * (high - min(max(decibels, low), high)) / (high - low)

    width = _WIDTH / max(len(layers), 1)
    points = [(_LEFT + (i + 0.5) * width, y(layer.sqnr_db)) for i, layer in enumerate(layers)]
    bottom = _TOP + _HEIGHT
    parts = [
        f'<path d="M{_LEFT} {y(level)}h{_WIDTH}" stroke="#8884"/>'
        f'<text x="{_LEFT - 6}" y="{y(level) + 4}" text-anchor="end">{level} dB</text>'
        for level in range(low, high + 1, step)
    ]
    parts.append(f'<path d="M{_LEFT} {y(threshold)}h{_WIDTH}" stroke="#d55e00" stroke-dasharray="6 4"/>')
    line = " ".join(f"{across:.1f},{down:.1f}" for across, down in points)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#888"/>')
    for i, (layer, (across, down)) in enumerate(zip(layers, points, strict=True)):
        title = escape(f"{layer.module or '(model)'}: {layer.op}, {_place(layer)}, {_decibels(layer.sqnr_db)} dB")
        parts.append(
            f'<a href="#layer{i}" fill="{colours[_place(layer)]}"><title>{title}</title>'
            f'<circle cx="{across:.1f}" cy="{down:.1f}" r="{min(max(width / 2, 2), 4.5):.1f}"/>'
            f'<rect x="{across - width / 2:.2f}" y="{bottom + 10}" width="{width + 0.3:.2f}" height="14"/></a>'
        )
    parts.append(f'<text x="{_LEFT}" y="{bottom + 42}">input</text>')
    parts.append(f'<text x="{_LEFT + _WIDTH}" y="{bottom + 42}" text-anchor="end">output</text>')
    box = f"0 0 {_LEFT + _WIDTH + 8} {bottom + 48}"
    return f'<svg viewBox="{box}" role="img" aria-label="SQNR by layer">{"".join(parts)}</svg>'


def _dot(colour: str) -> str:
    return f'<span class="dot" style="background:{colour}"></span>'


def _row(index: int, layer: Layer, threshold: float, colour: str) -> str:
    return (
        f'<tr id="layer{index}"><td>{escape(layer.module or "(model)")}</td><td>{escape(layer.op)}</td>'
        f"<td>{_dot(colour)}{escape(_place(layer))}</td>"
        f'<td class="number{" low" * (layer.sqnr_db < threshold)}">{_decibels(layer.sqnr_db)}</td>'
        f'<td class="number">{layer.max_error:.3g}</td><td>{escape(layer.source)}</td></tr>'
    )


def render_page(target: str, layers: Sequence[Layer], threshold: float, verdict: str, note: str) -> str:
    counts = collections.Counter(map(_place, layers))
    colours = {place: _COLOURS[min(i, len(_COLOURS) - 1)] for i, (place, _) in enumerate(counts.most_common())}
    keys = " ".join(
        f'<span class="key">{_dot(colours[place])}{escape(place)}: {count}</span>'
        for place, count in counts.most_common()
    )
    rows = "\n".join(_row(i, layer, threshold, colours[_place(layer)]) for i, layer in enumerate(layers))
    title = escape(f"Error by layer on {target}")
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<p>{escape(verdict)}</p>
<h2>Signal-to-noise ratio, and where each layer runs</h2>
{_chart(layers, threshold, colours)}
<p>{keys}</p>
<p class="note">Errors carry over from layer to layer, so look for the steep drops. The dashed line is {threshold:g} dB.
Click a point to see its row. {escape(note)}</p>
<h2>Layers</h2>
<div class="scroll"><table>
<tr><th>Module</th><th>Operator</th><th>Runs on</th><th class="number">SQNR, dB</th>
<th class="number">Largest error</th><th>Source</th></tr>
{rows}
</table></div></html>
"""
