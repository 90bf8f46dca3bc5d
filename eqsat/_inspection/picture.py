"""A page that draws an e-graph with the viewer that egglog ships.

egglog's own ways to show it do not serve. They would label each node with the integers that stand
for our attributes, and they need Graphviz, a notebook or the network. So the viewer gets JSON of
ours, and is copied into the page.
"""

import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path

from eqsat._attribution.labels import listed
from eqsat._core.support.errors import EqsatError
from eqsat._inspection.classes import EClass, Member

MAX_ENODES = 300  # A larger picture cannot be read, and takes the browser long to lay out.

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>eqsat: e-graph</title>
<link rel="icon" href="data:,">
<body style="margin: 0">
<div id="viewer" style="height: 100vh"></div>
<script id="egraph" type="application/json">{egraph}</script>
<script id="assets" type="application/json">{assets}</script>
<script type="module">
const text = id => document.getElementById(id).textContent;
const {{ css, js }} = JSON.parse(text("assets"));
document.head.appendChild(document.createElement("style")).textContent = css;
const viewer = new Blob([js], {{ type: "text/javascript" }});
const {{ mount }} = await import(URL.createObjectURL(viewer));
mount(document.getElementById("viewer")).render([text("egraph")]);
</script>
</html>
"""


def page(classes: Sequence[tuple[EClass, list[Member]]]) -> str:
    """In the egraph-serialize format, a child is any e-node of its class."""
    nodes = {
        f"e{each.id}.{i}": {
            "op": member.label,
            "children": [f"e{child}.0" for child in member.children],
            "eclass": f"e{each.id}",
        }
        for each, members in classes
        for i, member in enumerate(members)
    }
    data = {f"e{each.id}": _class_data(each) for each, _ in classes}
    assets = _inert({suffix: _asset(suffix) for suffix in ("css", "js")})
    return _PAGE.format(egraph=_inert({"nodes": nodes, "class_data": data}), assets=assets)


def _inert(value: object) -> str:
    """JSON that cannot end the element which holds it."""
    return json.dumps(value).replace("<", "\\u003c")


def _class_data(each: EClass) -> dict[str, str]:
    """The viewer colours a class by its `type`, and writes the other entries above its members."""
    notes = {"name": listed(each.names), "from": listed(each.origins)}
    shown = {f"e{each.id}": each.type} | {key: text for key, text in notes.items() if text}
    return {"type": each.type} | shown


def _asset(suffix: str) -> str:
    package = importlib.util.find_spec("egglog")  # Importing it would take seconds.
    path = Path((package and package.origin) or "").parent / f"visualizer.{suffix}"
    if not path.is_file():
        raise EqsatError(f"this egglog has no viewer at {path}; install egglog 13.2")
    return path.read_text(encoding="utf-8")
