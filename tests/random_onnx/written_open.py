"""Random models with open dimensions, written back and compared in onnxruntime at several sizes."""

import contextlib
from collections import Counter
from random import Random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import eqsat
from tests.random_onnx import exclusions
from tests.random_onnx.cases import Case
from tests.random_onnx.judging import difference, trial_of
from tests.random_onnx.oracle import RefusedError, outputs_of

LAST = 2**63 - 1
SIZES = (0, 1, 1, 2, 2, 3, 4, 4, 6)
MAX_RANK = 5


class Chain:
    """A few views, shape computations and plain ops, on inputs that share some dimensions.

    It knows only each value's rank, so at many sizes the model is not valid.
    """

    def __init__(self, seed):
        self.random, self.nodes, self.constants = Random(seed), [], []
        self.opset = self.random.choice([11, 13, 14, 15, 18])
        axes, rank = ["a", "b", "c", "a", "b", 2, 4, 1], self.random.randint(1, 3)
        self.inputs = {name: self.random.choices(axes, k=rank) for name in ("x", "w")}
        self.ranks = dict.fromkeys(self.inputs, rank)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        x = "x"
        for _ in range(self.random.randint(2, 7)):
            x = x if self.random.random() < 0.8 else self.random.choice(list(self.ranks))
            axis = self.random.randrange(self.ranks[x])
            made, rank = self.random.choice(steps)(x, self.ranks[x], axis)
            if 0 < rank <= MAX_RANK:
                x, self.ranks[made] = made, rank
        self.outputs = {self.node("Neg", name): self.ranks[name] for name in (x, [*self.ranks][-1])}

    def model(self):
        def value(name, shape):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        inputs = [value(*pair) for pair in self.inputs.items()]
        outputs = [value(name, [None] * rank) for name, rank in self.outputs.items()]
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        graph = helper.make_graph(nodes, "chain", inputs, outputs, self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=8)

    def feed(self):
        sizes = {name: self.random.choice(SIZES) for name in "abc"}
        draw = np.random.default_rng(self.random.getrandbits(32))
        shapes = {name: [sizes.get(n, n) for n in axes] for name, axes in self.inputs.items()}
        return {name: draw.integers(-3, 4, shape).astype("f4") for name, shape in shapes.items()}

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        name = f"k{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def on_axes(self, op_type, x, axes, **attributes):
        if self.opset >= 13:
            return self.node(op_type, x, axes, **attributes)
        return self.node(op_type, x, axes=axes, **attributes)

    def size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), [axis])

    def any_size(self):
        x = self.random.choice(list(self.ranks))
        size = self.size(x, self.random.randrange(self.ranks[x]))
        op_type = self.random.choice(["", "", "Add", "Sub", "Mul", "Div"])
        return self.node(op_type, size, [self.random.randint(1, 3)]) if op_type else size

    def partner(self, rank):
        return self.random.choice([name for name, own in self.ranks.items() if own == rank])

    def reshaped(self, x, pieces):
        allows = {"allowzero": 1} if self.opset >= 14 and self.random.random() < 0.5 else {}
        return self.node("Reshape", x, self.node("Concat", *pieces, axis=0), **allows), len(pieces)

    def step_transpose(self, x, rank, _):
        return self.node("Transpose", x, perm=self.random.sample(range(rank), rank)), rank

    def step_unsqueeze(self, x, rank, axis):
        return self.on_axes("Unsqueeze", x, [axis]), rank + 1

    def step_flatten(self, x, _, axis):
        return self.node("Flatten", x, axis=axis), 2

    def step_merge_axes(self, x, rank, axis):
        sizes = [self.size(x, i) for i in range(rank)]
        if axis:
            merged = self.random.choice([[-1], self.node("Mul", *sizes[axis - 1 : axis + 1])])
            sizes[axis - 1 : axis + 1] = [merged]
        return self.reshaped(x, sizes)

    def step_split_axis(self, x, rank, axis):
        sizes = [self.size(x, i) for i in range(rank)]
        half = self.random.choice([[-1], self.node("Div", sizes[axis], [2])])
        sizes[axis : axis + 1] = self.random.sample([half, [2]], 2)
        return self.reshaped(x, sizes)

    def step_reshape_like(self, x, *_):
        other = self.random.choice(list(self.ranks))
        return self.node("Reshape", x, self.node("Shape", other)), self.ranks[other]

    def step_slice(self, x, rank, axis):
        step = self.random.choice([1, 1, 1, 2, -1, -2])
        starts = [[0], [1], [2], [-1], [-2], self.any_size()]
        ends = [[LAST if step > 0 else -LAST]] * 3 + [[1], [3], [-1], [-3], self.any_size()]
        bounds = map(self.random.choice, (starts, ends))
        return self.node("Slice", x, *bounds, [axis], [step]), rank

    def step_concat(self, x, rank, axis):
        parts = self.random.sample([x, self.partner(rank)], 2)
        return self.node("Concat", *parts, axis=axis), rank

    def step_pad(self, x, rank, _):
        return self.node("Pad", x, self.random.choices([0, 0, 1, 2], k=2 * rank)), rank

    def step_tile(self, x, rank, _):
        return self.node("Tile", x, self.random.choices([1, 1, 2], k=rank)), rank

    def step_expand(self, x, rank, _):
        return self.node("Expand", x, self.node("Shape", self.partner(rank))), rank

    def step_gather(self, x, rank, axis):
        index = self.random.choice([0, -1, [0], [1, 0], [-1, -1]])
        return self.node("Gather", x, index, axis=axis), rank - isinstance(index, int)

    def step_combine(self, x, rank, _):
        return self.node(self.random.choice(["Add", "Sub", "Max"]), x, self.partner(rank)), rank

    def step_add_positions(self, x, rank, _):
        count = self.on_axes("Squeeze", self.size(x, rank - 1), [0])
        counted = self.node("Cast", self.node("Range", 0, count, 1), to=TensorProto.FLOAT)
        return self.node("Add", x, counted), rank

    def step_add_size(self, x, rank, _):
        return self.node("Add", x, self.node("Cast", self.any_size(), to=TensorProto.FLOAT)), rank

    def step_fill(self, x, rank, axis):
        zeros = self.node("ConstantOfShape", self.node("Shape", self.partner(rank)))
        return self.node("Concat", x, zeros, axis=axis), rank

    def step_sum(self, x, rank, axis):
        keeps = self.random.randint(0, 1)
        return self.on_axes("ReduceSum", x, [axis], keepdims=keeps), rank - 1 + keeps

    def step_product(self, x, rank, _):
        if rank < 2:
            return x, rank
        perm = [*range(rank - 2), rank - 1, rank - 2]
        return self.node("MatMul", x, self.node("Transpose", self.partner(rank), perm=perm)), rank

    def step_nonzero(self, x, *_):
        return self.node("Cast", self.node("NonZero", x), to=TensorProto.FLOAT), 2


def chain_fault(seed, counts, tries=12):
    """The values are small whole numbers, so that any order of their sums gives the same."""
    chain, runs = Chain(seed), []
    model = chain.model()
    for feed in (chain.feed() for _ in range(tries)):
        with contextlib.suppress(RefusedError):
            runs.append((feed, _if_valid(model, feed)))
    if not runs:
        return None
    written = eqsat.optimize(model)
    for feed, expected in runs:
        counts["compared"] += 1
        where = {name: x.shape for name, x in feed.items()}
        try:
            outputs = outputs_of(written, feed)
        except RefusedError as error:
            return f"at {where}: {error}\n{onnx.printer.to_text(model)}"
        if not all(map(np.array_equal, outputs, expected)):
            return f"the outputs differ at {where}\n{onnx.printer.to_text(model)}"
    return None


def node_fault(seed, counts):
    """One node of any op, at the sizes that it was drawn for and at two others."""
    case, random = Case.draw(seed), Random(seed)
    if exclusions.crashes_onnxruntime(case) or exclusions.when_written(case):
        return None
    try:
        trial = trial_of(case)
    except RefusedError:
        return None
    if not trial.has_kernel:
        return None
    model, names = trial.model, {}
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, trial.inputs[value.name].shape):  # noqa: B905
            dim.dim_value = size
            if random.random() < 0.7 and value.type.tensor_type.elem_type != TensorProto.INT64:
                dim.dim_param = f"n{size}" if random.random() < 0.7 else f"m{len(names)}"
                names[dim.dim_param] = size
    for dim in (dim for y in model.graph.output for dim in y.type.tensor_type.shape.dim):
        dim.Clear()
    written = eqsat.optimize(model)
    for sizes in (
        names,
        *({name: random.randint(1, n + 2) for name, n in names.items()} for _ in "ab"),
    ):
        feed = {x.name: _resized(trial.inputs[x.name], x, sizes) for x in model.graph.input}
        try:
            expected = _if_valid(model, feed)
        except RefusedError:
            continue
        counts["compared"] += 1
        if fault := difference(trial._replace(expected=expected), outputs_of(written, feed)):
            return f"at {sizes}: {fault}\n{case}"
    return None


def _if_valid(model, feed):
    """The outputs. Unlike ONNX, onnxruntime lets a concat have an empty part of any shape."""
    if any(node.op_type == "Concat" for node in model.graph.node):
        outputs_of(model, feed, by_reference=True)
    return outputs_of(model, feed)


def _resized(array, value, sizes):
    dims = value.type.tensor_type.shape.dim
    return np.resize(array, [sizes.get(dim.dim_param, dim.dim_value) for dim in dims])


def judge_written(fault_of, seeds):
    """How many runs were compared, and the faults."""
    counts, faults = Counter(), []
    for seed in seeds:
        try:
            fault = fault_of(seed, counts)
        except (eqsat.EqsatError, RefusedError) as error:
            fault = f"{type(error).__name__}: {error}"
        faults += [f"seed {seed}: {fault}"] if fault else []
    return counts["compared"], faults
