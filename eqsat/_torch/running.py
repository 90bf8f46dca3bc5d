"""Runs a region on PyTorch's tensors, whatever their strides, and gives those that it expects."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from eqsat import _arrays
from eqsat._core.cpu.schedule import MIN_STREAMED_BYTES
from eqsat._core.ir.dtypes import Array
from eqsat._torch.layouts import Layout
from eqsat._torch.overhead import reinterpreted
from eqsat._torch.planning import RegionPlans
from eqsat._torch.symbols import Binding
from eqsat.runtime.cpu.executor import CpuExecutor

_Maker: TypeAlias = Callable[[Sequence[Any]], Any]  # Of a result, given the operands.
_guards = torch._C._dynamo.guards  # It also makes tensors without the dispatcher.
_address = torch.Tensor.data_ptr


class Region:
    """At one value for each of its symbols. `in_pytorch` runs it op by op."""

    def __init__(self, plans: RegionPlans, binding: Binding, in_pytorch: Callable[..., Any]):
        self._plans, self._binding, self._in_pytorch = plans, binding, in_pytorch
        self._layouts = [x.at(binding) for x in plans.inputs]
        self._results = [y.at(binding) for y in plans.outputs]
        self.expected, self._carrier = plans.foreseen(self._layouts, binding)
        self.run: Callable[..., Sequence[Any]] = self._by_dlpack
        is_dense = all(map(Layout.is_packed, self._results, plans.orders))
        if self.expected.backend == "cpu" and is_dense and plans.device.type == "cpu":
            self.run = self._by_address(*plans.executor(self.expected))

    def _by_dlpack(self, *tensors: Any) -> Any:
        plain = [x.detach().resolve_neg() for x in tensors]
        program, layouts, first = self.expected, self._layouts, []
        if self._carrier:
            plain = list(map(_conformed, plain, layouts))
        if not all(map(Layout.describes, layouts, plain)):
            # A library call may give other strides than were foreseen, so the real ones count.
            layouts = list(map(Layout.of, plain))
            program = self._plans.known(layouts, self._binding)
        elif self._carrier:
            first = [torch.empty(self._carrier, dtype=torch.uint8, device=self._plans.device)]
        flat = (x.as_strided((own.span,), (1,)) for x, own in zip(plain, layouts, strict=True))
        outputs = program(*first, *flat)
        for is_valid in outputs[len(self._results) :]:
            if is_valid.is_cuda:  # As PyTorch's own kernels do, so that the host need not wait.
                torch._assert_async(is_valid, "an index is out of range, or a divisor is 0")
            elif not is_valid:  # PyTorch then raises the error that it should.
                return tuple(map(_conformed, self._in_pytorch(*tensors), self._results))
        return tuple(map(_laid_out, outputs, self._results, self._plans.orders))

    def _by_address(self, executor: CpuExecutor, in_place: Mapping[int, int]) -> Callable[..., Any]:
        """DLPack would take longer than a small kernel does.

        `in_place` has, for some results, the input that each is written into.
        """
        makers = list(map(_tensor_maker, self._results, executor.makers))
        for result, place in in_place.items():
            makers[result] = _tensor_taker(self._results[result], place, self._layouts[place])
        if is_guarded := len(executor.makers) > len(makers):
            makers.append(lambda _: torch.empty((), dtype=torch.bool, device="cpu"))
        first, check = [0] if self._carrier else [], _LayoutCheck(self._layouts)

        def run(*tensors: Any) -> Any:
            if not check(tensors) or 0 in (addresses := list(map(_address, tensors))):
                return self._by_dlpack(*tensors)
            outputs = [make(tensors) for make in makers]
            executor.at([*first, *addresses, *map(_address, outputs)])
            return self._by_dlpack(*tensors) if is_guarded and not outputs.pop() else outputs

        return run


class _LayoutCheck:
    """Dynamo's native guards recognise tensors that are just like the last ones to pass."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        self._known: Any = None

    def __call__(self, tensors: Sequence[Any]) -> bool:
        if self._known is not None and self._known.check(*tensors):
            return True
        pairs = zip(self._layouts, tensors, strict=True)
        if fits := all(layout.describes(x) and _arrays.address_of(x) for layout, x in pairs):
            self._known = _guards.TensorGuards(
                *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
        return fits


def _conformed(x: Any, layout: Layout) -> Any:
    """Where sizes keep changing, a copy is cheaper than a search for other strides at each."""
    is_alike = (x.dtype, x.shape) == (layout.dtype, layout.shape)
    if layout.describes(x) or not (is_alike and layout.is_packed(layout.order)):
        return x
    return x.new_empty_strided(layout.shape, layout.strides).copy_(x)


def _laid_out(y: Any, layout: Layout, order: list[int]) -> Any:
    """Detached, so that autograd does not take it for a view."""
    transposed = y.permute([order.index(axis) for axis in range(y.dim())])
    if layout.describes(transposed):
        return y.as_strided(layout.shape, layout.strides).detach()
    return y.new_empty_strided(layout.shape, layout.strides).copy_(transposed)


def _tensor_maker(layout: Layout, make: Callable[[], Array]) -> _Maker:
    """A large tensor lies in eqsat's memory, whose pages are mapped already."""
    dtype, shape, strides = layout
    if layout.span * dtype.itemsize < MIN_STREAMED_BYTES:
        return lambda _: _guards._empty_strided_cpu(shape, strides, dtype)
    return lambda _: reinterpreted(torch.frombuffer(make().base, dtype=dtype), shape, strides)


def _tensor_taker(layout: Layout, place: int, old: Layout) -> _Maker:
    if layout == old:
        return operator.itemgetter(place)
    return lambda tensors: reinterpreted(tensors[place], layout.shape, layout.strides)
