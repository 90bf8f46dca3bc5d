"""The functions of the suite, through the decorator and `torch.compile`."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import eqsat
from benchmarks.namespaces import torch_namespace
from benchmarks.workloads import WORKLOADS
from eqsat._core.ir.numerics import check
from eqsat._inputs import Signature
from tests.helpers import planned
from tests.test_shared import SUITE, suite_graph
from tests.test_torch import DEVICE, compiled, kernels, torch  # noqa: F401 (a fixture)

pytestmark = pytest.mark.shared


def wide(x):
    return x.astype(np.float32)


def shifted(x, axis):
    return wide(x) - wide(x).max(axis, keepdims=True)


def softmax(x, axis):
    weights = np.exp(shifted(x, axis))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


def log_softmax(x, axis):
    return (y := shifted(x, axis)) - np.log(np.exp(y).sum(axis, keepdims=True))


def standardized(x):
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def group_norm(x, groups, w, b):
    y = standardized(x.reshape(len(x), groups, -1)).reshape(x.shape)
    return (y * w[:, None, None] + b[:, None, None]).astype(x.dtype)


def reducing(function, x, axes, keep=False):
    return function(x, axes, keepdims=keep)


IN_NUMPY = SimpleNamespace(
    f32=wide,
    like=lambda x, other: x.astype(other.dtype),
    softmax=softmax,
    log_softmax=log_softmax,
    layer_norm=lambda x, w, b: (standardized(x) * w + b).astype(x.dtype),
    group_norm=group_norm,
    upsample2=lambda x: x.repeat(2, 2).repeat(2, 3),
    concat=np.concatenate,
    rsqrt=lambda x: 1 / np.sqrt(x),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    relu=lambda x: np.maximum(x, 0),
    **{name: getattr(np, name) for name in ("argmax", "transpose", "copy", "exp", "abs")},
    **{name: partial(reducing, getattr(np, name)) for name in ("sum", "mean", "max", "min")},
)


def assert_as_from_onnx(graph, inputs, outputs):
    """ml_dtypes makes float32 of a bfloat16 and a Python float, so types are not compared here."""
    typed = [y.astype(node.dtype.numpy) for y, node in zip(outputs, graph.outputs, strict=True)]
    assert [verdict.fault for verdict in check(graph, inputs, typed)] == [None] * len(typed)


@pytest.mark.parametrize("name", SUITE)
def test_through_the_decorator_and_torch_compile(torch, caplog, name):  # noqa: F811
    from eqsat._arrays import like, native

    graph, body = suite_graph("small", name), WORKLOADS[name].fn
    inputs, launches = Signature(graph).draw(), len(planned(graph).launches)
    function = eqsat.jit(partial(body, IN_NUMPY), backend="numpy", device="h100")
    result = function(*inputs)
    assert_as_from_onnx(graph, inputs, result if isinstance(result, tuple) else [result])
    assert 0 < function.program(*inputs).kernels <= launches

    caplog.clear()
    spelling = torch_namespace()
    tensors = [like(torch.empty(0), x).to(DEVICE) for x in inputs]
    result = compiled(torch, lambda *xs: body(spelling, *xs), device="h100", fullgraph=True)(
        *tensors
    )
    outputs = [native(y.cpu()) for y in (result if isinstance(result, tuple) else [result])]
    assert_as_from_onnx(graph, inputs, outputs)
    assert 0 < kernels(caplog) <= launches
    assert all("next to nothing" in line for line in caplog.messages if line.startswith("left"))
