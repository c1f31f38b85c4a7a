"""The mesh as a ring: nodes side by side under their organization, the operator in the middle, traffic as curves."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from mesh_bus.text import one_line

_RADIUS = 150
_GAP = 1  # between organizations, in places
_ROOMY = 8  # up to this many nodes, names are written level
_CURVES = 150
_COLOURS = 8

Shape = dict[str, Any]


def draw(nodes: Sequence[Shape], traffic: Mapping[str, Mapping[str, int]]) -> Shape:
    """`nodes` come grouped by organization."""
    groups = [(name, list(members)) for name, members in groupby(nodes, lambda node: node["organization"])]
    step = math.tau / ((len(nodes) + _GAP * len(groups)) or 1)
    roomy, angle = len(nodes) <= _ROOMY, step * (1 + _GAP) / 2
    dots: dict[str, Shape] = {}
    arcs = []
    for number, (name, members) in enumerate(groups):
        first = angle
        for node in members:
            dots[node["name"]] = node | _dot(node["name"], angle, roomy=roomy)
            angle += step
        margin = min(step * 0.25, 0.3)
        path = _arc(first - margin, angle - step + margin)
        arcs.append({"name": name, "count": len(members), "colour": number % _COLOURS, "path": path})
        angle += step * _GAP
    # Room for the longest name in the widest letters that the stylesheet gives it.
    longest = max((len(dot["label"]) for dot in dots.values()), default=0)
    wide = _RADIUS + 28 + max(longest, 10) * (14 if roomy else 10)
    high = _RADIUS + 45 if roomy else wide
    box = f"{-wide} {-high} {2 * wide} {2 * high}"
    return {
        "roomy": roomy,
        "box": box,
        "dots": list(dots.values()),
        "arcs": arcs,
        "curves": list(_curves(dots, traffic)),
    }


def _at(angle: float, radius: float = _RADIUS) -> tuple[float, float]:
    """Clockwise from the top."""
    return round(radius * math.sin(angle), 1), round(-radius * math.cos(angle), 1)


def _dot(name: str, angle: float, *, roomy: bool) -> Shape:
    x, y = _at(angle)
    left, (label_x, label_y) = x < 0, _at(angle, _RADIUS + (28 if roomy else 17))
    turn = 0 if roomy else round(math.degrees(angle) + (90 if left else -90), 1)
    return {
        "x": x,
        "y": y,
        "label": one_line(name, 15),
        "place": f"translate({label_x} {label_y}) rotate({turn})",
        "anchor": "middle" if roomy and abs(x) < 20 else "end" if left else "start",
    }


def _arc(start: float, end: float) -> str:
    (x1, y1), (x2, y2) = _at(start), _at(end)
    return f"M{x1} {y1}A{_RADIUS} {_RADIUS} 0 {int(end - start > math.pi)} 1 {x2} {y2}"


def _curves(dots: Mapping[str, Shape], traffic: Mapping[str, Mapping[str, int]]) -> Iterator[Shape]:
    flows = ((count, sender, to) for sender in ("", *dots) for to, count in traffic.get(sender, {}).items())
    busiest = heapq.nlargest(_CURVES, (flow for flow in flows if flow[2] in dots and flow[1] != flow[2]))
    for count, sender, to in busiest:
        start, end = dots.get(sender, {"x": 0, "y": 0}), dots[to]
        # Bent towards the middle, and a little to one side, so that the two directions of a pair lie apart.
        x = (start["x"] + end["x"]) * 0.2 + (end["y"] - start["y"]) * 0.12
        y = (start["y"] + end["y"]) * 0.2 - (end["x"] - start["x"]) * 0.12
        yield {
            "path": f"M{start['x']} {start['y']}Q{x:.1f} {y:.1f} {end['x']} {end['y']}",
            "width": round(1.3 + 3 * math.log(count) / math.log(busiest[0][0] + 1), 1),
            "kind": "yours" if not sender else "within" if start["organization"] == end["organization"] else "across",
            "title": f"{sender or 'you'} → {to}: {count:,}",
        }
