"""Graphs and plans as a table of plain values, in which what is shared stands once.

A row is a tag and the arguments of a constructor. A list is a tuple, and `{"row": n}` is an earlier
row. Users keep these in files, so a released row never changes. A class that gains a field, which
needs a default, gets a second tag in a new format, and is saved under the oldest tag that holds it.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from eqsat._core.cpu.schedule import Loops, Tiling
from eqsat._core.gpu import schedule
from eqsat._core.index import access, sizes
from eqsat._core.index import expressions as index
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, DType, Number, TensorType
from eqsat._core.ir.graph import Graph, Node
from eqsat._core.ir.ranges import OpenRange
from eqsat._core.ir.reductions import REDUCTIONS, Reduction
from eqsat._core.plan import calls, kernel, open_plan, plan, products
from eqsat._core.support.dag import postorder
from eqsat._core.support.storage import in_chunks

# The rows that each format added: their tags, which outlive any renaming of a class, and arguments.
_FORMAT_1: dict[str, tuple[type, str]] = {
    "range": (range, "start stop step"),
    "DType": (DType, "name"),
    "Reduction": (Reduction, "name"),
    "Number": (Number, "dtype bits"),
    "TensorType": (TensorType, "dtype shape"),
    "Input": (ops.Input, "name type is_masked"),
    "Constant": (ops.Constant, "value"),
    "Fill": (ops.Fill, "value shape"),
    "Iota": (ops.Iota, "shape"),
    "Map": (ops.Map, "name"),
    "Cast": (ops.Cast, "dtype implicit"),
    "Reshape": (ops.Reshape, "shape"),
    "Transpose": (ops.Transpose, "perm"),
    "Roll": (ops.Roll, "axis shift"),
    "Broadcast": (ops.Broadcast, "shape"),
    "Slice": (ops.Slice, "ranges"),
    "Strided": (ops.Strided, "start runs shape"),
    "Concat": (ops.Concat, "axis"),
    "Gather": (ops.Gather, "axis"),
    "Reduce": (ops.Reduce, "kind axes"),
    "MatMul": (ops.MatMul, "transpose_a transpose_b"),
    "Node": (Node, "op operands type"),
    "Graph": (Graph, "inputs outputs output_names"),
    "Variable": (index.Variable, "name size"),
    "Quotient": (index.Quotient, "of by"),
    "Remainder": (index.Remainder, "of by"),
    "Clamp": (index.Clamp, "of bounds"),
    "Index": (index.Index, "terms offset"),
    "Table": (access.Table, "start stride size"),
    "Buffer": (kernel.Buffer, "number dtype size"),
    "Immediate": (kernel.Immediate, "value"),
    "Position": (kernel.Position, "index"),
    "Load": (kernel.Load, "buffer index"),
    "Lookup": (kernel.Lookup, "buffer table *operands"),
    "Apply": (kernel.Apply, "op *operands"),
    "Select": (kernel.Select, "index *operands"),
    "RowReduce": (kernel.RowReduce, "kind columns *operands"),
    "GroupReduce": (kernel.GroupReduce, "kind group columns *operands"),
    "Sharing": (kernel.Sharing, "columns rows fold"),
    "Store": (kernel.Store, "buffer layout value sharing"),
    "Kernel": (kernel.Kernel, "stores"),
    "Strands": (schedule.Deinterleave, "stretches apart"),
    "Rows": (
        schedule.Rows,
        "row_threads column_threads lanes row_lanes across held registers spread "
        "cluster anchor deinterleave",
    ),
    "Side": (schedule.Side, "size tile lanes"),
    "Tiles": (schedule.Tiles, "read write staged threads"),
    "Placed": (products.MatrixView, "buffer start shape strides"),
    "Product": (products.Gemm, "a b result"),
    "Shaped": (kernel.Shaped, "buffer shape"),
    "Bundle": (plan.Bundle, "parts last_block"),
    "Copy": (plan.Copy, "source target"),
    "Segment": (plan.Segment, "kernel schedule"),
    "Step": (plan.Step, "work segments bytes_moved predicted_us"),
    "Plan": (plan.Plan, "inputs constants steps outputs always_round"),
}
_FORMAT_2: dict[str, tuple[type, str]] = {
    "Tiling": (Tiling, "on_rows stride extent strip"),
    "Loops": (
        Loops,
        "lanes vector jam period in_store_order keeps packs streams prefetches chunks",
    ),
}
_FORMAT_3: dict[str, tuple[type, str]] = {
    "WideningMatMul": (ops.MatMul, "transpose_a transpose_b widens")
}
_FORMAT_4: dict[str, tuple[type, str]] = {
    "Dimension": (sizes.Dimension, "name least most sample order"),
    "Floor": (sizes.Floor, "*operands"),
    "Minimum": (sizes.Minimum, "*operands"),
    "Size": (sizes.Size, "terms"),
    "OpenRange": (OpenRange, "start count step"),
    "Sizes": (ops.Sizes, "values type"),
    "Sampled": (open_plan.Sampled, "sample plan"),
    "OpenPlan": (open_plan.OpenPlan, "dimensions plans"),
}
_FORMAT_5: dict[str, tuple[type, str]] = {
    "Scan": (ops.Scan, "kind axis"),
    "GatherAlong": (ops.GatherAlong, "axis"),
    "Scatter": (ops.Scatter, "kind"),
    "Sort": (ops.Sort, "count descending finds_position"),
    "Foreign": (ops.Foreign, "name model takes results output"),
    "RowScan": (kernel.RowScan, "kind columns *operands"),
    "Call": (calls.Call, "op operands results"),
}
_FORMATS = _FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4, _FORMAT_5
NEWEST_FORMAT = len(_FORMATS)

_ROWS = {tag: row for added in _FORMATS for tag, row in added.items()}
_TAGS = {kind: [tag for tag in _ROWS if _ROWS[tag][0] is kind] for kind, _ in _ROWS.values()}
_TAGS |= {bytes: ["bytes"], dict: ["dict"]}
_CONSTRUCTORS: dict[str, Any] = {tag: kind for tag, (kind, _) in _ROWS.items()} | {
    "DType": DType.__getitem__,
    "Reduction": {kind.name: kind for kind in REDUCTIONS}.__getitem__,
    "Variable": lambda name, size: index.Variable({"r": "r", "c": "c"}[name], size),
    "bytes": bytes.fromhex,
    "dict": lambda *items: dict(items),
}
# No other row holds text. None of it reaches generated source, where dimensions have numbers.
_WITH_TEXT = (
    "Input",
    "Graph",
    "Map",
    "DType",
    "Reduction",
    "Variable",
    "Dimension",
    "Foreign",
    "bytes",
)


def encode(root: object, arrays: list[Array]) -> list[list[Any]]:
    """The last row is `root`. An array is its place in `arrays`, to which new ones are added."""
    objects, places = {id(root): root}, {id(array): i for i, array in enumerate(arrays)}
    arguments: dict[int, Sequence[object]] = {}

    def parts(key: int) -> list[int]:
        if isinstance(value := objects[key], np.ndarray):
            if key not in places:
                places[key] = len(arrays)
                arrays.append(value)
            arguments[key] = [places[key]]
        else:
            arguments[key] = _arguments(value)
        found = {id(part): part for part in _objects_in(arguments[key])}
        objects.update(found)
        return list(found)

    rows = {key: number for number, key in enumerate(postorder([id(root)], parts))}

    def cell(value: object) -> object:
        if type(value) is tuple:
            return list(map(cell, value))
        if id(value) in rows:
            return {"row": rows[id(value)]}
        return value.item() if isinstance(value, np.generic) else value

    return [[_tag(objects[key]), *map(cell, arguments[key])] for key in rows]


def decode(rows: Sequence[Sequence[Any]], arrays: Sequence[Array]) -> Any:
    made: list[Any] = []

    def value(cell: object, tag: str) -> object:
        if isinstance(cell, list):
            return tuple(value(part, tag) for part in cell)
        if isinstance(cell, str) and tag not in _WITH_TEXT:
            raise ValueError(f"a {tag} holds text")
        return made[cell["row"]] if isinstance(cell, dict) else cell

    for tag, *cells in rows:
        make: Any = arrays.__getitem__ if tag == "array" else _CONSTRUCTORS[tag]
        made.append(make(*(value(cell, tag) for cell in cells)))
    return made[-1]


def format_of(rows: Sequence[Sequence[Any]]) -> int:
    """The oldest that can hold the rows, so that older releases read all that they could run."""
    tags = {row[0] for row in rows}
    return max((n for n, added in enumerate(_FORMATS, 1) if tags & added.keys()), default=1)


def fingerprint(graph: Graph, arrays: list[Array]) -> str:
    """Equal for equal graphs with equal weights, which are added to `arrays`."""
    digest = hashlib.sha256(json.dumps(encode(graph, arrays)).encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        for part in in_chunks(array):
            digest.update(part.tobytes())
    return digest.hexdigest()


def _tag(value: object) -> str:
    if isinstance(value, np.ndarray):
        return "array"
    *older, newest = _TAGS[type(value)]
    return next((tag for tag in older if _holds(tag, value)), newest)


def _holds(tag: str, value: Any) -> bool:
    """Whether the fields that this tag leaves out are at their defaults."""
    names = _ROWS[tag][1].split()
    return all(f.name in names or getattr(value, f.name) == f.default for f in fields(value))


def _arguments(value: object) -> list[object]:
    if isinstance(value, bytes | dict):
        return [value.hex()] if isinstance(value, bytes) else list(value.items())
    found: list[object] = []
    for name in _ROWS[_tag(value)][1].split():
        found += getattr(value, name[1:]) if name[0] == "*" else [getattr(value, name)]
    return found


def _objects_in(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        if type(value) is tuple:
            yield from _objects_in(value)
        elif not isinstance(value, int | float | str | np.generic | None):
            yield value
