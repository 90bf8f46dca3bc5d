"""Short ways to plan a graph with open sizes for a GPU, and to bind them."""

from dataclasses import replace

from eqsat._core.index.sizes import dimension
from eqsat._core.plan.open_plan import OpenPlan, Sampled
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat._optimizer import extraction_of, search
from eqsat._settings import Settings, profile
from eqsat._variant import Variant

# The names are the user's, and so may be anything.
M, N = dimension("rows */\n#error", 1), dimension("columns\n#error", 1, order=1)


def planned_at(graph, *sample, device="h100", **options):
    """One plan for all sizes: the one that is cheapest at the sample."""
    settings = Settings(profile(device), **options)
    dimensions = tuple(dimensions_of([x.shape for x in graph.inputs]))
    extraction = extraction_of(search(graph, settings), settings)
    pricer = extraction.pricer.at(dict(zip(dimensions, sample, strict=True)))
    extraction = replace(extraction, pricer=pricer)
    plan = extraction.assembled({x: extraction.best_steps(x, pricer) for x in extraction.egraphs})
    return graph, OpenPlan(dimensions, (Sampled(sample, plan),))


def on(backend, planned):
    return Variant(*planned, backend, None)


def at_sizes(variant, sizes):
    """The graph at those sizes, and the program that runs it."""
    graph = Substitution.of(dict(zip(variant.plan.dimensions, sizes, strict=True)))(variant.graph)
    return graph, variant.at(tuple(x.shape for x in graph.inputs))
