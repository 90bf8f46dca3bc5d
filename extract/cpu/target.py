"""The CPU's answers to what extraction asks of a target."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from eqsat._core.cpu.axes import domain_of
from eqsat._core.cpu.nest import longest
from eqsat._core.cpu.reuse import instructions
from eqsat._core.cpu.schedule import LINE_BYTES, Loops
from eqsat._core.egraph.factors import Factors
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Kernel, Scalar
from eqsat._core.plan.plan import Copy
from eqsat._core.plan.products import Gemm
from eqsat._core.support.errors import EqsatError
from eqsat.extract.cpu import models
from eqsat.extract.cpu.device import CpuDevice
from eqsat.extract.cpu.features import CpuFeatures, features, of_call
from eqsat.extract.cpu.schedules import schedules
from eqsat.extract.target import Target

# They do not depend on the device, so one e-graph serves every CPU.
FACTORS = Factors(
    part_counts=(8, 64),
    max_offered=2,
    min_part=128,
    max_partials=1 << 10,
    columns_per_task=1024,
    alignment=32,  # Parts start on cache lines, in any type of 16 bits or more.
    held_part=1 << 15,  # What stays in the second-level cache.
    row_part_counts=(8, 64),
    min_owned_rows=4,
    max_folded_columns=1 << 15,
    groups=tuple(2**n for n in range(1, 9)),
)


class Cpu(Target[CpuDevice, CpuFeatures]):
    name = "cpu"
    profile_type = CpuDevice
    features_type = CpuFeatures
    schedule_types = (Loops,)
    bundled = Path(__file__).with_name("devices")
    default_profile = "zen3"
    models = models.MODELS
    fitted = (
        "l3_share",
        "call_us",
        "fork_us",
        "instructions_per_us",
        "l2_bytes_per_us",
        "l3_bytes_per_us",
        "read_bytes_per_us",
        "written_bytes_per_us",
        "streamed_bytes_per_us",
        "one_stream_penalty",
        "read_run_us",
        "written_run_us",
        "matmul_flops_per_us",
        "overlap",
    )
    sector_bytes = LINE_BYTES
    is_arithmetic_costly = True
    ignores_alignment = True

    def schedules(self, kernel: Kernel, device: CpuDevice) -> Iterator[Loops]:
        return schedules(kernel, device)

    def transferred(self, other: Loops, kernel: Kernel, best: Loops) -> Loops | None:
        """A tiling names its axis by a stride, which may be another at another size."""
        domain = domain_of(kernel)
        axes = {(a.of == "r", a.stride) for a in (*domain.rows, *domain.columns[longest(kernel)])}
        suits = other.prefetches == best.prefetches and other.streams <= best.streams
        fits = all((x.on_rows, x.stride) in axes for x in (other.vector, other.jam) if x)
        return replace(other, chunks=best.chunks) if fits and suits else None

    def features(self, kernel: Kernel, schedule: Loops, device: CpuDevice) -> CpuFeatures:
        return features(kernel, schedule)

    def call_features(self, work: Gemm | Call | Copy, device: CpuDevice) -> CpuFeatures:
        return of_call(work)

    def bytes_moved(self, counted: CpuFeatures, device: CpuDevice) -> int:
        return models.dram_bytes(counted, device)

    def breakdown(self, counted: CpuFeatures, device: CpuDevice) -> dict[str, float]:
        return models.breakdown(counted, device)._asdict()

    def check_features(self, counted: CpuFeatures) -> None:
        if not (counted.chunks and counted.read_streams):
            raise EqsatError("a kernel's chunks and read_streams must be above 0")

    def launch_us(self, device: CpuDevice) -> float:
        return device.call_us

    def transfer_us(self, moved_bytes: int, device: CpuDevice) -> float:
        return models.transfer_us(moved_bytes, device)

    def instructions(self, scalar: Scalar) -> int:
        return max(instructions(scalar), super().instructions(scalar))

    def factors(self, device: CpuDevice) -> Factors:
        return FACTORS


CPU = Cpu()
