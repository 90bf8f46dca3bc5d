"""`einsum` and `tensordot` as products of two tensors at a time, for every front end.

Each product is spelled as a matrix product or as a sum, and rules add the other spelling.
"""

import math
import re
import string
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from eqsat._core.index.sizes import typical
from eqsat._core.ir import builder
from eqsat._core.ir.builder import apply, axis_of, carried_as, reshape, transpose, widened
from eqsat._core.ir.graph import Node
from eqsat._core.ir.ranges import positions
from eqsat._core.ir.reductions import SUM
from eqsat._core.ir.requirements import broadcast_size, require_equal
from eqsat._core.support.errors import ShapeError

Label = int  # A letter's code. The axes of an ellipsis count back from -1.

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    """A tensor with a different label on each axis."""

    node: Node
    labels: list[Label]

    def size(self, labels: Iterable[Label]) -> int:
        return math.prod(self.node.shape[self.labels.index(label)] for label in labels)

    def grouped(self, groups: Sequence[Sequence[Label]]) -> Node:
        """With one axis for each group of labels. Those that it lacks have size 1."""
        own = [[label for label in group if label in self.labels] for group in groups]
        perm = [self.labels.index(label) for group in own for label in group]
        moved = self.node if perm == sorted(perm) else transpose(self.node, perm)
        shape = tuple(map(self.size, own))
        return moved if shape == moved.shape else reshape(moved, shape)

    def summed(self, kept: Collection[Label]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        total = builder.reduce(SUM, widened(self.node), axes)
        return _Labelled(total, [label for label in self.labels if label in kept])


def einsum(equation: str, *operands: Node) -> Node:
    return _contracted(operands, *_parsed(equation, operands))


def tensordot(a: Node, b: Node, axes_a: Sequence[int], axes_b: Sequence[int]) -> Node:
    def fault() -> str:
        return f"cannot contract axes {list(axes_a)} of {a.type} with {list(axes_b)} of {b.type}"

    if len(builder.axes_of(a.rank, axes_a)) != len(builder.axes_of(b.rank, axes_b)):
        raise ShapeError(fault())
    first, second = list(range(a.rank)), list(range(a.rank, a.rank + b.rank))
    for i, j in zip(axes_a, axes_b, strict=True):
        require_equal(a.shape[i], b.shape[j], fault)
        second[j] = axis_of(a.rank, i)
    free = [label for label in first + second if (label in first) != (label in second)]
    return _contracted((a, b), [first, second], free)


def _parsed(equation: str, operands: Sequence[Node]) -> tuple[list[list[Label]], list[Label]]:
    def fault(reason: str) -> ShapeError:
        types = ", ".join(str(x.type) for x in operands)
        return ShapeError(f"the einsum {equation!r} of {types} {reason}")

    def labels(subscripts: str, rank: int | None, unnamed: int = 0) -> list[Label]:
        if not (found := _SUBSCRIPTS.fullmatch(subscripts)):
            raise fault(f"has the subscripts {subscripts!r}, but takes only letters and one '...'")
        before, dots, after = found.groups()
        if rank is not None:
            unnamed = rank - len(before + after)
        if unnamed < 0 or (unnamed and not dots):
            raise fault(f"has other axes than {subscripts!r} names")
        return [*map(ord, before), *range(-unnamed, 0), *map(ord, after)]

    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(operands):
        raise fault(f"needs {len(left.split(','))} operands")
    inputs = [labels(text, x.rank) for text, x in zip(left.split(","), operands, strict=True)]
    named = [label for own in inputs for label in own]
    if not arrow:
        return inputs, sorted({x for x in named if x < 0 or named.count(x) == 1})
    output = labels(right, None, -min([0, *named]))
    if len(set(output)) < len(output) or not set(output) <= set(named):
        raise fault("must give each axis of its result a letter of its own, from an operand")
    return inputs, output


def _contracted(operands: Sequence[Node], inputs: list[list[Label]], output: list[Label]) -> Node:
    def fault() -> str:
        return f"the axes of {' and '.join(str(x.type) for x in operands)} do not match"

    sizes: dict[Label, int] = {}
    terms = [_diagonal(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = broadcast_size(sizes.get(label, 1), size, fault)
    terms = [_without_unit_axes(term) for term in terms]
    for group in _order(terms, output):
        result, *taken = (terms.pop(i) for i in sorted(group, reverse=True))
        while taken:
            other = taken.pop()
            kept = {*output, *(label for term in terms + taken for label in term.labels)}
            result = _product(other, result, kept)
        terms.append(result)
    total = terms[0].summed(output).grouped([[label] for label in output])
    return carried_as(total, operands[0].dtype)


def _diagonal(x: Node, labels: list[Label]) -> _Labelled:
    """Two axes with one label are joined, and then sliced with a step of one more than a side."""
    term = _Labelled(x, list(range(x.rank)))
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            side = x.shape[axis]
            require_equal(side, x.shape[first], lambda: f"{x.type} has no such diagonal")
            others = [own for own in term.labels if own not in (first, axis)]
            joined = term.grouped([*([own] for own in others), [first, axis]])
            line = builder.take_ranges(joined, {len(others): positions(0, side, side + 1)})
            term = _Labelled(line, [*others, first])
    return _Labelled(term.node, [labels[axis] for axis in term.labels])


def _without_unit_axes(term: _Labelled) -> _Labelled:
    """Such an axis broadcasts, which is the same as to lack its label."""
    labels = [label for label in term.labels if term.size([label]) != 1]
    if labels == term.labels:
        return term
    return _Labelled(reshape(term.node, [term.size([label]) for label in labels]), labels)


def _order(terms: Sequence[_Labelled], output: Sequence[Label]) -> list[tuple[int, ...]]:
    """Which terms to multiply in turn. It is NumPy's order, which keeps the products small."""
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    if len(terms) < 3 or len(labels) > len(string.ascii_letters):
        return [tuple(range(len(terms)))]
    letters = dict(zip(labels, string.ascii_letters, strict=False))
    left = ",".join("".join(letters[label] for label in term.labels) for term in terms)
    right = "".join(letters.get(label, "") for label in output)
    shapes = (np.broadcast_to(0, tuple(map(typical, term.node.shape))) for term in terms)
    return list(np.einsum_path(f"{left}->{right}", *shapes, optimize=("greedy", 1 << 62))[0][1:])


def _product(a: _Labelled, b: _Labelled, kept: Collection[Label]) -> _Labelled:
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    batch = [x for x in a.labels if x in b.labels and x in kept]
    depth = [x for x in a.labels if x not in kept]
    rows, columns = ([x for x in p.labels if x not in q.labels] for p, q in ((a, b), (b, a)))
    if not (depth and rows and columns):
        labels = a.labels + columns if rows else b.labels
        factors = (widened(term.grouped([[label] for label in labels])) for term in (a, b))
        return _Labelled(apply("mul", *factors), labels).summed(kept)
    stack = [[label] for label in batch]
    left, right = a.grouped([*stack, rows, depth]), b.grouped([*stack, depth, columns])
    if left.dtype is not right.dtype:  # One of two 16-bit operands is already a float32 result.
        left, right = widened(left), widened(right)
    shape = [*(a.size([x]) for x in batch + rows), *(b.size([x]) for x in columns)]
    return _Labelled(reshape(builder.matmul(left, right), shape), batch + rows + columns)
