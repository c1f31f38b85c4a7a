"""The dashboard's Mermaid graph of nodes, traffic and dependencies."""

import re
from collections import Counter
from typing import Any

from mesh_bus.text import one_line

MOST_NODES = 60
MOST_ARROWS = 120  # of each kind; Mermaid refuses a graph of over 500
_COLOURS = {"blocked": "#f8d7da", "quiet": "#e2e3e5", "active": "#d1e7dd", "unknown": "#fff", "missing": "#fff3cd"}


def graph(nodes: list[dict[str, Any]], traffic: dict[str, dict[str, int]], needs: dict[str, list[str]]) -> list[str]:
    arrows = [(sender, to, count) for sender, sent in traffic.items() for to, count in sent.items()]
    busy: Counter[str] = Counter()
    for sender, to, count in arrows:
        busy.update({sender: count, to: count})
    ranked = sorted(nodes, key=lambda n: (n["status"] != "blocked", not n["waits_on"], -busy[n["node"]]))
    shown = sorted(ranked[:MOST_NODES], key=lambda node: (node["organization"] or "", node["node"]))
    ids = {"": "operator"} | {node["node"]: f"n{number}" for number, node in enumerate(shown)}
    arrows = sorted((a for a in arrows if a[0] in ids and a[1] in ids), key=lambda a: (-a[2], a))[:MOST_ARROWS]

    lines = ['operator(["operator"])'] if any(not sender for sender, _, _ in arrows) else []
    for number, organization in enumerate(dict.fromkeys(node["organization"] for node in shown)):
        members = [node for node in shown if node["organization"] == organization]
        boxes = [f'{ids[node["node"]]}["{_label(node["node"])}"]:::{node["status"]}' for node in members]
        if organization:
            boxes = [f'subgraph o{number}["{_label(organization)}"]', *(f"  {box}" for box in boxes), "end"]
        lines += boxes
    lines += (f"{ids[sender]} -->|{count}| {ids[to]}" for sender, to, count in arrows)
    needed = [f"{ids[name]} -.-> {ids[other]}" for name in ids for other in needs.get(name, ()) if other in ids]
    lines += needed[:MOST_ARROWS]
    lines += (f"classDef {status} fill:{colour},color:#000" for status, colour in _COLOURS.items())
    legend = "A solid arrow counts the memos delivered. A dotted one points to a dependency."
    if len(nodes) > len(shown):
        legend += f" Shown: {len(shown)} of {len(nodes):,} nodes, the blocked and the busiest first."
    return ["```mermaid", "flowchart LR", *(f"  {line}" for line in lines), "```", "", legend]


def _label(name: str) -> str:
    """Mermaid's character codes keep a name from closing its quotes or being read as markup."""
    return re.sub(r"[^\w .-]|(?<=direction) ", lambda match: f"#{ord(match[0])};", one_line(name, 60))
