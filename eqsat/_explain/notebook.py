"""A plan as a table for a notebook. It needs no search, and so shows only what the plan holds."""

from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._explain.naming import attribution_of, named_buffers
from eqsat._explain.steps import alike, step_names
from eqsat._explain.templates import rendered

MAX_ROWS = 20


def notebook_html(graph: Graph, plan: Plan, backend: str) -> str:
    """Steps that are alike share a row. The dearest rows are shown, in the order of the plan."""
    groups, names = alike(plan, range(len(plan.steps))), step_names(plan)
    dearest = sorted(groups, key=lambda x: -len(x) * plan.steps[x[0]].predicted_us)[:MAX_ROWS]
    found = attribution_of(graph, plan, None)
    rows = [
        (names[first], 1 + len(others), plan.steps[first], named_buffers(found, first))
        for first, *others in sorted(dearest)
    ]
    return rendered(
        "notebook.html",
        plan=plan,
        backend=backend,
        rows=rows,
        left_out=len(plan.steps) - sum(map(len, dearest)),
        is_open=any(x.type.is_open for x in graph.inputs),
    )
