"""`torch.compile(backend="eqsat")` at sizes that change."""

import runpy

import pytest

from eqsat._core.support.errors import NotModelledError
from tests.helpers import FASTEST, ROOT
from tests.test_torch import assert_close, compiled, torch  # noqa: F401 (a fixture)

pytestmark = pytest.mark.frameworks

# ruff: noqa: F811 (the fixture again)


def with_gradients(torch, function, *inputs):
    y = function(*inputs)
    weights = torch.arange(y.numel()).reshape(y.shape).cos()
    return y, *torch.autograd.grad((y * weights).sum(), inputs, materialize_grads=True)


def searches_by_call(torch, searches, function, ours, calls):
    counts = []
    for inputs in calls:
        before = len(searches)
        got, want = ours(*inputs), function(*inputs)
        assert_close(torch, got, want)
        counts.append(len(searches) - before)
    return counts


def test_a_size_that_changed_is_searched_once_and_pytorch_sets_1_apart(torch, searches):
    def function(x):
        return (x / x.shape[0]).exp() + 1

    calls = ([torch.randn(rows, 8)] for rows in (2, 3, 5, 8, 1, 1031, 1))
    counts = searches_by_call(torch, searches, function, compiled(torch, function, "auto"), calls)
    assert counts == [1, 1, 0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    "text",
    [
        "(x * x.shape[1] ** -0.5).softmax(1) + y",
        "(x[1:].exp() - y[:-1]).t() * (x[1:].t() > x.shape[0] - 5)",
        "F.gelu(torch.cat([x[: len(x) // 2], y[-1:]])) + torch.arange(len(x), sum(x.shape))",
    ],
)
def test_both_passes_are_searched_once_and_never_traced_again(torch, searches, monkeypatch, text):
    monkeypatch.setattr("eqsat._torch.backend._specialised", None)
    function = eval(f"lambda x, y: {text}", {"torch": torch, "F": torch.nn.functional})
    ours, counts = compiled(torch, function, dynamic=True, fullgraph=True), []
    for shape in (4, 6), (5, 5), (7, 13), (31, 2), (6, 4), (4, 67):
        inputs = [torch.randn(shape, requires_grad=True) for _ in "xy"]
        assert_close(torch, *(with_gradients(torch, f, *inputs) for f in (ours, function)))
        counts.append(len(searches))
    assert counts == [2] * 6


@pytest.mark.parametrize("backend", [FASTEST, "numpy"])
def test_symbolic_strides_are_respected(torch, searches, backend):
    def function(x, y, z):
        return (x * 2 + z).relu(), y.exp() - z

    ours = compiled(torch, function, backend, dynamic=True)
    device = "cuda" if backend == "cuda" else "cpu"
    for rows, columns, gap in (3, 5, 2), (4, 4, 7), (7, 2, 1):
        inputs = (
            torch.randn(columns, rows, device=device).t(),
            torch.randn(rows, 2 * columns + gap, device=device)[:, : 2 * columns : 2],
            torch.randn(columns, device=device).expand(rows, -1),
        )
        got, want = ours(*inputs), function(*inputs)
        assert_close(torch, got, want)
        assert [y.stride() for y in got] == [y.stride() for y in want]
    assert len(searches) == 1


def test_strides_that_were_not_foreseen_need_no_search(torch, searches):
    @torch.library.custom_op("eqsat_tests::by_columns", mutates_args=())
    def by_columns(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    def function(x):
        return by_columns(x).exp() + x

    by_columns.register_fake(torch.empty_like)
    calls = ([torch.randn(shape)] for shape in ((3, 4), (5, 5), (7, 2)))
    ours = compiled(torch, function, dynamic=True)
    assert searches_by_call(torch, searches, function, ours, calls) == [1, 0, 0]


def test_an_integer_argument_may_be_0_or_negative(torch, searches):
    def function(x, k):
        return (x + k).relu() * 2

    calls = ((torch.randn(rows), k) for rows, k in ((3, 4), (5, 1), (6, 0), (6, -2), (9, 9)))
    ours = compiled(torch, function, dynamic=True)
    counts = searches_by_call(torch, searches, function, ours, calls)
    assert (counts[:2], counts[-1]) == ([1, 0], 0)


def test_a_region_that_eqsat_cannot_take_at_some_size_is_left_to_pytorch(torch, caplog):
    def function(x, y):
        return torch.nn.functional.pad(x.exp(), (0, len(y) - len(x))) + y

    ours = compiled(torch, function, dynamic=True)
    for sizes in (3, 5), (6, 4), (2, 7):
        inputs = list(map(torch.randn, sizes))
        assert_close(torch, ours(*inputs), function(*inputs))
    assert "left a region to PyTorch at its present sizes: it crops" in caplog.text


def test_a_graph_whose_symbols_cannot_be_read_is_traced_at_each_size(torch, caplog, monkeypatch):
    def refuse(*_):
        raise NotModelledError("for the test")

    def function(x):
        return (x / len(x)).exp()

    monkeypatch.setattr("eqsat._torch.symbols.Binder.binding", refuse)
    monkeypatch.setattr("eqsat._torch.backend.MAX_BINDINGS", 1)
    ours = compiled(torch, function, dynamic=True)
    for size in 3, 3, 4, 3:
        assert_close(torch, ours(x := torch.randn(size)), function(x))
    assert caplog.text.count("planned a graph for its present sizes alone") == 3


def test_a_decoder_needs_no_search_after_its_second_token(torch, caplog):
    script = runpy.run_path(ROOT / "benchmarks" / "decoder.py")
    model, prompt = script["Decoder"](layers=1, width=32), torch.arange(5)[None]
    got, want = (
        script["generated"](step, prompt, model.empty_cache(), 40)
        for step in (compiled(torch, model), model)
    )
    assert_close(torch, [x.logits for x in got], [x.logits for x in want])
    assert [number for number, x in enumerate(got, 1) if x.searches] == [1, 2]
    assert "present sizes" not in caplog.text
