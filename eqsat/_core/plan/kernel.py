"""What one kernel computes: scalar expressions over rows and columns, and the stores they feed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from eqsat._core.index import access
from eqsat._core.index.access import Access, Table
from eqsat._core.index.expressions import Index, Variable
from eqsat._core.index.sizes import magnitude
from eqsat._core.ir.dtypes import DType, Number, Shape
from eqsat._core.ir.ops import Elementwise
from eqsat._core.ir.reductions import Reduction
from eqsat._core.support.dag import Interned, postorder


@dataclass(frozen=True, eq=False)
class Buffer(metaclass=Interned):
    """Flat memory. Tensors that are reshapes of each other share one."""

    number: int
    dtype: DType
    size: int

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"b{self.number}"


class Shaped(NamedTuple):
    buffer: Buffer
    shape: Shape


class _Scalar(metaclass=Interned):
    """A value at one point of the domain. `dtype` is its declared type."""

    def __init__(self, dtype: DType, *operands: Scalar, index: Index | None = None) -> None:
        self.dtype = dtype
        self.operands = operands
        self.index = index
        own = index.variables if index else frozenset()
        self.variables: frozenset[Variable] = own.union(*(o.variables for o in operands))
        # A 16-bit value is on the way here, so approximations to float32's last bits are free.
        self.is_coarse: bool = dtype.is_half or any(o.is_coarse for o in operands)
        # All of a group's threads must compute it together, so it may not stand in a branch.
        self.has_groups: bool = any(o.has_groups for o in operands)

    @cached_property
    def per_column(self) -> bool:
        return any(variable.name == "c" for variable in self.variables)


class Immediate(_Scalar):
    def __init__(self, value: Number) -> None:
        super().__init__(value.dtype)
        self.value = value


class Position(_Scalar):
    """The value of an index."""

    index: Index

    def __init__(self, index: Index) -> None:
        super().__init__(DType.I64, index=index)


class Load(_Scalar):
    index: Access

    def __init__(self, buffer: Buffer, index: Access) -> None:
        super().__init__(buffer.dtype, index=index)
        self.buffer = buffer


class Lookup(_Scalar):
    """A gathered element. A position outside the table is clamped into it."""

    index: Access

    def __init__(self, buffer: Buffer, table: Table, position: Scalar) -> None:
        super().__init__(buffer.dtype, position, index=table.start)
        self.buffer, self.table = buffer, table


class Apply(_Scalar):
    def __init__(self, op: Elementwise, *operands: Scalar) -> None:
        super().__init__(op.result_dtype(operands[-1].dtype), *operands)
        self.op = op

    def may_approximate(self, always_round: bool) -> bool:
        """Whether the last bits of float32 are free, as the value has been 16 bits wide."""
        return not always_round and self.is_coarse and self.dtype.compute is DType.F32


class Select(_Scalar):
    """The first operand where the index is 0, and else the second."""

    index: Index

    def __init__(self, side: Index, first: Scalar, second: Scalar) -> None:
        super().__init__(first.dtype, first, second, index=side)


class RowReduce(_Scalar):
    """Its operand, reduced over `c` in `range(columns)`: one value for the whole row."""

    def __init__(self, kind: Reduction, columns: int, operand: Scalar) -> None:
        super().__init__(kind.result_dtype(operand.dtype), operand)
        self.kind, self.columns = kind, columns
        self.variables -= {Variable("c", columns)}
        assert not self.per_column, "a reduction's operand has columns of another count"
        self.has_groups = False


class GroupReduce(_Scalar):
    """Its operand, reduced over each `group` neighbouring columns. Each of them gets the result."""

    def __init__(self, kind: Reduction, group: int, columns: int, operand: Scalar) -> None:
        super().__init__(operand.dtype, operand)
        self.kind, self.group, self.columns = kind, group, columns
        self.variables |= {Variable("c", columns)}
        self.has_groups = True


class RowScan(_Scalar):
    """Its operand, reduced over the columns up to this one. So a sweep must take them in order."""

    def __init__(self, kind: Reduction, columns: int, operand: Scalar) -> None:
        super().__init__(operand.dtype, operand)
        self.kind, self.columns = kind, columns
        self.variables |= {Variable("c", columns)}
        self.has_groups = True


Scalar: TypeAlias = (
    Immediate | Position | Load | Lookup | Apply | Select | RowReduce | GroupReduce | RowScan
)


def below(scalars: Iterable[Scalar]) -> list[Scalar]:
    """The scalars and all that they use, operands first."""
    return postorder(scalars, lambda scalar: scalar.operands)


def with_operands(scalar: Scalar, *operands: Scalar) -> Scalar:
    match scalar:
        case Lookup():
            return Lookup(scalar.buffer, scalar.table, *operands)
        case Apply():
            return Apply(scalar.op, *operands)
        case Select():
            return Select(scalar.index, *operands)
        case RowReduce():
            return RowReduce(scalar.kind, scalar.columns, *operands)
        case GroupReduce():
            return GroupReduce(scalar.kind, scalar.group, scalar.columns, *operands)
        case RowScan():
            return RowScan(scalar.kind, scalar.columns, *operands)
    return scalar


class Sharing(NamedTuple):
    """How many neighbouring points of a store go to one element.

    Its `columns` all have the same value, and one writes it. Its `rows` are merged by `fold`.
    """

    columns: int = 1
    rows: int = 1
    fold: Reduction | None = None


UNSHARED = Sharing()


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    layout: Access
    value: Scalar
    sharing: Sharing = UNSHARED

    def __post_init__(self) -> None:
        assert self.value.variables <= self.layout.variables, "a value comes from another domain"

    @property
    def rows(self) -> int:
        return access.rows(self.layout)

    @property
    def columns(self) -> int:
        return access.columns(self.layout)

    @property
    def size(self) -> int:
        """The elements written: all of the buffer's, or those of a region."""
        return -(-self.rows // self.sharing.rows) * self.columns // self.sharing.columns


@dataclass(frozen=True)
class Sweep:
    """One pass along a row, which serves all the reductions and stores that are ready for it."""

    columns: int
    reductions: tuple[RowReduce, ...]
    stores: tuple[Store, ...]

    @cached_property
    def results(self) -> list[Scalar]:
        return [r.operands[0] for r in self.reductions] + [store.value for store in self.stores]

    @cached_property
    def scalars(self) -> list[Scalar]:
        """What the sweep uses, down to the values that are the same for the whole row."""
        return postorder(self.results, lambda scalar: scalar.operands if scalar.per_column else ())

    @cached_property
    def scans(self) -> list[RowScan]:
        return [scalar for scalar in self.scalars if isinstance(scalar, RowScan)]

    @cached_property
    def loads(self) -> list[Load]:
        return [s for s in self.scalars if isinstance(s, Load) and s.per_column]


@dataclass(frozen=True, eq=False)
class Kernel(metaclass=Interned):
    """Stores that share their rows. Each store and each reduction has its own column count."""

    stores: tuple[Store, ...]

    def __post_init__(self) -> None:
        assert all(store.rows == self.rows for store in self.stores), "stores must share their rows"
        assert all(s.sharing.rows == self.owned_rows for s in self.folds), "folds must agree"

    @property
    def rows(self) -> int:
        return self.stores[0].rows

    @cached_property
    def scalars(self) -> list[Scalar]:
        return below(store.value for store in self.stores)

    @cached_property
    def reductions(self) -> list[RowReduce]:
        return [scalar for scalar in self.scalars if isinstance(scalar, RowReduce)]

    @cached_property
    def scans(self) -> list[RowScan]:
        return [scalar for scalar in self.scalars if isinstance(scalar, RowScan)]

    @property
    def needs_rows(self) -> bool:
        """Whether a value depends on other columns of its row."""
        return bool(self.reductions or self.scans)

    @cached_property
    def folds(self) -> list[Store]:
        return [store for store in self.stores if store.sharing.fold]

    @property
    def owned_rows(self) -> int:
        """How many rows one block must take, to merge them into partial results by column."""
        return self.folds[0].sharing.rows if self.folds else 1

    @cached_property
    def group(self) -> int:
        """The most neighbouring columns that threads must take in the same step."""
        groups = [scalar.group for scalar in self.scalars if isinstance(scalar, GroupReduce)]
        return max(groups + [store.sharing.columns for store in self.stores])

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(s.buffer for s in self.scalars if isinstance(s, Load | Lookup)))

    @cached_property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(store.buffer for store in self.stores)

    @cached_property
    def row_stores(self) -> list[Store]:
        """The stores of one value a row, which need no sweep."""
        return [store for store in self.stores if store.columns == 1]

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """The fewest passes that respect the order among reductions."""
        ready: dict[Scalar, int] = {}
        for scalar in self.scalars:
            latest = max((ready[operand] for operand in scalar.operands), default=0)
            ready[scalar] = latest + isinstance(scalar, RowReduce)
        work: dict[tuple[int, int], tuple[list[RowReduce], list[Store]]] = {}
        for reduction in self.reductions:
            work.setdefault((ready[reduction] - 1, reduction.columns), ([], []))[0].append(
                reduction
            )
        for columns in {store.columns for store in self.stores} - {1}:
            stores = [store for store in self.stores if store.columns == columns]
            turn = max(ready[store.value] for store in stores)
            work.setdefault((turn, columns), ([], []))[1].extend(stores)
        order = sorted(work, key=lambda key: (key[0], magnitude(key[1]), str(key[1])))
        return [Sweep(key[1], tuple(work[key][0]), tuple(work[key][1])) for key in order]

    @cached_property
    def reread(self) -> list[Load]:
        """The loads that more than one sweep makes."""
        loads = [load for sweep in self.sweeps for load in sweep.loads]
        return [load for load in dict.fromkeys(loads) if loads.count(load) > 1]

    def replacing(self, replacements: Mapping[Scalar, Scalar]) -> Kernel:
        """The kernel with some loads replaced, inside the replacements too."""

        def needs(scalar: Scalar) -> tuple[Scalar, ...]:
            return (replacements[scalar],) if scalar in replacements else scalar.operands

        new: dict[Scalar, Scalar] = {}
        for scalar in postorder((store.value for store in self.stores), needs):
            parts = [new[part] for part in needs(scalar)]
            new[scalar] = parts[0] if scalar in replacements else with_operands(scalar, *parts)
        return Kernel(tuple(replace(store, value=new[store.value]) for store in self.stores))

    def equations(self, names: Mapping[Buffer, str]) -> list[str]:
        """The kernel in a few readable lines. Shared values and reductions get a line each."""
        users = [*(o for s in self.scalars for o in s.operands), *(s.value for s in self.stores)]
        text: dict[Scalar, str] = {}
        lines: list[str] = []
        for scalar in self.scalars:
            text[scalar] = _describe(scalar, [text[o] for o in scalar.operands], names)
            shared = users.count(scalar) > 1 and not isinstance(scalar, Immediate)
            merges = isinstance(scalar, RowReduce | GroupReduce | RowScan)
            if shared or merges or len(text[scalar]) > 60:
                lines.append(f"v{len(lines)} = {text[scalar]}")
                text[scalar] = f"v{len(lines) - 1}"
        for store in self.stores:
            sign = f"{store.sharing.fold or ''}="
            lines.append(f"{names[store.buffer]}[{store.layout}] {sign} {text[store.value]}")
        return lines


def _describe(scalar: Scalar, operands: list[str], names: Mapping[Buffer, str]) -> str:
    match scalar:
        case Immediate():
            return str(scalar.value)
        case Position():
            return f"position({scalar.index})"
        case Load():
            return f"{names[scalar.buffer]}[{scalar.index}]"
        case Lookup():
            return f"{names[scalar.buffer]}[{scalar.index} + {operands[0]} * {scalar.table.stride}]"
        case Apply():
            return f"{scalar.op}({', '.join(operands)})"
        case Select():
            return f"({operands[1]} if {scalar.index} else {operands[0]})"
        case RowReduce():
            return f"{scalar.kind}({operands[0]} for c < {scalar.columns})"
        case GroupReduce():
            return f"{scalar.kind}({operands[0]} in groups of {scalar.group})"
        case RowScan():
            return f"{scalar.kind}({operands[0]} up to c)"
