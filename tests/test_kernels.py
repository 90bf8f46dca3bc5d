"""The kernel template under every schedule, and the emulator that runs it."""

import numpy as np
import pytest

from eqsat._core.gpu.schedule import Tiles
from eqsat._core.ir import builder as b
from eqsat._core.ir import composites
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.reductions import MAX, SUM
from eqsat._core.plan.kernel import Buffer
from eqsat._program import Program
from eqsat.runtime._host import HostMemory
from eqsat.runtime.cuda.codegen import Launch, generate, module_source, resource
from eqsat.runtime.cuda.emulate import EmulatedModule
from tests.helpers import assert_gives, graph_of, planned, tensor


def source_of(node):
    (launch,) = generate(planned(graph_of(node))).values()
    return launch.source


def test_a_row_is_read_once_in_sixteen_byte_packs():
    source = source_of(composites.softmax(tensor(65536, 1024), [1]))
    assert source.count("load<") == source.count("load<4>(in0") == 1
    assert source.count("store<") == source.count("store<4>(out0") == 1


def test_a_column_reduction_runs_its_threads_along_the_kept_axis():
    ((_, schedule),) = planned(graph_of(b.reduce(SUM, tensor(4096, 16384), [0]))).segments
    assert schedule.across
    assert schedule.row_lanes == 4


def test_a_transpose_goes_through_shared_memory():
    ((_, schedule),) = planned(graph_of(b.transpose(tensor(5000, 3000), (1, 0)))).segments
    assert isinstance(schedule, Tiles)


def test_more_than_two_to_the_32_elements_index_correctly():
    """The pages of `np.zeros` that are never touched take no memory."""
    shape = (5, 1 << 30)
    padded = np.zeros(5 * shape[1] + 16, np.int8)
    rows = padded[-padded.ctypes.data % 16 :][: 5 * shape[1]].reshape(shape)
    rows[:, -1] = 1, 2, 3, 4, 5
    x = tensor(*shape, dtype=DType.I8)
    last = b.take_ranges(x, {1: range(shape[1] - 64, shape[1])})
    picked = b.gather(b.reshape(x, (rows.size,)), np.array([3 * shape[1] - 1, -1]), 0)
    assert_gives(graph_of(b.reduce(MAX, last, [1]), picked), [rows], [[1, 2, 3, 4, 5], [3, 5]])


def test_a_gather_never_leaves_its_table():
    positions = b.cast(tensor(3, name="y"), DType.I64)  # The host checks no such positions.
    graph = graph_of(b.gather(tensor(4), positions, 0))
    assert_gives(graph, [np.float32([1, 2, 3, 4]), np.float32([-2, 100, -98])], [[3, 4, 1]])


def test_names_from_the_graph_never_reach_the_source():
    name = 'x"); */ \n#error'
    graph = graph_of(b.apply("neg", tensor(3, name=name)))
    plan = planned(graph)
    assert "#error" not in module_source(generate(plan))
    assert Program(graph, plan, "emulate").input_names == (name,)


def emulated(body, cluster=1):
    buffer = Buffer(0, DType.I32, 64)
    source = f'extern "C" __global__ void probe(i32* out) {{ {body} }}'
    launch = Launch("probe", source, cluster, 64, (buffer,), cluster)
    out = HostMemory().empty((64,), DType.I32)
    EmulatedModule(resource("prelude.cuh") + source, [launch]).launch(launch, cluster, [out])
    return out.tolist()


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("store<1>(out, threadIdx.x + 1, {{0}});", "out of bounds"),
        ("load<4>(out, 2);", "misaligned"),
        ("if (threadIdx.x < 32) __syncthreads();", "diverge"),
    ],
)
def test_the_emulator_reports_faults(body, fault):
    with pytest.raises(RuntimeError, match=fault):
        emulated(body)


def test_the_emulator_exposes_a_missing_barrier():
    body = """__shared__ i32 s[64]; s[threadIdx.x] = threadIdx.x + 1; BARRIER;
        store<1>(out, threadIdx.x, {{s[63 - threadIdx.x]}}); __syncthreads();"""
    assert emulated(body.replace("BARRIER", "__syncthreads()")) == list(range(64, 0, -1))
    assert emulated(body.replace("BARRIER", "")) != list(range(64, 0, -1))


def test_the_emulator_exposes_a_block_that_ends_while_its_cluster_reads_it():
    body = """i32* own = (i32*)scratch<4>(); *own = 7; cluster_sync();
        store<1>(out, threadIdx.x, {{*(const i32*)in_block(0, own)}}); BARRIER;"""
    assert emulated(body.replace("BARRIER", "cluster_sync()"), cluster=2) == [7] * 64
    assert emulated(body.replace("BARRIER", ""), cluster=2) != [7] * 64
