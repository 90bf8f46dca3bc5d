"""Training under `torch.compile(backend="eqsat")`: losses, optimizers, and reused memory."""

import copy
import logging
import os
import re
from pathlib import Path

import pytest

from tests.test_torch import DEVICE, assert_close, compiled, torch  # noqa: F401 (a fixture)

pytestmark = pytest.mark.frameworks
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="is about the cpu back end")

# ruff: noqa: F811 (the fixture again)


@pytest.fixture
def overwritten(monkeypatch):
    """For each region that is bound, how many of its results take the memory of an operand."""
    from eqsat._torch.running import Region

    counts, by_address = [], Region._by_address

    def counted(self, executor, in_place):
        counts.append(len(in_place))
        return by_address(self, executor, in_place)

    monkeypatch.setattr(Region, "_by_address", counted)
    return counts


@on_cpu
def test_adamw_updates_in_place_and_parameters_alike_share_a_search(torch, searches, overwritten):
    eager = [torch.nn.Parameter(torch.randn(50, 41)) for _ in range(3)]
    ours = copy.deepcopy(eager)
    optimizers = [torch.optim.AdamW(own, 0.1, foreach=True) for own in (eager, ours)]
    steps = optimizers[0].step, compiled(torch, optimizers[1].step)
    for _ in range(3):
        for a, b in zip(eager, ours, strict=True):
            a.grad = b.grad = torch.randn(a.shape)
        for step in steps:
            step()
    assert_close(torch, ours, eager)
    torch.testing.assert_close(*(each.state_dict()["state"] for each in optimizers))
    assert (len(searches), len(overwritten), min(overwritten) >= 3) == (1, 3, True)


@on_cpu
def test_memory_is_reused_only_once_it_has_been_read(torch, overwritten):
    def function(a, b, c, w):
        old, product, other = a.clone(), w @ w, w.t() @ w
        a.copy_(b * 2 + 1)
        b.copy_(old.flip(0) + 1)
        c.copy_(c.t() + c * 2)
        return (product * 0.1).softmax(1), (kept := other.exp().sqrt()) @ other, kept

    inputs = [torch.randn(128, 128) / 8 for _ in range(4)]
    own = copy.deepcopy(inputs)
    assert_close(torch, (*compiled(torch, function)(*own), *own), (*function(*inputs), *inputs))
    assert 1 <= sum(overwritten) <= 3


@on_cpu
def test_an_input_that_has_come_to_overlap_another_is_not_updated_in_place(torch):
    ours, x = compiled(torch, lambda a, b: a.add_(b.flip(0))), torch.arange(200.0)
    ours(x[1:].clone(), x[:-1].clone())
    assert ours(x[1:], x[:-1]).tolist() == [199] * 199


@on_cpu
def test_cross_entropy_reads_its_logits_in_one_kernel_and_checks_its_targets(torch, caplog):
    caplog.set_level(logging.DEBUG, "eqsat")
    x, targets = torch.randn(64, 200, requires_grad=True), torch.randint(200, (64,))
    ours = compiled(torch, eager := torch.nn.functional.cross_entropy)
    assert_close(torch, ours(x, targets), eager(x, targets))
    assert sum("in0[" in kernel for kernel in caplog.text.split("kernel:")) == 1
    assert not re.search(r"(tmp|out)\d+\[r \* 200 \+ c\] =", caplog.text)
    for wrong in 200, -1:
        targets[3] = wrong
        with pytest.raises(IndexError):
            ours(x, targets)


@on_cpu
def test_a_position_outside_its_axis_raises_on_the_numpy_back_end_too(torch):
    ours, x = compiled(torch, lambda x, i: x[i * 2].exp(), "numpy"), torch.randn(4, 3)
    assert_close(torch, ours(x, torch.tensor([1, -2])), x[[2, 0]].exp())
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        ours(x, torch.tensor([1, 2]))


def test_channels_last_shows_in_no_result_and_in_no_op_that_reads_strides(torch):
    def function(x, w):
        y = torch.nn.functional.conv2d(x, w, padding=1).relu()
        z = torch.nn.functional.conv2d(y, w)
        return y.view(2, -1).cummax(1)[0], z[:, 1:], z.as_strided((3, 3), (1, 5), 2).neg()

    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 3, 5, 4), (3, 3, 3, 3))]
    results = []
    for run in compiled(torch, function, "numpy"), function:
        outputs = run(*inputs)
        results.append((*outputs, *torch.autograd.grad(sum(y.sum() for y in outputs), inputs)))
    assert_close(torch, *results)
    assert [y.stride() for y in results[0]] == [y.stride() for y in results[1]]


@on_cpu
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
def test_kernels_run_on_pytorchs_own_threads(torch):
    x = torch.randn(1 << 20)
    want, before = x * 2 + 1, len(os.listdir("/proc/self/task"))
    ours = torch.compile(lambda x: x * 2 + 1, backend="eqsat", options={"threads": 40})
    assert torch.equal(ours(x), want)
    assert len(os.listdir("/proc/self/task")) < before + 8
