"""`torch.compile(model, backend="eqsat")`. AOTAutograd gives functional graphs, both ways."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Interpreter
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import preserve_node_meta

from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.errors import EqsatError, described
from eqsat._settings import Settings, settings_from_keywords
from eqsat._torch.binding import MAX_BINDINGS, Boxed, Partitioned
from eqsat._torch.channels_last import ChannelsLast, has_convolutions
from eqsat._torch.decompositions import decompositions, early_decompositions
from eqsat._torch.planning import Planner
from eqsat._torch.reuse import overlap_test
from eqsat._torch.symbols import Binder
from eqsat.runtime._backends import host_backend

_log = logging.getLogger("eqsat")


def backend(
    module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    if mode:
        raise EqsatError(
            f"eqsat has no mode {mode!r}; to time plans, use options={{'autotune': 8}}"
        )
    given = dict(options or {})
    settings_from_keywords(given)

    first_saved = None  # Among the outputs of a forward pass that has convolutions.

    def partition(joint: Any, *rest: Any, **keywords: Any) -> Any:
        nonlocal first_saved
        first_saved = keywords["num_fwd_outputs"] if has_convolutions(joint) else None
        if _has_ties(joint):
            given["exact"] = True
            return default_partition(joint, *rest, **keywords)
        return min_cut_rematerialization_partition(joint, *rest, **keywords)

    def compiler(graph: Any, _: object, is_forward: bool) -> Boxed:
        own = given | {"exact": True} if _has_ties(graph) else dict(given)

        @cache
        def settings(is_cuda: bool) -> tuple[str, Settings]:
            """Unless the user has chosen, a region runs where its tensors are."""
            if own.get("backend", "auto") != "auto":
                return settings_from_keywords(own)
            return settings_from_keywords(own | {"backend": "cuda" if is_cuda else host_backend()})

        function = graph
        if not is_symbolic and (first_saved is not None or has_convolutions(graph)):
            function = ChannelsLast(
                graph, first_saved if is_forward else None, decompositions()
            ).run
        return _lazily(graph, function, Planner(settings), is_symbolic)

    # Decomposing may add guards on symbolic sizes, so it is done while Dynamo still takes them.
    is_symbolic = any(isinstance(x, torch.SymInt) for x in examples)
    return aot_autograd(
        fw_compiler=partial(compiler, is_forward=True),
        bw_compiler=partial(compiler, is_forward=False),
        partition_fn=partition,
        decompositions=decompositions() if is_symbolic else early_decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)


def _lazily(graph: Any, function: Callable[..., Any], planner: Planner, is_symbolic: bool) -> Boxed:
    """A graph is planned when it is first called, and bound to each new set of sizes.

    Where it is traced again for that, `function` is what runs it.
    """
    known = BoundedDict[Hashable, Boxed](MAX_BINDINGS)
    binder = Binder([x.meta.get("val") for x in graph.graph.find_nodes(op="placeholder")])
    once: list[Partitioned] = []

    def bound(arguments: list[Any]) -> Boxed:
        if not is_symbolic:
            return _specialised(function, arguments, planner)
        try:
            binding = binder.binding(arguments)
            if not once:
                once.append(Partitioned(graph, binding, planner))
        except Exception as error:  # A trace at these sizes is as right.
            _log.info("planned a graph for its present sizes alone: %s", described(error))
            return _specialised(function, arguments, planner)
        return once[0].at(binding)

    def run(arguments: list[Any]) -> Any:
        key = tuple([(x.shape, x.stride()) if isinstance(x, Tensor) else x for x in arguments])
        if (forward := known.get(key)) is None:
            forward = known[key] = bound(arguments)
        return forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _has_ties(module: Any) -> bool:
    """The gradient of a maximum asks where `y == max(y)`, so `y` must be computed in one way only.

    The two sides lie in different graphs, where no search could see both.
    """
    tests = module.graph.find_nodes(op="call_function", target=torch.ops.aten.eq.Tensor)
    return any(node.args[0].meta["val"].is_floating_point() for node in tests)


def _specialised(function: Callable[..., Any], arguments: list[Any], planner: Planner) -> Boxed:
    """Traces a graph again, at just these sizes and strides."""
    places = [i for i, x in enumerate(arguments) if isinstance(x, Tensor)]
    numbers = {i: None if isinstance(x, Tensor) else x for i, x in enumerate(arguments)}

    # Only an interpreter hands each node's stack trace on to the nodes that are traced from it.
    interpreted = Interpreter(function).run if isinstance(function, GraphModule) else function

    def on_tensors(*tensors: Any) -> Any:
        return interpreted(*(numbers | dict(zip(places, tensors, strict=True))).values())

    try:
        with torch.no_grad(), preserve_node_meta(), FakeTensorMode(allow_non_fake_inputs=True):
            fakes = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
                for x in map(arguments.__getitem__, places)
            ]
            static = make_fx(on_tensors, decompositions())(*fakes)
    except Exception as error:  # Such as an op whose shape the data decides.
        _log.info("left a whole graph to PyTorch: it has no fixed shapes (%s)", described(error))
        return lambda given: function(*given)
    forward = Partitioned(static, {}, planner, is_static=True).at({})
    if overlaps := overlap_test(static.graph):
        in_place = forward

        def forward(given: list[Any]) -> Any:
            return static(*given) if overlaps(given) else in_place(given)

    if len(places) == len(arguments):
        return forward
    return lambda given: forward([given[i] for i in places])
