"""Each function that `@eqsat.jit` takes, against NumPy's own."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from eqsat._core.generalising import matched
from eqsat._core.ir import interpreter
from eqsat._core.substitution import Substitution
from eqsat._trace.recording import Value
from eqsat._trace.tracing import Trace
from eqsat._trace.trees import leaves, mapped
from tests import numpy_calls

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def function_of(text, dtype):
    """It works on copies, and afterwards writes to them, to show which results are their views."""
    given = {
        name: x
        for name, x in numpy_calls.arrays(dtype).items()
        if re.search(rf"(?<![\w.'>,]){name}\b(?!')", text)
    }
    *steps, result = text.split("; ")
    names = ", ".join(given)
    lines = [f"{name} = {name}.copy()" for name in given] + steps + [f"result = {result}"]
    lines += ["before = mapped(kept, result)", *(f"{name}[...] = 1" for name in given)]
    scope = {"np": np, "sliding_window_view": sliding_window_view, "mapped": mapped, "kept": kept}
    exec(f"def f({names}):\n    {'; '.join(lines)}\n    return before, result", scope)
    return scope["f"], list(given.values())


def kept(y):
    """With whether it is an array and not a scalar, which decides what `+=` does."""
    return (y.copy(), True) if isinstance(y, np.ndarray) else (y, False)


def interpreted(trace, arguments, result=None):
    values = matched([x.shape for x in trace.graph.inputs], [x.shape for x in arguments])
    outputs = interpreter.evaluate(Substitution.of(values)(trace.graph), arguments)
    assert not (trace.faults and outputs[-1]), trace.faults[outputs[-1] - 1]
    found = iter(outputs)
    return mapped(lambda y: next(found) if type(y) is Value else y, result or trace.result)


def assert_same(got, want, note):
    for x, y in zip(leaves(got), leaves(want), strict=True):
        share = {"float32": 3e-6, "float64": 1e-14}.get(np.asarray(y).dtype.name, 0)
        noise = share * np.abs(np.where(np.abs(y * 1.0) < 1e9, y * 1.0, 0)).max(initial=0)
        np.testing.assert_allclose(x, y, share, noise, err_msg=note, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_each_call_has_numpys_types_shapes_values_and_views(dtype):
    for text in numpy_calls.calls():
        function, arguments = function_of(text, dtype)
        assert_same(
            interpreted(Trace(function, arguments, {}), arguments), function(*arguments), text
        )
