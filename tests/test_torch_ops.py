"""What PyTorch's ops become, with their gradients. The interpreter runs it, with no search."""

import re

import pytest

from eqsat._core.ir import builder
from eqsat._core.ir.graph import Graph
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.names import Namer
from tests.test_torch import assert_close, torch  # noqa: F401 (a fixture)

pytestmark = pytest.mark.frameworks

# ruff: noqa: F811 (the fixture again)


def interpreted(torch, function, inputs):
    """Whether the inputs were valid, and the results. It fails if an op is left to PyTorch."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch.fx.experimental.proxy_tensor import make_fx

    from eqsat._torch import aten
    from eqsat._torch.decompositions import decompositions
    from eqsat._torch.images import in_memory_order
    from eqsat._torch.layouts import Layout

    with enable_python_dispatcher():  # As in AOTAutograd.
        traced = make_fx(function, decompositions(), "fake")(*inputs)
    traced = make_fx(torch.func.functionalize(traced), decompositions(), "fake")(*inputs)
    traced.graph.eliminate_dead_code()
    layouts, conditions = list(map(Layout.of, inputs)), []
    flat = [
        builder.placeholder(f"x{i}", aten.DTYPES[x.dtype], (x.span,)) for i, x in enumerate(layouts)
    ]
    holders = traced.graph.find_nodes(op="placeholder")
    values = dict(zip(holders, map(Layout.viewed, layouts, flat), strict=True))
    for call in traced.graph.nodes:
        if call.op == "call_function":
            values[call] = aten.converted(call, values, {}, conditions)
    outputs = in_memory_order(
        [*conditions, *map(values.get, traced.graph.output_node().args[0])], Namer()
    )
    memory = [x.detach().as_strided([x.numel()], [1]).cpu().numpy() for x in inputs]
    results = [torch.tensor(y.copy()) for y in evaluate(Graph(tuple(flat), outputs, ()), memory)]
    return all(y.all() for y in results[: len(conditions)]), results[len(conditions) :]


def with_gradients(torch, text, names):
    """A function of tensors with these names. It gives the results and the gradient by `x`."""
    expression = eval(f"lambda {names}: ({text})", {"torch": torch, "F": torch.nn.functional})

    def function(x, *others):
        results = expression(x := x.detach().requires_grad_(), *others)
        results = list(results) if isinstance(results, tuple | list) else [results]
        if varying := [y for y in results if y.requires_grad]:
            weights = [(torch.arange(y.numel()) * 0.7).cos().view(y.shape) for y in varying]
            results += torch.autograd.grad(varying, x, weights)
        return [y.detach() for y in results]

    return function


def assert_matches(torch, text, **inputs):
    function = with_gradients(torch, text, ", ".join(inputs))
    is_valid, got = interpreted(torch, function, list(inputs.values()))
    assert is_valid
    assert_close(torch, got, function(*inputs.values()))


def cases(text):
    return pytest.mark.parametrize("text", re.split(r"; |\n +", text))


@cases("""(x - y * 2).sub(y, alpha=3); 2 - x / y; x.pow(3) + 2 ** y + x.abs() ** -0.5
    x.clamp(-1, 0.5).clamp(min=y); torch.where(x > 0.1, x, 2.0); (x <= y) & ~(x != 0) | x.isnan()
    x.masked_fill(y < 0, -torch.inf).softmax(0); x.log_softmax(-1).logsumexp((0, 1))
    torch.min(x, y).min(); x.var(1), x.std(), torch.var_mean(x, 0, correction=0)[1]; (x > 0).sum(0)
    (x * 3).long().sum(dtype=torch.int8); x.argmin() + 1; x.t().flip(0).roll(1, 1); x.roll(4).exp()
    F.pad(x, (1, 2), value=3.0).neg(); torch.stack([x[-1], y[0]], 1).relu(); F.gelu(x) + F.silu(y)
    torch.cat(x.split(2, 1)[::-1], 1) + torch.arange(6); F.rms_norm(x, (6,), y[0]); F.normalize(x)
    F.elu(x, 0.5) + F.selu(y) + F.leaky_relu(x, 0.2) + F.gelu(y, approximate="tanh") + F.mish(x)
    F.softplus(x * 9) + F.softplus(y, 2, 1) + F.hardswish(x * 3) + F.hardsigmoid(y * 3)
    x.norm(1, 0) + x.norm(3, 0) + y.norm(); F.batch_norm(x, y[0], y[1].abs(), y[2], y[3])
    x.log().sign()""")
def test_an_expression_matches_eager(torch, text):
    function = eval(f"lambda x, y: [{text}]", {"torch": torch, "F": torch.nn.functional})
    inputs = [torch.randn(4, 6), torch.randn(4, 6)]
    assert_close(torch, interpreted(torch, function, inputs)[1], function(*inputs))


@cases("""F.max_pool2d(x, 3, 2, 1, return_indices=True); F.max_pool2d(x[0], 2, ceil_mode=True)
    F.max_pool2d(x.relu(), (2, 3), (3, 1), (1, 0), (3, 2), True, True); F.max_pool1d(x[0], 3, 2)
    F.max_pool2d(x.masked_fill(x < 1, -torch.inf), 3, 1, 1, 2, return_indices=True)
    F.max_pool3d(x[None], (2, 3, 3), 2, 1, return_indices=True); F.avg_pool2d(x, 2)
    F.avg_pool2d(x, 3, 2, 1, True, False); F.avg_pool2d(x, (2, 4), (3, 2), (1, 2), True)
    F.avg_pool3d(x, 2, (1, 2, 3), divisor_override=3); F.adaptive_avg_pool2d(x, (7, 2))
    F.adaptive_avg_pool2d(x, (2, 11)); F.adaptive_avg_pool3d(x, (2, 3, 4))
    F.adaptive_max_pool2d(x, (4, 3), True); F.adaptive_max_pool2d(x, (1, 4), True)""")
def test_pooling_matches_eager(torch, text):
    x = torch.randn(2, 3, 7, 8)
    assert_matches(torch, text, x=x)
    assert_matches(torch, text, x=x.contiguous(memory_format=torch.channels_last))


@cases("""F.batch_norm(x, None, None, w, w, training=True); F.instance_norm(x, weight=w, bias=w)
    F.batch_norm(x, w * 2, w + 1, x[0, :, 0], training=False); F.instance_norm(x, w * 2, w * 3)
    torch._safe_softmax(x + (i[:, None] - 2).clamp(0, 1).log(), 1); F.cross_entropy(x, i)
    F.cross_entropy(x[..., 0], i[:, 0], w, ignore_index=2, label_smoothing=0.1)
    F.nll_loss(x[0], i[0, :4], reduction="none"); x.index_fill(1, i[0], 2)
    F.nll_loss(x[0, :, 0], i[0, 0], w, reduction="sum")
    F.nll_loss(x, i.where(i != 1, -100), w, reduction="none"); F.embedding(i, x[0], padding_idx=2)
    x[1, ::2, 1:-1] * 2; x.slice_scatter(x[:, :2] * 2, 1, -3, None, 2); x.repeat(2, 1, 2, 1)
    x.select_scatter(x[:, 0].exp(), 1, -2); x.cumsum(1), (x > 0).cumsum(-1), x.detach().cumprod(0)
    x.gather(2, i[:2, None, 1:]); x.index_select(1, i[0].int()); x[:, i - 4]; x[:, i, i[0]]
    x.permute(1, 0, 2)[i, :, i[:, :1] - 2]; x.scatter_add(1, i[:2, None], x[1:, :1])
    x.scatter(2, i[:, None, :1], 7.0); x.detach().scatter_reduce(2, i[:, None], x.detach(), "amax")
    x.index_add(2, i[0], x.sin(), alpha=3); x.index_put((i[0] % 3, i[1]), x[0, 0], accumulate=True)
    x.index_copy(1, i[0, :1], x[:, :1] * 2); x.round().sort(dim=1, descending=True, stable=True)
    *x.topk(2), *x.topk(3, 1, False); (x > 1).any(1), i.all(), x.relu().all((0, 2), True)
    x.detach() // 0.3, (i - 2) // (i + 1), x.div(w[0], rounding_mode="trunc"), (i - 2) % -3""")
def test_an_op_matches_eager(torch, text):
    assert_matches(torch, text, x=torch.randn(3, 4, 5), w=torch.rand(4), i=torch.randint(4, (3, 5)))


@cases("""F.embedding(i, x); F.embedding(-i, x); x.gather(0, -i[None]); x[-i - 1]; i // (i - 4)
    F.cross_entropy(x[:2], i); x.index_add(0, -i, x[:2]); x.index_put((i,), x[0])""")
def test_what_eager_refuses_is_not_valid(torch, text):
    function, inputs = (
        with_gradients(torch, text, "x, i"),
        [torch.randn(4, 4), torch.tensor([1, 4])],
    )
    assert not interpreted(torch, function, inputs)[0]
    if not inputs[0].is_cuda:
        with pytest.raises((IndexError, RuntimeError)):
            function(*inputs)


def test_foreach_ops_match_eager(torch):
    def function(x, y, k):
        a, b = [x, y], [x.exp(), y.exp()]
        return [
            *torch._foreach_add(a, b, alpha=2),
            *torch._foreach_mul(a, k),
            *torch._foreach_div(a, [2, 3]),
            *torch._foreach_addcdiv(a, a, b, [0.5, 2]),
            *torch._foreach_lerp(a, b, 0.1),
            *torch._foreach_pow(0.9, b),
            *torch._foreach_maximum(a, 0.5),
            *torch._foreach_minimum(a, b),
            *torch._foreach_sign(a),
            *torch._foreach_norm(a),
        ]

    inputs = [torch.randn(3, 4), torch.randn(5), torch.randn(())]
    assert_close(torch, interpreted(torch, function, inputs)[1], function(*inputs))
