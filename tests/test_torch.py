"""`torch.compile(backend="eqsat")`, and the arrays of PyTorch and JAX."""

import copy
import logging
import re

import numpy as np
import pytest

import eqsat
from eqsat import _arrays
from eqsat.runtime.cuda.detection import gpu_name
from tests.helpers import FASTEST

pytestmark = pytest.mark.frameworks

DEVICE = "cuda" if gpu_name() else "cpu"


@pytest.fixture
def torch(caplog):
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "eqsat")
    with torch.device(DEVICE):
        yield torch


def compiled(torch, function, backend=FASTEST, device=None, **options):
    return torch.compile(
        function, backend="eqsat", options={"backend": backend, "device": device}, **options
    )


def kernels(caplog):
    return sum(map(int, re.findall(r"as (\d+) kernels", caplog.text)))


def assert_close(torch, got, want, share=1e-5):
    for a, b in zip(*(y if isinstance(y, tuple | list) else [y] for y in (got, want)), strict=True):
        scale = float(b.detach().double().nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
        torch.testing.assert_close(a, b, rtol=0, atol=share * scale, equal_nan=True)


@pytest.mark.parametrize("name", ["Transformer", "ConvNeXt", "Llama"])
def test_a_block_matches_eager_in_outputs_and_gradients(torch, caplog, name):
    from tests import torch_blocks

    eager = getattr(torch_blocks, name)()
    ours, x, results = copy.deepcopy(eager), torch.randn(eager.shape), []
    weights = torch.randn(eager.shape)
    for module, run in (eager, eager), (ours, compiled(torch, ours, fullgraph=True)):
        y = run(own := x.clone().requires_grad_())
        forward = kernels(caplog)
        (y * weights).sum().backward()
        results.append([y, own.grad, *(p.grad for p in module.parameters())])
    assert_close(torch, results[1], results[0], 1e-4)
    assert 0 < forward < kernels(caplog)
    assert re.search(r"left \d+ aten.*mm.* to PyTorch: it is a library call", caplog.text)


# What is particular to a compiled call. tests/test_torch_ops.py has each op.
EXPRESSIONS = """x.max(1)[:]; x.half().mul(0.1).float() + y.double(); x[:0].sum(0) + x[0, 0]
    x @ torch.outer(torch.arange(6.0), torch.ones(2)).sin() * 2 + 1
    x.view(torch.int32).add(1).neg()
    x.t().contiguous(); x.round(decimals=1) * 2 + 1; x.sum(0, keepdim=True).expand(3, 6)
    (x * 2).sort(0)[0].cumsum(1).scatter_add(0, y.argmax(0, True), y[:1]).topk(2)[:]"""


@pytest.mark.parametrize("text", re.split(r"; |\n +", EXPRESSIONS))
def test_an_expression_matches_eager(torch, caplog, text):
    function = eval(f"lambda x, y: ({text})", {"torch": torch, "F": torch.nn.functional})
    x, y = torch.randn(2, 4, 6).unbind()
    x, y = x.clone(), y.clone()
    got = compiled(torch, function, "auto", fullgraph=True)(x, y)
    assert_close(torch, got, function(x, y), 2e-3 if "half" in text else 1e-5)
    assert kernels(caplog)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_gradient_of_a_fused_maximum_finds_its_place(torch, dtype):
    def function(x):
        return (torch.nn.functional.silu(x) * 3).amax(1)

    x = torch.randn(64, 32, dtype=getattr(torch, dtype), requires_grad=True)
    got, want = (torch.autograd.grad(f(x).sum(), x) for f in (compiled(torch, function), function))
    assert_close(torch, got, want, 1.6e-2)


def test_strides_are_respected(torch):
    def function(x, b):
        return (x * 2 + b).relu(), x.amax(1) + 1

    x, ours = torch.randn(2, 3, 4, 10), compiled(torch, function, dynamic=False)
    views = (
        x.contiguous(memory_format=torch.channels_last),
        x[..., 1::2],
        x.mT,
        x[:, :1].expand_as(x),
    )
    for view in (x, *views):
        got, want = ours(view, x[0, 0, 0, 1]), function(view, x[0, 0, 0, 1])
        assert_close(torch, got, want)
        assert [y.stride() for y in got] == [y.stride() for y in want]


def test_a_split_finds_a_tensor_that_starts_inside_its_storage(torch):
    x, product = torch.randn(5, 6)[1:], lambda x: torch.mul(*x.chunk(2, 1)) + 1
    assert_close(torch, compiled(torch, product)(x), product(x))


def test_aliasing_and_mutation_are_respected(torch):
    def function(x, y):
        x[1:].mul_(2).add_(y[1:])
        z = x.exp() + 1
        return x.t(), z, z[0], (y * 1 + 0).clone()

    x, y = torch.randn(3, 4), torch.randn(3, 4)
    got, want = compiled(torch, function)(own := x.clone(), y), function(x, y)
    assert_close(torch, (*got, own), (*want, x))
    assert (got[0].data_ptr(), got[1].data_ptr()) == (own.data_ptr(), got[2].data_ptr())
    assert got[3].data_ptr() != y.data_ptr()


def test_an_output_may_be_changed_in_place_before_the_backward_pass(torch):
    x = torch.randn(3, 4, requires_grad=True)
    compiled(torch, lambda x: x * 2 + 1)(x).mul_(3).sum().backward()
    assert x.grad.tolist() == [[6] * 4] * 3


def test_what_is_left_to_pytorch_is_logged_with_why(torch, caplog):
    compiled(torch, lambda x: x.cummax(0)[0].exp().lgamma())(torch.randn(4))
    assert "left 1 aten.cummax.default to PyTorch: eqsat has no such op" in caplog.text
    assert "aten.exp.default to PyTorch: there is nothing to fuse it with" in caplog.text


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "bool"])
def test_tensors_go_in_with_no_copy_and_come_back_as_tensors(torch, dtype):
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
    y = eqsat.jit(lambda x: np.maximum(x, x[::-1]).T)(x)
    torch.testing.assert_close(y, torch.maximum(x, x.flip(0)).T, rtol=0, atol=0)
    shared = _arrays.native(x)
    assert (shared.data.ptr if x.is_cuda else shared.ctypes.data) == x.data_ptr()


def test_a_gradient_is_never_dropped_unasked(torch):
    f, x = eqsat.jit(lambda x: -x), torch.nn.Parameter(torch.ones(2))
    with pytest.raises(eqsat.EqsatError, match="requires a gradient"):
        f(x)
    with torch.no_grad():
        assert f(x).tolist() == [-1, -1]


@pytest.mark.skipif(not gpu_name(), reason="needs a GPU")
def test_work_follows_pytorchs_current_stream(torch):
    f, x = eqsat.jit(lambda x: (x * 2).max()), torch.zeros(1 << 26)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        found = [f(x.add_(1)) + 0 for _ in range(20)]
        assert torch.stack(found).tolist() == list(range(2, 42, 2))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_go_in_with_no_copy_and_come_back_as_such(dtype):
    import jax

    x = jax.numpy.arange(6, dtype=dtype)
    y = eqsat.jit(lambda x: x * x)(x)
    assert (isinstance(y, jax.Array), y.dtype, y.tolist()) == (True, x.dtype, (x * x).tolist())
    shared = _arrays.native(x)
    address = shared.data.ptr if _arrays.is_on_gpu(x) else shared.ctypes.data
    assert address == x.unsafe_buffer_pointer()


def test_an_integer_that_jax_would_cut_short_is_an_error():
    import jax

    total = eqsat.jit(lambda x: x.sum())
    assert total(jax.numpy.full(4, 7)) == 28
    with pytest.raises(eqsat.EqsatError, match="jax_enable_x64"):
        total(jax.numpy.full(4, 2**30))


def test_cpu_tensors_run_natively_by_default_and_large_results_are_ordinary_tensors(torch, caplog):
    def function(x, bias):
        return (x.t() + bias).softmax(1).to(torch.bfloat16), x * 2 + 1

    caplog.set_level(logging.DEBUG, "eqsat")
    fast = torch.compile(function, backend="eqsat", options={"threads": 3})
    x, bias = torch.randn(700, 900, device="cpu"), torch.randn(700, device="cpu")
    first, second = fast(x, bias), fast(-x, bias)
    assert "lanes" in caplog.text
    for got, sign in (first, 1), (second, -1):
        assert_close(torch, got, want := function(sign * x, bias), 1e-2)
        assert [y.stride() for y in got] == [y.stride() for y in want]
    own = x.clone().requires_grad_()
    torch.compile(lambda x: x * 2 + 1, backend="eqsat")(own).mul_(3).sum().backward()
    assert (own.grad == 6).all()


def test_a_cpu_tensor_that_was_passed_can_still_be_resized(torch):
    double = eqsat.jit(lambda x: x * 2)
    for x in torch.ones(4, 4, device="cpu"), torch.ones(4, 4, device="cpu").t():
        assert double(x).sum() == 32
        x.untyped_storage().resize_(0)


def test_subnormal_numbers_survive_on_cpu_where_pytorch_flushes_them(torch):
    x, exp = np.full(1 << 20, -95, np.float32), eqsat.jit(lambda x: np.exp(x), backend="cpu")
    assert torch.set_flush_denormal(True)
    try:
        y, still_flushes = exp(x), not np.float32(1e-38) / np.float32(16)
    finally:
        torch.set_flush_denormal(False)
    assert (y.all(), still_flushes) == (True, True)


@pytest.mark.parametrize("norm", ["BatchNorm2d(8)", "GroupNorm(2, 8)", "LayerNorm(8)"])
def test_a_norm_trains_under_autocast(torch, norm):
    nn = torch.nn
    eager = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), eval(norm, vars(nn).copy()), nn.ReLU())
    ours, x, results = copy.deepcopy(eager), torch.randn(4, 3, 10, 10), []
    weights = torch.randn(4, 8, 8, 8)

    def with_a_float32_norm(x):
        """Eager PyTorch sums a layer norm's weight gradients less accurately than we may."""
        return eager[1:](eager[0](x).float())

    for module, run in (eager, with_a_float32_norm), (ours, compiled(torch, ours)):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = run(x).float()
        (y * weights).sum().backward()
        results.append([y, *(p.grad for p in module.parameters()), *module.buffers()])
    assert_close(torch, results[1], results[0], 1.6e-2)


def test_a_region_knows_its_fx_nodes_and_the_users_lines(torch, caplog):
    def gate(x):
        doubled = x * 2
        return torch.nn.functional.relu(doubled)

    caplog.set_level(logging.DEBUG, "eqsat")
    torch.compile(gate, backend="eqsat")(torch.ones(8))
    line = gate.__code__.co_firstlineno
    assert f"mul (aten.mul.Tensor) at test_torch.py:{line + 1}, " in caplog.text
    assert f"relu (aten.relu.default) at test_torch.py:{line + 2}" in caplog.text
