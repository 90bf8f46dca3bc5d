"""What the commands print. Names from a user's graph are shown as text, never read as markup."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from eqsat._attribution.labels import Label, listed
from eqsat._attribution.plans import Attributor
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.names import Origin
from eqsat._core.ir.numerics import Verdict
from eqsat._core.plan.plan import Plan, Step
from eqsat._core.support.progress import Progress, status_line
from eqsat._inspection.unmatched import UnmatchedRule
from eqsat._optimizer import Optimization, Search
from eqsat.extract.target import AnyTarget

MAX_LINES_PER_KERNEL = 12
MAX_NODES_PER_STEP = 8

_STOPS = {
    "saturated": "saturated",
    "iteration_limit": "stopped at the limit on iterations",
    "node_limit": "stopped at the limit on e-nodes",
    "time_limit": "stopped at the time limit",
    "round_limit": "ended at the limit on rounds",
    "match_limit": "ended at the limits on matches",
}


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def wrote(*paths: Path, stderr: bool = False) -> None:
    console(stderr).print(f"Wrote {' and '.join(map(str, paths))}", soft_wrap=True)


def table(corner: str, *headings: str) -> Table:
    """Labels on the left, and figures under `headings`."""
    figures = (Column(heading, justify="right") for heading in headings)
    return Table(corner, *figures, box=box.SIMPLE_HEAD, show_edge=False)


def progress() -> AbstractContextManager[Progress]:
    return status_line(after_seconds=0)


def as_json(result: Optimization) -> dict[str, Any]:
    plan, found = result.after, Attributor(result).whole()
    return {
        "device": result.device.name,
        "before": totals(result.before),
        "after": totals(result.after),
        "steps": [
            step_json(plan, step, result.target) | {"nodes": _nodes_json(found.origins(number))}
            for number, step in enumerate(plan.steps)
        ],
        "buffers": {plan.names[x]: _label_json(label) for x, label in found.buffers.items()},
        "onnxruntime": result.after.onnxruntime_calls,
        "selection": _selected(result),
    } | search_json(result.search, result.stop_reason, result.seconds)


def _nodes_json(origins: Sequence[Origin]) -> list[dict[str, str]]:
    return [{"name": origin.name, "op": origin.op} for origin in origins]


def _label_json(label: Label) -> dict[str, Any]:
    nodes = _nodes_json(label.origins)
    return {"tensors": list(label.tensors), "nodes": nodes, "weights": list(label.sources)}


def _selected(result: Optimization) -> dict[str, Any]:
    cost = sum(problem.cost(solved.choice) for _, problem, solved in result.selections)
    bounds = [solved.bound for *_, solved in result.selections if solved.bound is not None]
    return selection_json(cost, sum(bounds) if bounds else None)


def selection_json(cost: float, bound: float | None) -> dict[str, Any]:
    gap = None if bound is None else (cost - bound) / cost if cost else 0.0
    return {"cost": cost, "bound": bound, "gap": gap}


def selection(found: dict[str, Any]) -> str:
    proof = ", bound {bound:.7g}, gap {gap:.2%}" * (found["bound"] is not None)
    return f"cost {{cost:.7g}}{proof}.".format_map(found)


def search_json(search: Search, stop_reason: str, seconds: float) -> dict[str, Any]:
    sizes = {"rules": search.fired, "enodes": search.enodes, "iterations": search.iterations}
    return sizes | {"stop_reason": stop_reason, "unfinished": search.unfinished, "seconds": seconds}


def unmatched_json(rules: Sequence[UnmatchedRule]) -> dict[str, Any]:
    return {"unmatched": list(map(asdict, rules))}


def totals(plan: Plan) -> dict[str, float]:
    return {
        "kernels": len(plan.launches),
        "library_calls": plan.library_calls,
        "bytes_moved": plan.bytes_moved,
        "predicted_us": plan.predicted_us,
    }


def step_json(plan: Plan, step: Step, target: AnyTarget) -> dict[str, Any]:
    described: dict[str, Any] = {
        "kind": step.kind,
        "computes": plan.equations(step.work),
        "bytes_moved": step.bytes_moved,
        "predicted_us": step.predicted_us,
    }
    if step.segments:
        described |= target.launch_figures(step) | {"schedule": step.schedule}
    return described


def show_optimization(graph: Graph, result: Optimization) -> None:
    out, plans = console(), (result.before, result.after)
    summary = table(f"Planned for {result.device.name}", "before", "after")
    summary.add_row("kernels", *(str(len(plan.launches)) for plan in plans))
    summary.add_row("library calls", *(str(plan.library_calls) for plan in plans))
    summary.add_row("bytes moved", *(decimal(plan.bytes_moved) for plan in plans))
    summary.add_row("predicted time", *(f"{plan.predicted_us:,.1f} us" for plan in plans))
    out.print(summary)
    show_onnxruntime_calls(result.after)

    names = [
        *(f"in{i} is {name!r}" for i, name in enumerate(graph.input_names)),
        *(f"out{i} is {name!r}" for i, name in enumerate(graph.output_names)),
    ]
    out.print(f"\n{', '.join(names)}")
    launched, found = 0, Attributor(result).whole()
    known = {*result.after.inputs, *(buffer for buffer, _ in result.after.outputs)}
    for number, step in enumerate(result.after.steps):
        title = step.kind
        if step.segments:
            title += f"{launched}: {result.target.describe(step)}"
            launched += 1
        out.print(f"\n{title}", style="bold")
        if origins := found.origins(number):
            out.print(f"  for {listed(origins, MAX_NODES_PER_STEP)}", style="dim", soft_wrap=True)
        lines, half = result.after.equations(step.work), MAX_LINES_PER_KERNEL // 2
        if len(lines) > MAX_LINES_PER_KERNEL:
            lines = [*lines[:half], f"... {len(lines) - 2 * half} more lines", *lines[-half:]]
        for line in lines:
            out.print(f"  {line}", soft_wrap=True)
        new = [x for x in (*step.work.inputs, *step.work.outputs) if x not in known]
        known.update(new)
        labels = {result.after.names[x]: str(found.buffers[x]) for x in new}
        if legend := "; ".join(f"{name}: {label}" for name, label in labels.items() if label):
            out.print(f"  where {legend}", style="dim", soft_wrap=True)

    show_search(result.search, result.stop_reason, result.seconds)
    if (selected := _selected(result))["bound"] is not None:
        out.print(f"The extractor's choice: {selection(selected)}")


def show_onnxruntime_calls(plan: Plan) -> None:
    if calls := plan.onnxruntime_calls:
        ops = ", ".join(f"{name!r}" + f" {n} times" * (n > 1) for name, n in calls.items())
        console().print(f"Left to onnxruntime: {ops}", soft_wrap=True)


def show_search(search: Search, stop_reason: str, seconds: float) -> None:
    fired = ", ".join(f"{name}={count}" for name, count in search.fired.items())
    console().print(f"\nRules that fired: {fired or 'none'}")
    console().print(f"\n{_search_summary(search, stop_reason, seconds)}")
    if search.unfinished:
        console().print(f"Rules that still had matches: {', '.join(search.unfinished)}")


def show_unmatched(rules: Sequence[UnmatchedRule]) -> None:
    for rule in rules:
        console().print(f"\n{rule}", soft_wrap=True)


def stopped_early(result: Optimization) -> None:
    if result.stop_reason in ("time_limit", "node_limit", "iteration_limit"):
        console().print(_search_summary(result.search, result.stop_reason, result.seconds))


def _search_summary(search: Search, stop_reason: str, seconds: float) -> str:
    return (
        f"The search {_STOPS[stop_reason]}: {search.enodes:,} e-nodes, "
        f"{search.iterations} iterations, {seconds:.2f} s."
    )


def show_outputs(graph: Graph, notes: Sequence[str]) -> None:
    for name, node, note in zip(graph.output_names, graph.outputs, notes, strict=True):
        console().print(f"  {name!r}: {node.type}  {note}".rstrip(), soft_wrap=True)


def judged(verdict: Verdict) -> str:
    measure = f"error {verdict.error:.1e}, tolerance {verdict.tolerance:.1e}"
    return ("WRONG, " if verdict.fault else "ok, ") + (
        measure if verdict.tolerance else "compared exactly"
    )
