"""The values that steps compute, and which tensors of the e-graph each is an element of."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.ir import ops
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Kernel,
    Load,
    Lookup,
    Position,
    RowReduce,
    RowScan,
    Scalar,
    Select,
)
from eqsat._core.plan.plan import Bundle, Step
from eqsat._core.plan.products import Gemm
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.products import products


@dataclass(eq=False)
class Value:
    """A scalar of a kernel, or the result of a library call."""

    step: int
    kind: Hashable  # Of its arithmetic, as `kind_of` says. None if it only moves data.
    operands: list["Value"]
    tensors: set[Buffer] = field(default_factory=set)  # Stored or not. Reshapes count as one.


def kind_of(op: ops.Op) -> Hashable:
    """Equal for ops that do the same arithmetic, whatever their axes. None if it does none."""
    match op:
        case ops.Map():
            return op
        case ops.Reduce() | ops.Scan():
            return type(op), op.kind
        case ops.Gather() | ops.GatherAlong():
            return ops.Gather
        case ops.Cast() | ops.MatMul() | ops.Sort() | ops.Scatter() | ops.Foreign():
            return type(op)
    return None


class Classes:
    """Finds scalars and matrix products in an e-graph. An empty one finds nothing."""

    def __init__(self, egraph: Snapshot | None = None, buffers: Buffers | None = None) -> None:
        self._owners: dict[Hashable, set[int]] = defaultdict(set)
        self._elements_of: dict[int, set[Buffer]] = defaultdict(set)
        self._products: dict[Hashable, set[Buffer]] = defaultdict(set)
        # Each tensor's edges by views, and by concats: to its operands, and to its users.
        self._down, self._up = (
            [defaultdict[Buffer, list[Buffer]](list) for _ in "vc"] for _ in "du"
        )
        if egraph and buffers:
            self._index_scalars(egraph, buffers)
            self._index_tensors(buffers)

    def _index_scalars(self, egraph: Snapshot, buffers: Buffers) -> None:
        for number, enodes in enumerate(egraph.classes):
            for head, attributes, children in () if number in egraph.types else enodes:
                own = (buffers.tensors[x].buffer if x in egraph.types else x for x in children)
                self._owners[head.rstrip("123"), *attributes, *own].add(number)
                if head == "Load":
                    self._elements_of[number].add(buffers.tensors[children[0]].buffer)

    def _index_tensors(self, buffers: Buffers) -> None:
        for buffer, derivations in buffers.derivations.items():
            for enode, result in derivations:
                op = enode.attributes[0]
                if isinstance(op, ops.MatMul):
                    for product in products(enode, result, buffers):
                        self._products[product.a, product.b].add(buffer)
                elif isinstance(op, ops.View | ops.Concat):
                    for operand in buffers.operands(enode):
                        self._down[isinstance(op, ops.Concat)][buffer].append(operand)
                        self._up[isinstance(op, ops.Concat)][operand].append(buffer)

    def of_scalars(self, kernel: Kernel) -> dict[Scalar, set[Buffer]]:
        """A scalar is an element of a tensor if its class holds a load of that tensor."""
        found: dict[Scalar, set[int]] = {}
        for scalar in kernel.scalars:
            keys = [(type(scalar).__name__, *_attributes(scalar))]
            for operand in scalar.operands:
                keys = [(*key, number) for key in keys for number in found[operand]]
            found[scalar] = {number for key in keys for number in self._owners.get(key, ())}
        return {
            scalar: {buffer for number in numbers for buffer in self._elements_of[number]}
            for scalar, numbers in found.items()
        }

    def of_product(self, product: Gemm) -> set[Buffer]:
        return set(self._products.get((product.a, product.b), ()))

    def made_of(self, tensor: Buffer) -> list[Buffer]:
        """The tensors whose elements it holds.

        Concats come before views, since a slice of a concat need not hold all of its parts.
        """
        return _reached(_reached([tensor], self._down[True]), self._down[False])

    def holding(self, tensor: Buffer) -> list[Buffer]:
        """The tensors that hold its elements."""
        return _reached(_reached([tensor], self._up[False]), self._up[True])


def values_of(
    steps: Sequence[Step], classes: Classes
) -> tuple[list[Value], Mapping[Buffer, list[Value]]]:
    """Operands first, and with the values that each buffer is written from."""
    values: list[Value] = []
    written: dict[Buffer, list[Value]] = defaultdict(list)

    def read(buffers: Iterable[Buffer]) -> list[Value]:
        return [value for buffer in buffers for value in written.get(buffer, ())]

    for number, step in enumerate(steps):
        for work in step.work.works if isinstance(step.work, Bundle) else [step.work]:
            if not isinstance(work, Kernel):
                kind = kind_of(work.op) if isinstance(work, Call) else None
                value = Value(number, kind, read(work.inputs), set(work.outputs))
                if isinstance(work, Gemm):  # It may write just a region of its buffer.
                    value.kind, value.tensors = (
                        ops.MatMul,
                        classes.of_product(work) or value.tensors,
                    )
                values.append(value)
                for buffer in work.outputs:
                    written[buffer].append(value)
                continue
            own: dict[Scalar, Value] = {}
            for scalar, tensors in classes.of_scalars(work).items():
                loaded = read([scalar.buffer]) if isinstance(scalar, Load | Lookup) else []
                operands = [*loaded, *(own[x] for x in scalar.operands)]
                own[scalar] = Value(number, _kind(scalar), operands, tensors)
            values += own.values()
            for store in work.stores:
                value = own[store.value]
                if store.sharing.fold:
                    values.append(value := Value(number, (ops.Reduce, store.sharing.fold), [value]))
                if store.size == store.buffer.size:
                    value.tensors.add(store.buffer)
                written[store.buffer].append(value)
    return values, written


def _reached(roots: Collection[Buffer], edges: Mapping[Buffer, list[Buffer]]) -> list[Buffer]:
    return postorder(roots, lambda buffer: edges.get(buffer, ()))


def _kind(scalar: Scalar) -> Hashable:
    match scalar:
        case Apply():
            return kind_of(scalar.op)
        case RowReduce() | GroupReduce():
            return ops.Reduce, scalar.kind
        case RowScan():
            return ops.Scan, scalar.kind
    return ops.Gather if isinstance(scalar, Lookup) else None


def _attributes(scalar: Scalar) -> tuple[Hashable, ...]:
    """As its e-node has them, and then the tensor that it reads."""
    match scalar:
        case Immediate():
            return (scalar.value,)
        case Position() | Select():
            return (scalar.index,)
        case Load():
            return scalar.index, scalar.buffer
        case Lookup():
            return scalar.table, scalar.buffer
        case Apply():
            return (scalar.op,)
        case GroupReduce():
            return scalar.kind, scalar.group, scalar.columns
        case RowReduce() | RowScan():
            return scalar.kind, scalar.columns
