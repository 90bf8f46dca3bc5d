"""Finds the operands of a region whose memory its results may take.

Writing where it has just read, a kernel need not fetch the lines that it stores to.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from eqsat._torch.aten import name_of
from eqsat._torch.layouts import Layout
from eqsat._torch.regions import LIBRARY, is_region, is_view

MIN_REUSED_BYTES = 1 << 16  # Less is in the cache anyway, and is not worth compiling again for.


def reusable(call: Any, places: Mapping[Any, int]) -> Iterator[tuple[int, int]]:
    """The numbers of a result and of an operand, the best first. `places` orders the nodes."""
    operands = [x for x in call.args if not isinstance(x.meta.get("val"), torch.SymInt)]
    dead = [x for x in operands if _is_new(x) and _is_dead_after(x, call, places)]
    others = []
    for result in call.users:
        layout = Layout.of(result.meta["val"])
        if target := _updated(result, call):
            if Layout.of(target.meta["val"]) == layout:
                yield result.args[1], operands.index(target)
        else:
            others += [(result.args[1], operands.index(x)) for x in dead if _fits(x, layout)]
    yield from others


def only_updates(call: Any) -> bool:
    """Whether all that it gives is new values for the graph's inputs."""
    users = (user for result in call.users for user in result.users)
    return all(user.target is torch.ops.aten.copy_.default for user in users)


def overlap_test(graph: Any) -> Callable[[Sequence[Any]], bool] | None:
    """Tells whether an input that the graph updates shares memory with another.

    Dynamo does not guard against that, and a write in place would then change both too early.
    """
    holders = graph.find_nodes(op="placeholder")
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    written, examples = {copy.args[0] for copy in copies}, (x.meta["val"] for x in holders)
    if not written or any(x.meta["val"].device.type != "cpu" for x in written):
        return None
    sizes = [Layout.of(x).span * x.itemsize for x in examples]
    are_written = [x in written for x in holders]

    def overlaps(tensors: Sequence[Any]) -> bool:
        end = written_end = 0
        starts = map(torch.Tensor.data_ptr, tensors)
        for start, size, is_written in sorted(zip(starts, sizes, are_written, strict=True)):
            if size and start < (end if is_written else written_end):
                return True
            end = max(end, start + size)
            written_end = start + size if is_written and size else written_end
        return False

    return overlaps


def _updated(result: Any, call: Any) -> Any:
    """The graph's input that a result is only copied into, if nothing else reads that.

    If the region writes it there, PyTorch finds that the copy is of a tensor to itself.
    """
    user, *others = result.users
    if not others and user.target is torch.ops.aten.copy_.default:
        target = user.args[0]
        if target.op == "placeholder" and target.users.keys() == {call, user}:
            return target
    return None


def _is_new(node: Any) -> bool:
    """Whether its results share their memory with nothing that is still needed."""
    if node.target is operator.getitem:
        source, number = node.args
        is_only = sum(x.args[1:] == (number,) for x in source.users) == 1
        return is_only and _is_new(source)
    return is_region(node) or name_of(node) in LIBRARY


def _is_dead_after(x: Any, call: Any, places: Mapping[Any, int]) -> bool:
    def is_over(user: Any) -> bool:
        if is_view(user):
            return all(map(is_over, user.users))
        return _is_new(user) and places[user] < places[call]

    return all(user is call or is_over(user) for user in x.users)


def _fits(x: Any, result: Layout) -> bool:
    own = Layout.of(x.meta["val"])
    if not (own.is_known and result.is_known and own.is_packed(own.order)):
        return False
    is_alike = (own.dtype, own.span) == (result.dtype, result.span)
    return is_alike and own.span * own.dtype.itemsize >= MIN_REUSED_BYTES
