"""The generated code of a whole plan, for people to read."""

from eqsat._attribution.labels import given_labels
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._toolchains import TOOLCHAINS
from eqsat.extract._targets import rescheduled, target_of_plan


def source_of(graph: Graph, plan: Plan, backend: str) -> str:
    """A plan for another target keeps its kernels, and gets the schedules of this back end's."""
    name = next((name for name, x in TOOLCHAINS.items() if backend in x.backends), None)
    if name is None:
        raise EqsatError(f"there is source for the back ends 'cuda' and 'cpu', got {backend!r}")
    toolchain, planned_for = TOOLCHAINS[name], target_of_plan(plan)
    if planned_for and planned_for.name != name:
        plan = rescheduled(plan, toolchain.profile())
    legend = []
    for buffer, label in given_labels(graph, plan).items():
        # In quotes, no name can end the comment's line, or continue it by a backslash.
        if names := ", ".join(map(repr, label.tensors or label.sources)):
            relation = "is" if label.tensors else "is worked out from"
            legend.append(f"{toolchain.comment} {plan.names[buffer]} {relation} {names}\n")
    return "".join([*legend, "\n", toolchain.source(plan)]).lstrip()


def backend_of(plan: Plan, otherwise: str) -> str:
    """The one that it was planned for. A plan with no kernels does not say."""
    target = target_of_plan(plan)
    backends = TOOLCHAINS[target.name].backends if target else ()
    return backends[0] if backends else otherwise
