"""Calls at many sizes share a GPU's kernels, weights and scratch space."""

import functools
import gc
from dataclasses import replace

import numpy as np

from eqsat._core.ir import builder as b
from tests import simulated_gpu as gpu
from tests.helpers import graph_of, tensor
from tests.open_gpu_helpers import M, at_sizes, on, planned_at


@functools.cache
def planned_layers():
    """Each of two layers multiplies by twice the identity, and adds 1. Two plans do that."""
    x, weights = tensor(M, 8), b.constant(2 * np.eye(8, dtype="f"))
    for _ in range(2):
        x = b.apply("add", b.matmul(x, weights), 1)
    (graph, few), (_, many) = (planned_at(graph_of(x), n, disable=["matmul"]) for n in (33, 60))
    return graph, replace(few, plans=few.plans + many.plans)


def call(variant, x):
    return variant.at((x.shape,))(x)[0]


def rows_of(count):
    return np.arange(8 * count, dtype=np.float32).reshape(count, 8)


def test_a_new_size_neither_compiles_nor_uploads(cupy):
    variant = on("cuda", planned_layers())
    inputs = [cupy.asarray(rows_of(count), blocking=True) for count in range(33, 60)]
    outputs = [call(variant, inputs[0])]
    gpu.log.clear()
    outputs += [call(variant, x) for x in inputs[1:]]
    assert {name for name, _ in gpu.log} == {"gemm", "kernel0"}
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y.get(), 4 * x.get() + 3)


def test_sizes_share_one_block_and_graphs_follow_it_when_it_grows(cupy):
    variant = on("cuda", planned_layers())
    for count in 40, 40, 40, 35, 35, 35, 40, 250, 40, 40, 40, 250, 250, 35:
        np.testing.assert_array_equal(call(variant, rows_of(count)), 4 * rows_of(count) + 3)
    assert "graph" in [name for name, _ in gpu.log]
    memories = [at_sizes(variant, [n])[1]._executor._workspace().memory for n in (35, 40, 250)]
    scratch = at_sizes(variant, [35])[1]._executor._arena.offsets
    assert len({min(memory[x].data.ptr for x in scratch) for memory in memories}) == 1


def test_streams_and_gpus_share_no_scratch_space(cupy):
    variant, blocks = on("cuda", planned_layers()), set()
    for number in 0, 0, 1:
        with cupy.cuda.Device(number), cupy.cuda.Stream(non_blocking=True):
            np.testing.assert_array_equal(call(variant, rows_of(40)), 4 * rows_of(40) + 3)
            executor = at_sizes(variant, [40])[1]._executor
            blocks.add(executor._workspace().memory[next(iter(executor._arena.offsets))].data.ptr)
    assert len(blocks) == 3


def test_a_captured_call_outlives_the_executor_of_its_sizes(cupy):
    variant, x = on("cuda", planned_layers()), cupy.asarray(rows_of(40), blocking=True)
    call(variant, x).get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        y = call(variant, x)
        graph = stream.end_capture()
        size = at_sizes(variant, [40])[1]._executor._arena.bytes
        variant._known.clear()
        gc.collect()
        # Were the scratch space of the capture freed, one of these would get it.
        others = [cupy.zeros((size,), np.uint8) for _ in range(4)]
        graph.launch()
        np.testing.assert_array_equal(y.get(), 4 * rows_of(40) + 3)
        assert not any(other.get().any() for other in others)
