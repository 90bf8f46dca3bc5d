"""Time and peak memory of a whole process, as a network grows deeper and as its weights grow.

python benchmarks/scaling.py graphs/models/bert48_* --dim batch=2 --dim seq=12
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from planning import measure

FLOAT = onnx.TensorProto.FLOAT


def stacked(model: onnx.ModelProto, copies: int) -> onnx.ModelProto:
    """Each copy's first product reads the output of the copy before, and has weights of its own."""
    deep = onnx.ModelProto()
    deep.CopyFrom(model)
    entry = next(node.input[0] for node in model.graph.node if node.op_type == "MatMul")
    del deep.graph.output[1:]
    for i in range(1, copies):
        part = onnx.compose.add_prefix(model, f"{i}/", rename_inputs=False).graph
        for node in part.node:
            node.input[:] = [
                deep.graph.output[0].name if x == f"{i}/{entry}" else x for x in node.input
            ]
        deep.graph.node.extend(part.node)
        deep.graph.initializer.extend(part.initializer)
        deep.graph.output[0].name = part.output[0].name
    return deep


def heavy(folder: Path, layers: int = 36, width: int = 4096) -> onnx.ModelProto:
    """2.4 GB of external weights, each of which is rewritten, since a scale folds into it."""
    nodes, weights = [], [helper.make_tensor("half", FLOAT, [], [0.5])]
    values = np.random.default_rng(0).standard_normal((width, width), np.float32)
    with (folder / "weights").open("wb") as file:
        for i in range(layers):
            weights.append(onnx.TensorProto(name=f"w{i}", data_type=FLOAT, dims=values.shape))
            weights[-1].data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                weights[-1].external_data.add(key=key, value=str(value))
            file.write(values.data)
            nodes += [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
                helper.make_node("Mul", [f"p{i}", "half"], [f"q{i}"]),
                helper.make_node("Tanh", [f"q{i}"], [f"x{i + 1}"]),
            ]
    x, y = (helper.make_tensor_value_info(f"x{i}", FLOAT, [8, width]) for i in (0, layers))
    return helper.make_model(helper.make_graph(nodes, "heavy", [x], [y], weights))


def main(source: Path, flags: list[str]) -> None:
    print(
        "| Model | Nodes | Plan, s | Plan, MB | Write back, s | Write back, MB |\n|" + " --- |" * 6
    )
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as small:
        small.submit(
            int
        ).result()  # A child's peak starts at its parent's, so this one is forked now.
        folder, base = Path(name), onnx.load(source)
        models = [
            (f"{n} times as deep" if n > 1 else "As exported", stacked(base, n), flags)
            for n in (1, 2, 5, 10)
        ]
        for title, model, own in [*models, ("2.4 GB of weights", heavy(folder), [])]:
            onnx.save(model, folder / "m.onnx")
            ways = own, [*own, "-o", str(folder / "out.onnx")]
            rows = small.map(partial(measure, folder / "m.onnx"), ways)
            cells = (f"{seconds:.1f} | {megabytes:,.0f}" for _, seconds, megabytes in rows)
            print(f"| {title} | {len(model.graph.node):,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
