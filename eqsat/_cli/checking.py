"""`eqsat optimize -o --check`: the inputs to compare on, and what came of that."""

from collections.abc import Iterator
from pathlib import Path

from eqsat._cli import files
from eqsat._core.generalising import Mismatch, described, matched
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import Array, Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.numerics import Verdict
from eqsat._core.support.errors import EqsatError
from eqsat._inputs import Signature
from eqsat._onnx.export.barriers import Imported, import_around_barriers
from eqsat._onnx.export.comparing import Comparison, OriginalFailsError
from eqsat._onnx.export.dimensions import open_dimensions
from eqsat._onnx.export.trials import trial_shapes
from eqsat._onnx.importer import graph_inputs
from eqsat._onnx.model import Model
from eqsat._onnx.shapes import bind_shapes

_UNSTABLE = (
    "; on these inputs the original also differs from itself when onnxruntime optimises it, "
    "so give real ones with --inputs IN.npz"
)


class Check:
    """It compares on the arrays in the file `inputs`, or else on seeded ones of several sizes.

    Whatever is wrong with those is said when it is made, which is before the search.
    """

    def __init__(self, model: Model, imported: Imported, inputs: Path | None) -> None:
        self.verdicts: list[Verdict | None] = []  # The worst on each output.
        self.compared: list[dict[str, int]] = []  # The open dimensions at each comparison.
        self._model, self._imported, self._inputs = model, imported, inputs
        self._given = self._read(inputs) if inputs else None
        typed = imported.graph.input_names
        missing = [x for x in graph_inputs(model) if x.name not in typed]
        if missing and not inputs:
            name, tensor = missing[0].name, missing[0].type.tensor_type
            if tensor.elem_type and not tensor.HasField("shape"):
                raise EqsatError(
                    f"--check cannot draw the input {name!r}, whose rank is not declared; "
                    "give it with --inputs IN.npz, or its shape with --input-shape"
                )
            raise EqsatError(
                f"--check cannot draw values of the type of the input {name!r}; "
                "give them with --inputs IN.npz"
            )

    def run(self, original: Path, rewritten: Path) -> None:
        """Sizes at which the original fails are skipped, unless it fails at all of them."""
        comparison = Comparison(self._imported.graph, original, rewritten)
        if self._given is not None:
            self._compare(comparison, self._given, str(self._inputs))
            return
        faults = []
        for shapes in self._trials():
            try:
                self._compare(comparison, self._drawn(shapes), "seeded inputs")
            except OriginalFailsError as error:
                faults.append(error)
        if not self.compared:
            sizes = ", or certain sizes" if self._imported.is_open else ""
            raise EqsatError(
                f"{faults[-1]}; if it needs real inputs{sizes}, give them with --inputs IN.npz"
            )

    def _compare(self, comparison: Comparison, feed: dict[str, Array], source: str) -> None:
        sizes = self._sizes({name: x.shape for name, x in feed.items()})
        where = f" at {spelled(sizes)}" if sizes else ""
        verdicts = comparison.on(feed, source + where)
        for verdict in verdicts:
            if verdict and verdict.fault:
                advice = _UNSTABLE if comparison.is_unstable(feed) else ""
                raise EqsatError(
                    f"the output {verdict.name!r} differs from the original's{where}, so nothing "
                    f"was written: {verdict.fault}{advice}"
                )
        pairs = zip(verdicts, self.verdicts or verdicts, strict=True)
        self.verdicts = [
            new if new and old and new.error > old.error else old for new, old in pairs
        ]
        self.compared.append(sizes)

    def _sizes(self, shapes: dict[str, Shape]) -> dict[str, int]:
        names = {each.size: each.name for each in open_dimensions(self._imported.binding)}
        declared = self._imported.binding.shapes
        pairs = (zip(declared[x], shapes[x], strict=True) for x in declared if x in shapes)
        return {names[axis]: size for each in pairs for axis, size in each if axis in names}

    def _trials(self) -> Iterator[dict[str, Shape]]:
        """An input that is left to its default fixes the dimensions that it has."""
        imported, (declared, sizes) = self._imported, self._imported.binding
        tensors = self._model.proto.graph.initializer
        defaults = {x.name: tuple(x.dims) for x in tensors if x.name in declared}
        if any(is_open(*declared[name]) for name in defaults):
            fixed = {x: shape for x, shape in declared.items() if not is_open(*shape)}
            imported = import_around_barriers(self._model, sizes, fixed | defaults)
        yield from trial_shapes(imported)
        if imported.is_open and not self.compared:
            yield from trial_shapes(imported, is_long=True)

    def _drawn(self, shapes: dict[str, Shape]) -> dict[str, Array]:
        graph, needed = self._at(shapes), {x.name for x in graph_inputs(self._model)}
        drawn = zip(graph.input_names, Signature(graph).draw(), strict=True)
        return {name: x for name, x in drawn if name in needed}

    def _at(self, shapes: dict[str, Shape]) -> Graph:
        """The graph at these sizes, which tells how far each index may reach."""
        graph = self._imported.graph
        if self._imported.is_open:
            try:
                graph = import_around_barriers(self._model, {}, shapes).graph
            except EqsatError as error:
                raise OriginalFailsError(
                    f"the original is not valid at the sizes tried: {error}"
                ) from None
        return Graph(
            tuple(x for x in graph.inputs if isinstance(x.op, ops.Input)), graph.outputs, ()
        )

    def _read(self, inputs: Path) -> dict[str, Array]:
        proto, needed = self._model.proto, [x.name for x in graph_inputs(self._model)]
        # Before IR version 4, every initializer is listed as an input, and none can be given.
        names = [x.name for x in proto.graph.input] if proto.ir_version >= 4 else needed
        given, binding = files.read_arrays(inputs, names, needed), self._imported.binding
        fixed = {x: shape for x, shape in binding.shapes.items() if not is_open(*shape)}
        examples = {name: x.shape for name, x in given.items()}
        declared = [x for x in proto.graph.input if x.name in binding.shapes]
        shapes = bind_shapes(declared, binding.sizes, fixed, examples, least_open=0).shapes
        shapes = {name: shapes[name] for name in given if name in shapes}
        self._require_valid(shapes)
        graph = self._at(shapes)
        typed = {
            name: x
            for name, x in zip(graph.input_names, graph.inputs, strict=True)
            if name in given
        }
        arrays = Signature(Graph(tuple(typed.values()), (), ())).checked([given[x] for x in typed])
        return given | dict(zip(typed, arrays, strict=True))

    def _require_valid(self, shapes: dict[str, Shape]) -> None:
        """That the sizes are among those at which the model can run."""
        inputs = self._imported.graph.inputs
        valid = {x.op.name: x.shape for x in inputs if isinstance(x.op, ops.Input)}
        names = [name for name in shapes if name in valid]
        given, declared = [shapes[x] for x in names], self._imported.binding.shapes
        if isinstance(found := matched([valid[x] for x in names], given), Mismatch):
            fault = described(found, names, [declared[x] for x in names], given)
            raise EqsatError(f"in {self._inputs}, {fault}")


def spelled(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
